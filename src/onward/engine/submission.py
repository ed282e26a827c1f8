"""Turning a request to run a workflow into one execution, new or already there."""

import json
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from onward.core.clock import Clock
from onward.core.outputs import encode_output
from onward.definitions.inputs import bind_inputs
from onward.definitions.settings.model import Settings
from onward.definitions.settings.pools import unknown_pool
from onward.definitions.settings.temporal import why_no_queues
from onward.definitions.settings.vars import values_of
from onward.definitions.templates.render import TemplateError
from onward.definitions.times import Time, in_zone, parse_time
from onward.definitions.workflows.catalog import is_file_name
from onward.definitions.workflows.live_catalog import workflows_of
from onward.definitions.workflows.plan import Plan
from onward.definitions.workflows.triggers import Trigger
from onward.definitions.yaml_files import short_path
from onward.errors import Conflict, Refused
from onward.ledger.ledger import Ledger
from onward.rules.executions.start import claim
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.template_scope import execution_key
from onward.rules.records import ExecutionRecord, TriggerInfo, generated_id
from onward.rules.triggers import inputs_from, trigger_scope


class Submission(NamedTuple):
    workflow: str
    plan: Plan
    inputs: dict[str, Any]
    key: str | None
    trigger_info: TriggerInfo
    file: str | None = None
    asset: str | None = None
    is_command_sync: bool = False
    pool: str | None = None
    tick: tuple[float, str] | None = None  # the tick's time, and the variant of its schedule


def validate_id(id: str) -> None:
    if not isinstance(id, str) or not re.fullmatch(r"\w[\w.:+@=-]{0,199}", id):
        raise Refused(f"{id!r} cannot be an id; use up to 200 letters, digits and _ - . : + @ =")


def find_file(project: Path, name: str) -> Path:
    """Finds a file as the shell would, or else in the project."""
    file = Path(name) if os.path.exists(name) else project / name
    return Path(os.path.abspath(file))


def prepare(
    project: Path,
    target: str,
    given: Mapping[str, Any],
    trigger_info: TriggerInfo,
    at: Time | None = None,
    schedule: int | None = None,
) -> Submission:
    """Reads the workflow and binds its inputs, refusing what it can before the ledger is opened."""
    plan, file = find_plan(project, target)
    return by_hand(plan, given, trigger_info, at, schedule)._replace(file=file)


def find_plan(project: Path, target: str) -> tuple[Plan, str | None]:
    """Finds a workflow by name or by file. In the second case it returns the file too."""
    file = find_file(project, target) if is_file_name(target) else None
    return workflows_of(project).plan(target, file), short_path(file, project) if file else None


def by_hand(
    plan: Plan,
    given: Mapping[str, Any],
    trigger_info: TriggerInfo,
    at: Time | None,
    schedule: int | None = None,
) -> Submission:
    """Binds a person's request. With `at`, it is for a tick of that schedule, or of the first."""
    workflow, schedules = plan.workflow, plan.workflow.triggers_of("schedule")
    if schedule is not None and (type(schedule) is not int or not 1 <= schedule <= len(schedules)):
        has = f"schedules 1 to {len(schedules)}" if schedules else "no schedule"
        raise Refused(f"there is no schedule {schedule}: '{workflow.name}' has {has}")
    if at is None and schedule:
        raise Refused("a schedule is chosen for a tick; say which, with --at")
    if at is None:
        return bind(plan, given, trigger_info, time.time())
    chosen = schedules[(schedule or 1) - 1] if schedules else None
    zone = chosen.timezone if chosen else workflow.zone
    trigger_info = trigger_info._replace(scheduled_at=in_zone(parse_time(at, zone), zone))
    return bind(plan, given, trigger_info, time.time(), chosen)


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
        _validate_depth(inputs)
        key = execution_key(workflow, inputs, scope)
    except TemplateError as error:
        raise Refused(str(error)) from None
    except RecursionError:
        raise Refused("an input is nested too deeply") from None
    at = trigger_info.scheduled_at
    tick = (parse_time(at), trigger.variant) if at and trigger else None
    return Submission(workflow.name, plan, inputs, key, trigger_info, tick=tick)


def _validate_depth(inputs: Mapping[str, Any]) -> None:
    """An input may become an output, so it has the same limit."""
    for name, value in inputs.items():
        try:
            encode_output(value)
        except ValueError as error:
            raise Refused(f"input '{name}': {error}") from None


@dataclass(frozen=True)
class Submitter:
    """Creates executions. An id, a delivery or a key never leads to a second one."""

    ledger: Ledger
    settings: Settings
    clock: Clock

    def submit(
        self, wanted: Submission, id: str | None, owner: str | None, actor: str
    ) -> tuple[ExecutionRecord, bool]:
        """Returns the execution, and whether it is new. It is queued unless `owner` may have it."""
        with self.ledger.transaction():
            if (record := (existing := self._find_existing(wanted, id))) is None:
                self.ledger.save(state := self.create(wanted, id, owner, actor))
                record = state.record
            if wanted.tick:
                self.ledger.ticks.add(wanted.workflow, *wanted.tick, record.id)
        return record, existing is None

    def create(
        self, wanted: Submission, id: str | None, owner: str | None, actor: str
    ) -> ExecutionState:
        """Adds an execution, which the caller must save in the same transaction."""
        require_workers_and_pools(wanted.plan, self.settings)
        uid, now = os.urandom(12).hex(), self.clock.now()
        record = ExecutionRecord(
            id=id or generated_id(uid),
            uid=uid,
            workflow=wanted.workflow,
            file=wanted.file,
            definition=wanted.plan.definition.hash,
            key=wanted.key,
            inputs=json.dumps(wanted.inputs),
            created_at=now,
            asset=wanted.asset,
            vars=vars_for(wanted.plan, self.settings),
            concurrency=wanted.plan.workflow.concurrency,
            pool=wanted.pool,
            is_command_sync=wanted.is_command_sync,
            **wanted.trigger_info._asdict(),
        )
        state = self.ledger.create(record, wanted.plan)
        message = f"Created from '{wanted.workflow}'."
        state.audit(now, "execution.created", record.trigger, message, actor=actor)
        syncs_by_workflow = wanted.asset and not wanted.is_command_sync
        is_paused = syncs_by_workflow and self.ledger.pauses.of(wanted.workflow, now)
        if owner and not (record.is_limited or is_paused):
            claim(state, owner, now)
        return state

    def require_runnable(self, plan: Plan) -> None:
        """Raises Refused if the settings lack a worker, a pool or a value that the plan needs."""
        vars_for(plan, self.settings)
        require_workers_and_pools(plan, self.settings)

    def _find_existing(self, wanted: Submission, id: str | None) -> ExecutionRecord | None:
        """Finds the one with that id, delivery or key. Raises Conflict if it is for other work."""
        executions, pruning = self.ledger.executions, self.ledger.pruning
        name, key, trigger = wanted.workflow, wanted.key, wanted.trigger_info
        if existing := id and executions.get(id):
            _require_same(existing, name, wanted.inputs, trigger.scheduled_at)
        elif existing := trigger.delivery and executions.with_delivery(name, trigger.delivery):
            if existing.payload != trigger.payload:
                raise Conflict(
                    f"that key came before with another body, as execution {existing.id}"
                )
            inputs = {} if existing.payload else wanted.inputs
            _require_same(existing, name, inputs, trigger.scheduled_at)
        elif existing := key and executions.with_key(name, key):
            _require_same(existing, name, wanted.inputs)
        elif pruned := (id and pruning.with_id(id)) or (key and pruning.with_key(name, key)):
            raise Conflict(
                f"execution {pruned.id} had that {'id' if pruned.id == id else 'key'}; "
                f"it was {pruned.status} and has been pruned, so it does not run again"
            )
        return existing or None


def require_workers_and_pools(plan: Plan, settings: Settings) -> None:
    for pool in (pool for pool in plan.pools if pool not in settings.pools):
        raise Refused(unknown_pool(pool, settings.pools))
    if plan.step_on_queue and (why := why_no_queues(settings.temporal)):
        raise Refused(f"step '{plan.step_on_queue}': {why}")


def vars_for(plan: Plan, settings: Settings, kept: str | None = None) -> str | None:
    """Returns the JSON of the `vars` for an execution, with those that it has `kept` unchanged."""
    if not plan.vars:
        return kept
    old = json.loads(kept or "{}")
    stated = {
        name: value
        for name, value in settings.vars.items()
        if name not in old and (name in plan.vars or None in plan.vars)
    }
    return json.dumps(values_of(stated, os.environ) | old)


def is_repeat(
    state: ExecutionState,
    project: Path,
    target: str,
    given: Mapping[str, Any],
    at: Time | None,
    schedule: int | None,
) -> bool:
    """Tells whether a request asks again for this execution, even if its file is broken by now."""
    record = state.record
    if not is_file_name(target):
        name = target
    elif short_path(find_file(project, target), project) == record.file:
        name = record.workflow
    else:
        return False
    if name != record.workflow:
        _require_same(record, name, {})
    wanted = by_hand(state.plan, given, record.trigger_info, at, schedule)
    _require_same(record, name, wanted.inputs, wanted.trigger_info.scheduled_at)
    return True


def _require_same(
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
