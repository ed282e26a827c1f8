"""Reading an execution or the audit log again and again, while it changes."""

import json
from collections.abc import Callable
from dataclasses import replace

from onward.core.paths import artifacts_folder
from onward.definitions.workflows.plan import Node, Plan
from onward.ledger.ledger import Ledger
from onward.project.views import (
    AuditEvent,
    Execution,
    Step,
    event_view,
    execution_view,
    innermost,
    moment_or_none,
    runs_processes,
)
from onward.rules.executions.state import positions_in
from onward.rules.records import ExecutionRecord, StepRecord
from onward.rules.transitions import Status, StepStatus


class ExecutionReader:
    """Reads one execution, again and again, fetching only the steps that have changed.

    Each reading comes from one transaction. A step whose record has not changed is not built anew,
    so a caller can find what is new by comparing identities.
    """

    def __init__(self, ledger: Ledger, id: str) -> None:
        self._ledger = ledger
        self._id = id
        self._revision = -1
        self._definition = ""
        self._latest: Execution | None = None
        self._records: dict[str, StepRecord] = {}
        self._steps: dict[str, Step] = {}
        self._plan: Plan | None = None

    @property
    def plan(self) -> Plan:
        """Is the plan as of the last reading, with the items of its loops."""
        assert self._plan
        return self._plan

    def read(self) -> Execution:
        ledger = self._ledger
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
        folder, nodes = ledger.folder_of(record.uid), self.plan.nodes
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


def event_reporter(
    ledger: Ledger, on_event: Callable[[AuditEvent], None] | None
) -> Callable[[], None]:
    """Returns a function that passes on the audit events that have come since its last call."""
    if on_event is None:
        return lambda: None
    seen = ledger.audit.latest()

    def report() -> None:
        nonlocal seen
        for number, event in ledger.audit.events_after(seen).items():
            seen = number
            on_event(event_view(event))

    return report
