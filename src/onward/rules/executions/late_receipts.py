"""A receipt that comes from a host after its attempt was given up as in doubt."""

from contextlib import suppress

from onward.core.attempts import Attempt, AttemptNumber, Outcome, Receipt
from onward.definitions.workflows.node import Node
from onward.errors import NotFound
from onward.rules.executions.end_execution import advance_idle
from onward.rules.executions.end_step import close_given_up, end_step
from onward.rules.executions.receipts import (
    ended_at,
    is_unclear,
    note_artifacts,
    take_failure,
    with_result_for,
)
from onward.rules.executions.state import ExecutionState
from onward.rules.records import ExecutionRecord, StepRecord
from onward.rules.transitions import Status, StepStatus


def _is_in_doubt(step: StepRecord, number: AttemptNumber) -> bool:
    """Tells whether nobody has resolved, verified or retried the step since that attempt."""
    is_open = step.status in (StepStatus.INTERRUPTED, StepStatus.CANCELLED)
    return is_open and _is_about(step, number)


def _is_about(step: StepRecord, number: AttemptNumber) -> bool:
    """After a reset the step may have other inputs, for which an earlier attempt cannot speak."""
    is_reset = step.doubt.resets != step.resets if step.doubt else step.idempotency_key is None
    return step.last_attempt == number and not is_reset


def waits_to_take(record: ExecutionRecord, step: StepRecord, number: AttemptNumber) -> bool:
    """Tells whether the receipt has to wait for a `verify`, or for a loop that has gone on."""
    if step.is_asking:
        return _is_about(step, number)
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
    # Giving the attempt up has hidden whether an earlier one was unclear, so it may have been.
    step.error, step.is_unclear = receipt.error, is_unclear(receipt) or step.attempts > 1
    note_artifacts(step, receipt)
    if receipt.outcome == Outcome.COMPLETED:
        end_step(state, node, StepStatus.COMPLETED, ended_at(step, receipt, now))
        step.output, step.doubt = receipt.output, None
    elif receipt.outcome == Outcome.FAILED and step.status == StepStatus.INTERRUPTED:
        _fail_as_if_on_time(state, node, receipt, now)
    elif receipt.never_started and step.status == StepStatus.INTERRUPTED:
        _clear_doubt(state, node, now)
    close_given_up(state, node, now)
    state.add_to_message(message)
    if record.status == Status.INTERRUPTED:
        advance_idle(state, now)


def _fail_as_if_on_time(state: ExecutionState, node: Node, receipt: Receipt, now: float) -> None:
    """Puts the step back as it was while it ran, so that `retry` and `continueOnFailure` apply."""
    step = state.edit(node)
    step.doubt = step.finished_at = None
    state.move_step(node, StepStatus.PENDING)
    state.move_step(node, StepStatus.RUNNING)
    take_failure(state, node, receipt, ended_at(step, receipt, now), now)


def _clear_doubt(state: ExecutionState, node: Node, now: float) -> None:
    """Makes a step that never started due again or, if its turn has gone, a harmless failure."""
    step = state.edit(node)
    step.doubt = step.idempotency_key = None  # as before any attempt, so its verify is not owed
    if state.is_abandoned(node):
        end_step(state, node, StepStatus.FAILED, now)
    else:
        step.finished_at = None
        state.move_step(node, StepStatus.PENDING)
