"""The values that the Python API returns, and the statuses and phases that they name.

A view is frozen and holds nothing open, so it outlives the ledger that it was read from. Its
`to_json` gives the shape that `--json` prints and the HTTP API sends. The classes have no
docstrings, since those would become part of the OpenAPI document.
"""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any, ClassVar, NamedTuple

from onward.core.iso_times import iso_time, read_time
from onward.definitions.workflows.paths import MAIN, ON_FAILURE, UNDO, UNDOS
from onward.rules.records import Event, ExecutionRecord, NotificationRecord
from onward.rules.transitions import FINISHED, STOPPED_SHORT, Status, StepStatus

__all__ = [
    "FINISHED",
    "MAIN",
    "ON_FAILURE",
    "STOPPED_SHORT",
    "UNDO",
    "UNDOS",
    "AuditEvent",
    "Execution",
    "Notification",
    "Status",
    "Step",
    "StepStatus",
    "View",
    "event_view",
    "execution_view",
    "innermost",
    "moment",
    "moment_or_none",
    "notification_view",
    "runs_processes",
]


@cache
def camel(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(map(str.capitalize, others))


@dataclass(frozen=True)
class View:
    __pydantic_config__: ClassVar = {"alias_generator": camel}  # for OpenAPI

    def to_json(self) -> dict[str, Any]:
        return {
            camel(field.name): _plain(getattr(self, field.name))
            for field in dataclasses.fields(self)
        }


def _plain(value: Any) -> Any:
    if isinstance(value, View):
        return value.to_json()
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return iso_time(value.timestamp()) if isinstance(value, datetime) else value


@dataclass(frozen=True)
class WorkflowInput(View):
    name: str
    type: str
    required: bool
    default: Any
    description: str | None
    choices: tuple[Any, ...]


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
    awaited_pool: str | None = None
    undone_at: datetime | None = None
    fields: tuple[WorkflowInput, ...] = ()
    call_count: int | None = None
    resolved_by: str | None = None

    @property
    def is_group(self) -> bool:
        """Tells whether the step is a module, a loop, a flow, or the one that holds the undos."""
        counts = (self.item_count, self.call_count)
        return self.type in ("sub_workflow", UNDO) or counts != (None, None)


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
    dismissed_at: datetime | None = None
    is_cancelling: bool = False

    def step(self, path: str) -> Step:
        for step in self.steps:
            if step.id == path:
                return step
        raise KeyError(path)

    def to_json(self) -> dict[str, Any]:
        steps = (plain := super().to_json()).pop("steps")
        return plain | {"steps": steps} if steps else plain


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
    workflow: str | None = None


@dataclass(frozen=True)
class Notification(View):
    at: datetime
    type: str
    execution: str | None
    message: str
    asset: str | None
    reason: str
    link: str


class LogChunk(NamedTuple):
    step: str
    attempt: int
    data: bytes


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def moment_or_none(seconds: float | None) -> datetime | None:
    return None if seconds is None else moment(seconds)


def input_views(described: Iterable[Mapping[str, Any]]) -> tuple[WorkflowInput, ...]:
    return tuple(WorkflowInput(**{**one, "choices": tuple(one["choices"])}) for one in described)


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
        scheduled_at=read_time(record.scheduled_at, UTC).astimezone(UTC)
        if record.scheduled_at
        else None,
        created_at=moment(record.created_at),
        started_at=moment_or_none(record.started_at),
        finished_at=moment_or_none(record.finished_at),
        steps=steps,
        dismissed_at=moment_or_none(record.dismissed_at),
        is_cancelling=record.is_cancelling,
    )


def innermost(steps: Sequence[Step], status: str) -> list[Step]:
    """Returns the steps with that status, leaving out groups such as modules and loops."""
    return [step for step in steps if step.status == status and not step.is_group]


def runs_processes(step: Step) -> bool:
    """Tells whether a step that is not a group can have a log, or an effect."""
    return step.type not in ("manual_approval", "wait", "event")
