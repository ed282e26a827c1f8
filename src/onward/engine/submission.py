"""Turning a request to run a workflow into one execution, new or already there."""

import json
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from onward.core.outputs import encode_output
from onward.definitions.settings.temporal import why_no_queues
from onward.definitions.templates.render import TemplateError
from onward.definitions.times import Time, in_zone, parse_time
from onward.definitions.workflows.catalog import DefinitionFinder, is_file_name
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.inputs import bind_inputs
from onward.definitions.workflows.plan import Plan
from onward.definitions.workflows.triggers import Trigger
from onward.definitions.yaml_files import short_path
from onward.engine.services import Services
from onward.errors import Conflict, Refused
from onward.rules.executions.start import claim
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.template_scope import execution_key
from onward.rules.records import ExecutionRecord
from onward.rules.triggers import TriggerInfo, inputs_from, trigger_scope


class Submission(NamedTuple):
    workflow: str
    plan: Plan
    inputs: dict[str, Any]
    key: str | None
    trigger_info: TriggerInfo
    file: str | None = None
    asset: str | None = None
    is_command_sync: bool = False


def check_id(id: str) -> None:
    if not isinstance(id, str) or not re.fullmatch(r"\w[\w.:+@=-]{0,199}", id):
        raise Refused(f"{id!r} cannot be an id; use up to 200 letters, digits and _ - . : + @ =")


def find_file(project: Path, name: str) -> Path:
    """As the shell would find it, or else in the project."""
    file = Path(name) if os.path.exists(name) else project / name
    return Path(os.path.abspath(file))


def prepare(
    project: Path,
    target: str,
    given: Mapping[str, Any],
    trigger_info: TriggerInfo,
    at: Time | None = None,
) -> Submission:
    """Refuses whatever can be refused before the ledger is touched."""
    definition, file = find_definition(project, target)
    return by_hand(Plan(definition), given, trigger_info, at)._replace(file=file)


def find_definition(project: Path, target: str) -> tuple[Definition, str | None]:
    """By name or by file, and then with that file."""
    file = find_file(project, target) if is_file_name(target) else None
    definition = DefinitionFinder(project).find(target, file)
    return definition, short_path(file, project) if file else None


def by_hand(
    plan: Plan, given: Mapping[str, Any], trigger_info: TriggerInfo, at: Time | None
) -> Submission:
    """With `at`, it stands in for a tick of the workflow's first schedule."""
    if at is None:
        return bind(plan, given, trigger_info, time.time())
    zone, schedules = plan.workflow.zone, plan.workflow.triggers_of("schedule")
    trigger_info = trigger_info._replace(scheduled_at=in_zone(parse_time(at, zone), zone))
    return bind(plan, given, trigger_info, time.time(), *schedules[:1])


def bind(
    plan: Plan,
    given: Mapping[str, Any],
    trigger_info: TriggerInfo,
    now: float,
    trigger: Trigger | None = None,
) -> Submission:
    workflow, scope = plan.workflow, trigger_scope(plan.workflow, trigger_info, now)
    try:
        supplied = inputs_from(trigger, workflow, scope) if trigger else {}
        inputs = bind_inputs(workflow.inputs, {**supplied, **given})
        _check_depth(inputs)
        key = execution_key(workflow, inputs, scope)
    except TemplateError as error:
        raise Refused(str(error)) from None
    except RecursionError:
        raise Refused("an input is nested too deeply") from None
    return Submission(workflow.name, plan, inputs, key, trigger_info)


def _check_depth(inputs: Mapping[str, Any]) -> None:
    """An input may become an output, so it has the same limit."""
    for name, value in inputs.items():
        try:
            encode_output(value)
        except ValueError as error:
            raise Refused(f"input '{name}': {error}") from None


def submit(
    services: Services, wanted: Submission, id: str | None, owner: str | None, actor: str
) -> tuple[str, bool]:
    """Returns its id, and whether it is new. A new one is queued, or goes straight to `owner`."""
    ledger = services.ledger
    with ledger.transaction():
        if existing := _find_existing(services, wanted, id):
            return existing.id, False
        state = create(services, wanted, id, owner, actor)
        ledger.save(state)
    return state.record.id, True


def _find_existing(
    services: Services, wanted: Submission, id: str | None
) -> ExecutionRecord | None:
    """The execution with that id, delivery or key. Raises Conflict if it is not what is wanted."""
    executions, pruning = services.ledger.executions, services.ledger.pruning
    name, key, delivery = wanted.workflow, wanted.key, wanted.trigger_info.delivery
    if existing := id and executions.get(id):
        _check_same(existing, name, wanted.inputs, wanted.trigger_info.scheduled_at)
    elif existing := delivery and executions.with_delivery(name, delivery):
        if existing.payload != wanted.trigger_info.payload:
            raise Conflict(f"that key came before with another body, as execution {existing.id}")
        inputs = {} if existing.payload else wanted.inputs
        _check_same(existing, name, inputs, wanted.trigger_info.scheduled_at)
    elif existing := key and executions.with_key(name, key):
        _check_same(existing, name, wanted.inputs)
    elif pruned := (id and pruning.with_id(id)) or (key and pruning.with_key(name, key)):
        raise Conflict(
            f"execution {pruned.id} had that {'id' if pruned.id == id else 'key'}; "
            f"it was {pruned.status} and has been pruned, so it does not run again"
        )
    return existing or None


def create(
    services: Services, wanted: Submission, id: str | None, owner: str | None, actor: str
) -> ExecutionState:
    """Save it in the same transaction."""
    check_queues(services, wanted.plan)
    uid, now = os.urandom(12).hex(), services.now()
    record = ExecutionRecord(
        id=id or uid[:12],
        uid=uid,
        workflow=wanted.workflow,
        file=wanted.file,
        definition=wanted.plan.definition.hash,
        key=wanted.key,
        inputs=json.dumps(wanted.inputs),
        created_at=now,
        asset=wanted.asset,
        is_command_sync=wanted.is_command_sync,
        **wanted.trigger_info._asdict(),
    )
    state = services.ledger.create(record, wanted.plan)
    message = f"Created from '{wanted.workflow}'."
    state.audit(now, "execution.created", record.trigger, message, actor=actor)
    if owner:
        claim(state, owner, now)
    return state


def check_queues(services: Services, plan: Plan) -> None:
    if plan.step_on_queue and (why := why_no_queues(services.settings.temporal)):
        raise Refused(f"step '{plan.step_on_queue}': {why}")


def is_repeat(
    services: Services, id: str, target: str, given: Mapping[str, Any], at: Time | None
) -> bool:
    """Whether this asks again for an execution that exists, even if its file is broken by now."""
    if services.ledger.executions.get(id) is None:
        return False
    state = services.ledger.load(id)
    record = state.record
    if not is_file_name(target):
        name = target
    elif short_path(find_file(services.project, target), services.project) == record.file:
        name = record.workflow
    else:
        return False
    if name != record.workflow:
        _check_same(record, name, {})
    wanted = by_hand(state.plan, given, record.trigger_info, at)
    _check_same(record, name, wanted.inputs, wanted.trigger_info.scheduled_at)
    return True


def _check_same(
    existing: ExecutionRecord, workflow: str, inputs: Mapping[str, Any], at: str | None = None
) -> None:
    if existing.workflow != workflow:
        raise Conflict(
            f"execution {existing.id} exists, and runs '{existing.workflow}'; choose another id"
        )
    if at and at != existing.scheduled_at:
        raise Conflict(f"execution {existing.id} exists, and is not for {at}; choose another id")
    stored = json.loads(existing.inputs)
    for name in (name for name in inputs if name in stored):
        before, now = (json.dumps(values[name], sort_keys=True) for values in (stored, inputs))
        if before != now:
            key = f" for the key '{existing.key}'" if existing.key is not None else ""
            raise Conflict(
                f"execution {existing.id} exists{key} with other inputs: "
                f"'{name}' is {before[:200]}, not {now[:200]}"
            )
