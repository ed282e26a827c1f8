"""Starting an execution on request. The command, the route and the form all come through here."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from onward.definitions.problems import InvalidDefinition
from onward.definitions.times import Time
from onward.definitions.workflows.catalog import is_file_name
from onward.engine import submission
from onward.engine.services import Services
from onward.engine.submission import Submission
from onward.engine.workspace import Workspace
from onward.ledger.ledger import Ledger
from onward.project.reader import ExecutionReader
from onward.project.views import Execution
from onward.rules.transitions import FINISHED
from onward.rules.triggers import TriggerInfo

Opener = Callable[..., AbstractContextManager[Services]]
"""Takes the options of `Workspace.open`."""
Driver = Callable[[Services, Callable[[str], str]], Execution]
"""Becomes an engine, commits the execution in that engine's name, and drives it."""

_DELIVERY_PREFIXES = {"manual": "form", "api": "api"}


class StartRequest(NamedTuple):
    workflow: str
    inputs: Mapping[str, Any]
    id: str | None = None
    at: Time | None = None
    trigger: Literal["manual", "api"] = "manual"
    delivery: str | None = None  # the sender's name for this request, which may come again
    may_name_file: bool = False  # only for someone who could run that file anyway


class Started(NamedTuple):
    execution: Execution
    is_new: bool


def start_execution(
    workspace: Workspace,
    open_ledger: Opener,
    request: StartRequest,
    actor: str,
    drive: Driver | None = None,
) -> Started:
    """Commits the execution that is asked for, unless it exists. With no `drive`, it is queued.

    A request that repeats an id or a delivery is answered even if its workflow is invalid by now.
    A request with a mistake in its workflow or inputs is refused before any ledger is created.
    """
    if request.id is not None:
        submission.validate_id(request.id)
    delivery = request.delivery and f"{_DELIVERY_PREFIXES[request.trigger]}:{request.delivery}"
    trigger, repeated, is_new = TriggerInfo(request.trigger, delivery=delivery), None, False
    if request.id or delivery:
        with open_ledger(record_orphans=False) as services:
            repeated = _repeated_id(services.ledger, workspace.folder, request, delivery)
    wanted = repeated or _prepare(workspace, request, trigger)

    with open_ledger(create=True) as services:

        def commit(owner: str | None) -> str:
            nonlocal is_new
            if isinstance(wanted, str):
                return wanted
            id, is_new = services.submitter.submit(wanted, request.id, owner, actor)
            return id

        if drive:
            _verify_workers(services, wanted)
            execution = drive(services, commit)
        else:
            execution = ExecutionReader(services.ledger, commit(None)).read()
    return Started(execution, is_new)


def _repeated_id(
    ledger: Ledger, project: Path, request: StartRequest, delivery: str | None
) -> str | None:
    """Returns the id of the execution that this request asks for again, if there is one."""
    workflow = request.workflow
    if is_file_name(workflow) and not request.may_name_file:
        return None
    sent = delivery and ledger.executions.with_delivery(workflow, delivery)
    id = request.id or (sent and sent.id)
    if not (id and ledger.executions.get(id)):
        return None
    state = ledger.load(id)
    is_repeat = submission.is_repeat(state, project, workflow, request.inputs, request.at)
    return id if is_repeat else None


def _verify_workers(services: Services, wanted: Submission | str) -> None:
    """Refuses to drive a submission, or the execution with that id, if no worker could help."""
    if isinstance(wanted, str):
        state = services.ledger.load(wanted)
        if state.record.owner or state.record.status in FINISHED:
            return  # it is only followed, or reported
        plan = state.plan
    else:
        plan = wanted.plan
    if plan.step_on_queue and services.worker_queues:
        services.worker_queues.verify_access()


def _prepare(workspace: Workspace, request: StartRequest, trigger: TriggerInfo) -> Submission:
    workflow, inputs, at = request.workflow, request.inputs, request.at
    if request.may_name_file:
        return submission.prepare(workspace.folder, workflow, inputs, trigger, at)
    listed = workspace.workflows.get().find(workflow)
    if listed.plan is None:
        raise InvalidDefinition(listed.errors)
    return submission.by_hand(listed.plan, inputs, trigger, at)
