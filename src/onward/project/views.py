"""What the Python API returns. `to_json` gives the shapes that `--json` prints."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from typing import Any, ClassVar

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from onward.core.iso_times import iso_time
from onward.core.paths import artifacts_folder, execution_folder
from onward.definitions.times import parse_time
from onward.definitions.workflows.plan import Node, Plan
from onward.engine.services import Services
from onward.rules.executions.state import positions_in
from onward.rules.records import Event, ExecutionRecord, NotificationRecord, StepRecord
from onward.rules.transitions import Status, StepStatus


@dataclass(frozen=True)
class View:
    __pydantic_config__: ClassVar = ConfigDict(alias_generator=to_camel)  # for OpenAPI

    def to_json(self) -> dict[str, Any]:
        return {to_camel(field.name): _plain(getattr(self, field.name)) for field in fields(self)}


def _plain(value: Any) -> Any:
    if isinstance(value, View):
        return value.to_json()
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return iso_time(value.timestamp()) if isinstance(value, datetime) else value


@dataclass(frozen=True)
class Step(View):
    id: str
    type: str
    idempotent: bool
    has_verify: bool
    status: str
    attempts: int
    output: Any
    error: str | None
    message: str | None
    artifacts: tuple[str, ...]
    idempotency_key: str | None
    due_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    phase: str
    item: Any
    item_count: int | None
    queue: str | None = None

    @property
    def is_group(self) -> bool:
        """Whether it is a module or a loop."""
        return self.type == "sub_workflow" or self.item_count is not None


@dataclass(frozen=True)
class Execution(View):
    id: str
    workflow: str
    status: str
    trigger: str
    reason: str | None
    message: str | None
    auto_resumes: int
    revision: int
    key: str | None
    asset: str | None
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    scheduled_at: datetime | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    steps: tuple[Step, ...] = ()

    def step(self, path: str) -> Step:
        for step in self.steps:
            if step.id == path:
                return step
        raise KeyError(path)

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_json().items() if key != "steps" or value}


@dataclass(frozen=True)
class AuditEvent(View):
    at: datetime
    type: str
    execution: str | None
    step: str | None
    actor: str
    reason: str
    message: str
    asset: str | None


@dataclass(frozen=True)
class Notification(View):
    at: datetime
    type: str
    execution: str | None
    message: str
    asset: str | None
    reason: str
    link: str


@dataclass(frozen=True)
class RetryPreview(View):
    keeps: tuple[str, ...]
    runs: tuple[str, ...]
    repeats: tuple[str, ...]
    verifies: tuple[str, ...]
    waits_for: tuple[str, ...]
    missing_artifacts: tuple[str, ...]
    definition_changed: bool
    revision: int
    unconfirmed: tuple[str, ...] = ()
    unanswered: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rehearsal(View):
    step: str
    killed: str | None
    outcome: str
    reason: str | None = None
    answer: str | None = None
    ran_twice: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def moment_or_none(seconds: float | None) -> datetime | None:
    return None if seconds is None else moment(seconds)


def event_view(event: Event) -> AuditEvent:
    return AuditEvent(moment(event.at), *event[1:])


def notification_view(note: NotificationRecord) -> Notification:
    at = moment(note.at)
    return Notification(
        at, note.type, note.execution, note.message, note.asset, note.reason, note.link
    )


def execution_view(record: ExecutionRecord, steps: tuple[Step, ...] = ()) -> Execution:
    return Execution(
        id=record.id,
        workflow=record.workflow,
        status=record.status.value,
        trigger=record.trigger,
        reason=record.reason,
        message=record.message,
        auto_resumes=record.auto_resumes,
        revision=record.revision,
        key=record.key,
        asset=record.asset,
        inputs=json.loads(record.inputs),
        outputs=json.loads(record.outputs or "{}"),
        scheduled_at=moment(parse_time(record.scheduled_at)) if record.scheduled_at else None,
        created_at=moment(record.created_at),
        started_at=moment_or_none(record.started_at),
        finished_at=moment_or_none(record.finished_at),
        steps=steps,
    )


class ExecutionReader:
    """Reads one execution, again and again, fetching only the steps that have changed."""

    def __init__(self, services: Services, id: str) -> None:
        self._services = services
        self._id = id
        self._revision = -1
        self._definition = ""
        self._latest: Execution | None = None
        self._records: dict[str, StepRecord] = {}
        self._steps: dict[str, Step] = {}
        self._plan: Plan | None = None

    @property
    def plan(self) -> Plan:
        """As of the last reading, with the items of its loops."""
        assert self._plan
        return self._plan

    def read(self) -> Execution:
        ledger = self._services.ledger
        with ledger.transaction(writes=False):
            record = ledger.executions.get(self._id)
            assert record
            if self._latest and record.revision == self._revision:
                return self._latest
            plan = ledger.plan(record.definition)
            if record.definition != self._definition:
                self._definition, self._revision = record.definition, -1
            changed = ledger.executions.steps(self._id, self._revision)
        before = self._records.get
        has_new_items = any(
            step.position != getattr(before(step.path), "position", None) for step in changed
        )
        self._records |= {step.path: step for step in changed}
        if has_new_items or self._revision < 0:
            self._plan = plan.with_items(positions_in(self._records))
        folder, nodes = execution_folder(self._services.state_dir, record.uid), self.plan.nodes
        for step in changed:
            if step.path in nodes:
                self._steps[step.path] = _step_view(step, nodes[step.path], folder)
        steps = [self._steps[node.path] for node in self.plan.in_order()]
        self._revision = record.revision
        self._latest = execution_view(record, _with_open_modules(record, steps))
        return self._latest


def _step_view(step: StepRecord, node: Node, folder: str) -> Step:
    artifacts = artifacts_folder(folder, step.path)
    view = Step(
        id=step.path,
        type=node.step.type,
        idempotent=node.idempotent,
        has_verify=node.step.verify is not None,
        status=step.status.value,
        attempts=step.attempts,
        output=json.loads(step.output or "null"),
        error=step.error,
        message=_message(step, node),
        artifacts=tuple(f"{artifacts}/{file}" for file in json.loads(step.artifacts)),
        idempotency_key=step.idempotency_key,
        due_at=moment_or_none(step.due_at),
        started_at=moment_or_none(step.started_at),
        finished_at=moment_or_none(step.finished_at),
        phase=node.phase,
        item=json.loads(step.item) if step.item else None,
        item_count=len(node.children) if node.loop else None,
    )
    if not node.queue or view.is_group or not runs_processes(view):
        return view
    message = view.message
    if step.status == StepStatus.RUNNING:
        where = f"on a worker of the queue '{node.queue}', or waiting for one"
        message = f"{message}, {where}" if message else where
    return replace(view, queue=node.queue, message=message)


def _message(step: StepRecord, node: Node) -> str | None:
    if step.status == StepStatus.COMPLETED and step.output is None and not node.loop:
        return "its output is over 1 MiB, and was not kept"
    if step.doubt and step.status in (StepStatus.PENDING, StepStatus.RUNNING):
        return f"its verify is {'being asked' if step.is_asking else 'asked first'}"
    return step.message


def _with_open_modules(record: ExecutionRecord, steps: list[Step]) -> tuple[Step, ...]:
    """An open module or loop in which nothing runs shows what its execution is waiting for."""
    if record.status not in (Status.INTERRUPTED, Status.AWAITING_APPROVAL):
        return tuple(steps)
    running = [step.id for step in innermost(steps, StepStatus.RUNNING)]
    return tuple(
        replace(step, status=record.status.value)
        if step.status == StepStatus.RUNNING
        and not any(f"{path}/".startswith((f"{step.id}/", f"{step.id}[")) for path in running)
        else step
        for step in steps
    )


def innermost(steps: Sequence[Step], status: str) -> list[Step]:
    """Those with that status, less modules and loops."""
    return [step for step in steps if step.status == status and not step.is_group]


def runs_processes(step: Step) -> bool:
    """Of an innermost step: whether it can have a log, or an effect."""
    return step.type not in ("manual_approval", "wait")


def event_reporter(
    services: Services, on_event: Callable[[AuditEvent], None] | None
) -> Callable[[], None]:
    """Each call passes on the audit events that have come since the one before."""
    if on_event is None:
        return lambda: None
    seen = services.ledger.audit.latest()

    def report() -> None:
        nonlocal seen
        for number, event in services.ledger.audit.events_after(seen).items():
            seen = number
            on_event(event_view(event))

    return report
