"""Starting an execution on request. The command, the route and the form all come through here."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

from onward.definitions.problems import InvalidDefinition
from onward.definitions.settings.pools import unknown_pool
from onward.definitions.times import Time, in_zone, ticks_after
from onward.definitions.workflows.catalog import is_file_name
from onward.definitions.workflows.plan import Plan
from onward.engine import submission
from onward.engine.services import Services
from onward.engine.submission import Submission, Submitter
from onward.engine.worker_queues import needs_worker
from onward.engine.workspace import Workspace
from onward.errors import Refused, did_you_mean
from onward.ledger.ledger import Ledger
from onward.project.reader import Detail, ExecutionReader
from onward.project.views import Execution, Step, execution_view
from onward.rules.records import ExecutionRecord, TriggerInfo
from onward.rules.transitions import FINISHED

if TYPE_CHECKING:
    from onward.project.functions import FlowRun

Driver = Callable[[Services, Callable[[str], str]], Execution]
"""Becomes an engine, commits the execution in that engine's name, and drives it."""

MAX_BATCH = 1000
"""Executions in one commit, during which no engine can write."""

_RUN_KEYS = ("workflow", "inputs", "id", "at", "schedule")
_DELIVERY_PREFIXES = {"manual": "form", "api": "api"}
_UNSTARTED: WeakKeyDictionary[Plan, tuple[Step, ...]] = WeakKeyDictionary()
_log = logging.getLogger("onward")


class StartRequest(NamedTuple):
    workflow: str
    inputs: Mapping[str, Any]
    id: str | None = None
    at: Time | None = None
    trigger: Literal["manual", "api"] = "manual"
    delivery: str | None = None  # the sender's name for this request, which may come again
    may_name_file: bool = False  # only for someone who could run that file anyway
    place: int | None = None  # in its batch, from 0
    schedule: int | None = None  # whose tick `at` is, from 1
    flow: "FlowRun | None" = None  # in place of a file's workflow


class Started(NamedTuple):
    execution: Execution
    is_new: bool


def queue_executions(
    workspace: Workspace, requests: Sequence[StartRequest], actor: str, detail: Detail
) -> list[Started]:
    """Queues all that do not exist yet in one commit or, if one is refused, none.

    A request that repeats an id or a delivery is answered even if its workflow is invalid by now.
    A request with a mistake in its workflow or inputs is refused before any ledger is created.
    """
    wanted = []
    for request in requests:
        with _naming(request):
            wanted.append(_wanted(workspace, request))
    if not wanted:
        return []
    submitted = []
    # Those that nothing can be a repeat of need not wait for engines on PostgreSQL.
    are_new = not any(
        r.id or r.delivery or isinstance(w, str) or w.key
        for r, w in zip(requests, wanted, strict=True)
    )
    with workspace.submitting() as submitter, submitter.ledger.transaction(is_shared=are_new):
        for request, one in zip(requests, wanted, strict=True):
            with _naming(request):
                id, new = _submit(submitter, one, request, None, actor)
            submitted.append((id, new and _just_queued(submitter.ledger, new)))
    old: dict[str, Execution] = {}
    if ids := {id for id, new in submitted if not new}:
        with workspace.open(record_orphans=not workspace.is_served) as services:
            old = {id: ExecutionReader(services.ledger, id, detail).read() for id in ids}
    return [Started(new or old[id], bool(new)) for id, new in submitted]


def _just_queued(ledger: Ledger, record: ExecutionRecord) -> Execution:
    """Reads a new execution, whose steps look as they do in any new one of its definition."""
    plan = ledger.definitions.plan(record.definition)
    if plan not in _UNSTARTED:
        _UNSTARTED[plan] = ExecutionReader(ledger, record.id, Detail.WHOLE).read().steps
    return execution_view(record, _UNSTARTED[plan])


def drive_execution(
    workspace: Workspace, request: StartRequest, actor: str, drive: Driver
) -> Execution:
    """Commits the execution that is asked for, unless it exists, and drives or follows it."""
    wanted = _wanted(workspace, request)
    with workspace.open(create=True) as services:
        _verify_workers(services, wanted)
        return drive(
            services, lambda owner: _submit(services.submitter, wanted, request, owner, actor)[0]
        )


def batch_of(runs: Iterable[Mapping[str, Any]], like: StartRequest) -> list[StartRequest]:
    """Makes a request of each mapping, which has the arguments of one run. The rest is `like`."""
    requests: list[StartRequest] = []
    for place, run in enumerate(runs):
        if place == MAX_BATCH:
            raise Refused(f"a batch is limited to {MAX_BATCH:,} executions; send it in parts")
        request = like._replace(place=place)
        with _naming(request):
            if not isinstance(run, Mapping) or "workflow" not in run:
                raise Refused('expected a mapping such as {"workflow": "bill", "inputs": {…}}')
            for key in (key for key in run if key not in _RUN_KEYS):
                raise Refused(f"unknown key '{key}'{did_you_mean(str(key), _RUN_KEYS)}")
            workflow, inputs = run["workflow"], run.get("inputs") or {}
            if not isinstance(workflow, str | os.PathLike) or not isinstance(inputs, Mapping):
                raise Refused("the workflow must be a name or a file, and the inputs a mapping")
            try:
                inputs = deepcopy(dict(inputs))  # a generator may fill the same mapping again
            except (TypeError, RecursionError) as error:
                raise Refused(f"the inputs are not JSON: {error}") from None
        given = {**run, "workflow": os.fspath(workflow), "inputs": inputs}
        requests.append(request._replace(**given))
    return requests


@contextmanager
def _naming(request: StartRequest) -> Iterator[None]:
    """Makes a refusal say which request of a batch it is about."""
    try:
        yield
    except Refused as error:
        if request.place is not None:
            error.args = (f"item {request.place} of the batch, so none was queued: {error}",)
        raise


def _wanted(workspace: Workspace, request: StartRequest) -> Submission | str:
    """Returns what is to be submitted, or the id of the execution that is asked for again."""
    if request.id is not None:
        submission.validate_id(request.id)
    delivery = request.delivery and f"{_delivery_prefix(request)}:{request.delivery}"
    if request.id or delivery:
        with workspace.ledger() as ledger:
            if repeated := _repeated_id(ledger, workspace.folder, request, delivery):
                return repeated
    wanted = _prepare(workspace, request, TriggerInfo(request.trigger, delivery=delivery))
    _require_pools(workspace, wanted.plan)
    if wanted.tick and request.place is None:
        _warn_unless_a_tick(wanted.plan, wanted.tick[0], request.schedule or 1)
    return wanted


def _warn_unless_a_tick(plan: Plan, at: float, schedule: int) -> None:
    trigger = plan.workflow.triggers_of("schedule")[schedule - 1]
    tick = next(ticks_after(trigger.schedule or "", trigger.timezone, at - 0.5), None)
    if tick is not None and tick != at:
        _log.warning(
            "%s is not a tick of that schedule, so a backfill will not count this run. "
            "The tick after it is %s.",
            in_zone(at, trigger.timezone),
            in_zone(tick, trigger.timezone),
        )


def _delivery_prefix(request: StartRequest) -> str:
    prefix = _DELIVERY_PREFIXES[request.trigger]
    return prefix if request.place is None else f"{prefix}[{request.place}]"


def _submit(
    submitter: Submitter,
    wanted: Submission | str,
    request: StartRequest,
    owner: str | None,
    actor: str,
) -> tuple[str, ExecutionRecord | None]:
    """Returns the execution's id and, if it is new, its record."""
    if isinstance(wanted, str):
        return wanted, None
    record, is_new = submitter.submit(wanted, request.id, owner, actor)
    return record.id, record if is_new else None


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
    is_repeat = submission.is_repeat(
        state, project, workflow, request.inputs, request.at, request.schedule
    )
    return id if is_repeat else None


def _verify_workers(services: Services, wanted: Submission | str) -> None:
    """Refuses to drive a submission, or the execution with that id, if no worker could help."""
    if isinstance(wanted, str):
        record = services.ledger.record_of(wanted)
        if not (record.owner or record.status in FINISHED):  # or it is only followed, or reported
            services.verify_workers(are_needed=needs_worker(services.ledger, wanted))
    else:
        services.verify_workers(are_needed=bool(wanted.plan.step_on_queue))


def _prepare(workspace: Workspace, request: StartRequest, trigger: TriggerInfo) -> Submission:
    workflow, inputs, at = request.workflow, request.inputs, request.at
    if flow := request.flow:
        wanted = submission.by_hand(flow.plan, inputs, trigger, at, request.schedule)
        return wanted._replace(file=flow.file)
    if request.may_name_file:
        return submission.prepare(workspace.folder, workflow, inputs, trigger, at, request.schedule)
    plan = workspace.workflows.for_name(workflow, is_watched=workspace.is_served).plan(workflow)
    return submission.by_hand(plan, inputs, trigger, at, request.schedule)


def _require_pools(workspace: Workspace, plan: Plan) -> None:
    """Refuses a plan that names an unknown pool, with the file and line of each mention."""
    known = workspace.settings.pools if plan.pools else {}
    if messages := {unknown_pool(pool, known) for pool in plan.pools if pool not in known}:
        problems = workspace.workflows.now().problems_with_pools(known)
        if own := [problem for problem in problems if problem.message in messages]:
            raise InvalidDefinition(own)
