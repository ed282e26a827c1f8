"""What a receipt does to its step: it completes, fails, runs again or is left in doubt."""

import json

from onward.core.attempts import Kill, Outcome, Receipt
from onward.definitions.durations import format_duration
from onward.definitions.steps.control import Parking
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import MAIN
from onward.rules.executions.end_execution import finish, note_in_flight
from onward.rules.executions.end_step import close_given_up, end_step, fail_step
from onward.rules.executions.parking import park
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.telling import is_guarded
from onward.rules.executions.verify import take_answer
from onward.rules.records import LEFT_OUT, Doubt, Ending, StepRecord
from onward.rules.transitions import Status, StepStatus

_LONGEST_DELAY_SECONDS = 30
_NO_ANSWER = frozenset(["NoReply", 128 + 9, 128 + 15])  # a shell adds 128 to a signal
_KILLS: dict[str, str] = {
    Kill.TIMEOUT: "it had timed out",
    Kill.STOP: "it was asked to stop",
    Kill.LEASE: "its host's lease had run out",
    Kill.LEFT_BEHIND: "they had outlived their attempt",
    Kill.KEEPER_LOST: "their keeper was lost",
}


def take_receipt(state: ExecutionState, node: Node, receipt: Receipt, now: float) -> None:
    step = state.edit(node)
    at = ended_at(step, receipt, now)
    state.changes.ended.append((node.path, step.number, receipt._replace(at=at)))
    _tell_of_mishaps(state, node, receipt, now)
    if not step.is_asking:
        receipt = with_result_for(node, _timed_out_if_late(state, node, receipt, at))
        note_artifacts(step, receipt)
        if step.is_unclear and node.is_unsafe and node.is_in_flow and not step.failures:
            step.is_unclear = False  # a person has allowed this attempt
        step.is_unclear |= is_unclear(receipt)
    if step.is_asking:
        take_answer(state, node, receipt, now)
    elif receipt.outcome == Outcome.COMPLETED:
        end_step(state, node, StepStatus.COMPLETED, at).output = receipt.output
    elif receipt.outcome == Outcome.FAILED:
        take_failure(state, node, receipt, at, now)
    elif state.record.status == Status.CANCELLED or node.phase != state.record.phase:
        end_step(state, node, StepStatus.CANCELLED, at).error = receipt.error
    elif receipt.is_left_out or (receipt.never_started and state.is_part):
        end_step(state, node, StepStatus.CANCELLED, at).error = receipt.error
        finish(state, Ending(Status.CANCELLED, LEFT_OUT, f"It {receipt.error}."), now)
    elif receipt.never_started and not state.is_abandoned(node):
        _start_later(state, node, receipt, now)
    else:
        note_in_flight(state)
        state.record.stopped_in_order, state.changes.has_moved = False, True
        end_step(state, node, StepStatus.INTERRUPTED, at).error = receipt.error
    if node.parent:
        close_given_up(state, node, now)


def ended_at(step: StepRecord, receipt: Receipt, now: float) -> float:
    """Believes another machine's clock only as far as it can be right. Undos go by these times."""
    at = receipt.at or now
    return at if (step.started_at or 0) <= at <= now else now


def take_failure(
    state: ExecutionState, node: Node, receipt: Receipt, at: float, now: float
) -> None:
    """Counts a running step's failure, and then fails the step or parks it for another attempt."""
    step = state.edit(node)
    # With no failure counted, `may_be_told` would take it that a person has cleared the doubt.
    least = int(step.is_unclear and is_guarded(state, node, at))
    step.failures = least if receipt.made_progress else step.failures + 1
    if receipt.could_not_start:
        step.idempotency_key = None  # as before any attempt, so its verify is not owed
    if not _try_again(state, node, receipt, at, now):
        _fail(state, node, receipt, at)


def _fail(state: ExecutionState, node: Node, receipt: Receipt, at: float) -> None:
    """A flow may make a failed call again, so the step's `verify` is asked before that is told."""
    step = state.step(node)
    owes_question = node.verify and not (receipt.is_harmless or step.is_unclear)
    if owes_question and is_guarded(state, node, at):
        key, step.error = step.idempotency_key or "", receipt.error
        step.doubt = Doubt(StepStatus.FAILED, at, key, step.resets, is_last=True)
        if not state.index.is_set_aside(node):
            park(state, node, Parking.BEFORE_START, at)
            return
    fail_step(state, node, at, receipt.error)


def with_result_for(node: Node, receipt: Receipt) -> Receipt:
    """A flow needs the result of each call, so one that could not be kept is no success."""
    if node.is_call and receipt.outcome == Outcome.COMPLETED and receipt.output is None:
        error = "it ran to its end, but its result is over the limit of 1 MiB"
        return receipt._replace(outcome=Outcome.FAILED, error=error, is_cut_short=True)
    return receipt


def is_unclear(receipt: Receipt) -> bool:
    """Tells whether an attempt that did not complete may have had its effect all the same."""
    if receipt.outcome == Outcome.FAILED and not receipt.is_cut_short:
        return not (receipt.is_harmless or _NO_ANSWER.isdisjoint(receipt.causes))
    return receipt.outcome != Outcome.COMPLETED and not receipt.is_harmless


def _timed_out_if_late(state: ExecutionState, node: Node, receipt: Receipt, at: float) -> Receipt:
    """Takes a stop for a timeout, if the engine asked for it as the workflow's time was over."""
    is_late = node.phase == MAIN and state.is_overdue(at)
    if receipt.outcome != Outcome.STOPPED or not is_late or state.record.is_cancelled:
        return receipt
    return receipt._replace(outcome=Outcome.FAILED, error="timed out", is_cut_short=True)


def _tell_of_mishaps(state: ExecutionState, node: Node, receipt: Receipt, now: float) -> None:
    if receipt.killed:
        why = _KILLS.get(receipt.killed, receipt.killed)
        message = f"Signalled the processes of step '{node.path}', as {why}."
        state.audit(now, "step.killed", receipt.killed, message, step=node)
    if lost := receipt.lost_log_bytes:
        message = f"{lost:,} bytes that step '{node.path}' printed could not be written to its log."
        state.audit(now, "step.log_gap", "not_written", message, step=node)


def note_artifacts(step: StepRecord, receipt: Receipt) -> None:
    if receipt.artifacts:
        step.artifacts = json.dumps(receipt.artifacts)
        step.sizes = json.dumps(receipt.sizes) if receipt.sizes else None
    if receipt.is_stored:
        step.stored_by = step.last_attempt


def _start_later(state: ExecutionState, node: Node, receipt: Receipt, now: float) -> None:
    """Puts off a step whose process never started. Nothing is in doubt, and no retry is used."""
    step = state.edit(node)
    step.error = receipt.error
    park(state, node, Parking.BEFORE_START, now + min(step.attempts, _LONGEST_DELAY_SECONDS))
    message = f"Step '{node.path}' {receipt.error}; it starts later."
    state.audit(now, "step.retry", "not_started", message, step=node)


def _try_again(state: ExecutionState, node: Node, receipt: Receipt, at: float, now: float) -> bool:
    """Parks a failed step for its next attempt, if that is safe. Returns whether it did."""
    policy, step = node.retry, state.step(node)
    failures = max(step.failures, 1)  # so that `maxAttempts: 1` means one, even after progress
    if not policy or failures >= policy.max_attempts:
        return False
    if state.is_abandoned(node):
        return False
    is_harmless = receipt.is_harmless or bool(set(policy.on) & set(receipt.causes))
    if not (is_harmless or (not policy.on if node.idempotent else node.verify)):
        return False
    delay = policy.delay_after(failures, receipt.retry_after_seconds or 0)
    deadlines = (state.step(node.parent).due_at if node.parent else None, state.deadline)
    if any(deadline is not None and at + delay >= deadline for deadline in deadlines):
        return False
    step.error = receipt.error
    reason = "harmless" if is_harmless else "verify" if node.verify else "idempotent"
    if reason == "verify":
        step.doubt = Doubt(StepStatus.FAILED, at, step.idempotency_key or "", step.resets)
    park(state, node, Parking.BEFORE_START, at + delay)
    message = f"Step '{node.path}' failed ({receipt.error}); again in {format_duration(delay)}."
    state.audit(now, "step.retry", reason, message, step=node)
    return True
