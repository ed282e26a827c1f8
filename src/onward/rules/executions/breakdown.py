"""Failing an execution on which the other rules have broken down. This needs no plan."""

from collections.abc import Iterable, Mapping

from onward.core.attempts import Attempt, Outcome, Receipt
from onward.rules.executions.end_execution import finish
from onward.rules.executions.receipts import note_artifacts
from onward.rules.executions.state import ExecutionState
from onward.rules.records import Ending, StepRecord
from onward.rules.transitions import FINISHED, Status, StepStatus

_ENDS = {Outcome.COMPLETED: StepStatus.COMPLETED, Outcome.FAILED: StepStatus.FAILED}


def break_down(
    state: ExecutionState,
    steps: Iterable[StepRecord],
    attempts: Iterable[Attempt],
    receipts: Mapping[str, Receipt],
    why: str,
    now: float,
) -> None:
    """Ends the execution, and keeps every result. An open attempt is left to run to its end."""
    open_attempts = {attempt.step: attempt for attempt in attempts}
    for step in steps:
        attempt = open_attempts.get(step.path)
        if attempt and (receipt := receipts.get(attempt.id)):
            error = receipt.error and receipt.error.encode(errors="replace").decode()
            receipt = receipt._replace(at=now, error=error)
            state.changes.ended.append((step.path, attempt.number, receipt))
            _take(step, receipt)
        elif not attempt and step.status in (StepStatus.RUNNING, StepStatus.AWAITING_APPROVAL):
            step.status = StepStatus.CANCELLED
        else:
            continue
        step.finished_at, step.due_at, step.pool = now, None, None
        state.changes.steps[step.path] = step
    if state.record.status not in FINISHED:
        message = f"Onward could not go on with it, and ran no more of its handlers: {why}"
        status = Status.CANCELLED if state.record.is_cancelled else Status.FAILED
        finish(state, Ending(status, "internal_error", message), now)


def _take(step: StepRecord, receipt: Receipt) -> None:
    if step.doubt:  # its verify was being asked
        step.status = step.doubt.status
        return
    step.status = _ENDS.get(receipt.outcome, StepStatus.INTERRUPTED)
    step.output, step.error = receipt.output, receipt.error
    note_artifacts(step, receipt)
