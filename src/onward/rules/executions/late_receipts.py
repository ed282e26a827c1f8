"""A receipt that comes from a host after its attempt was given up as in doubt."""

from contextlib import suppress

from onward.core.attempts import Attempt, AttemptNumber, Outcome, Receipt
from onward.definitions.workflows.node import Node
from onward.errors import NotFound
from onward.rules.executions.end_execution import advance_idle
from onward.rules.executions.end_step import end_step
from onward.rules.executions.receipts import is_unclear, note_artifacts, with_result_for
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.telling import is_guarded
from onward.rules.records import ExecutionRecord, StepRecord
from onward.rules.transitions import Status, StepStatus


def _is_in_doubt(step: StepRecord, number: AttemptNumber) -> bool:
    """Tells whether nobody has resolved, verified or retried the step since that attempt."""
    is_open = step.status in (StepStatus.INTERRUPTED, StepStatus.CANCELLED)
    return is_open and step.last_attempt == number


def waits_to_take(record: ExecutionRecord, step: StepRecord, number: AttemptNumber) -> bool:
    """Tells whether the receipt has to wait, as a loop has gone on without the step's result."""
    return _is_in_doubt(step, number) and not record.has_stopped


def take_late_receipt(
    state: ExecutionState, attempt: Attempt, receipt: Receipt, now: float
) -> None:
    """Ends a step that is still in doubt. It never starts a step, or undoes a decision."""
    node, record = None, state.record
    with suppress(NotFound):  # a retry with another definition has done away with it
        node = state.find(attempt.step)
    how = "completed" if receipt.outcome == Outcome.COMPLETED else receipt.error
    message = f"Late receipt for {attempt.number} of '{attempt.step}': {how}."
    if node is None or not _is_in_doubt(state.step(node), attempt.number):
        message += " What was decided meanwhile stands."
        state.audit(now, "step.late_receipt", receipt.outcome, message, step=node)
        return
    state.audit(now, "step.late_receipt", receipt.outcome, message, step=node)
    step, receipt = state.edit(node), with_result_for(node, receipt)
    step.error, step.is_unclear = receipt.error, is_unclear(receipt)
    note_artifacts(step, receipt)
    if receipt.outcome == Outcome.COMPLETED:
        end_step(state, node, StepStatus.COMPLETED, receipt.at or now)
        step.output, step.doubt = receipt.output, None
    elif receipt.outcome == Outcome.FAILED and step.status == StepStatus.INTERRUPTED:
        is_open = step.is_unclear or step.doubt or node.verify
        if not (is_open and is_guarded(state, node, now)):
            end_step(state, node, StepStatus.FAILED, receipt.at or now)
    elif receipt.never_started and step.status == StepStatus.INTERRUPTED:
        _clear_doubt(state, node, now)
    state.add_to_message(message)
    if record.status == Status.INTERRUPTED:
        advance_idle(state, now)


def _clear_doubt(state: ExecutionState, node: Node, now: float) -> None:
    """Makes a step that never started due again or, if its turn has gone, a harmless failure."""
    step = state.edit(node)
    step.doubt = step.idempotency_key = None  # as before any attempt, so its verify is not owed
    if state.is_abandoned(node):
        end_step(state, node, StepStatus.FAILED, now)
    else:
        step.finished_at = None
        state.move_step(node, StepStatus.PENDING)
