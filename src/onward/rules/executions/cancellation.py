"""Cancelling an execution."""

from onward.definitions.workflows.paths import MAIN, UNDO
from onward.errors import Conflict
from onward.rules.executions.end_execution import end_phase
from onward.rules.executions.state import ExecutionState
from onward.rules.records import Ending, ExecutionRecord
from onward.rules.transitions import FINISHED, Status


def cancel(state: ExecutionState, actor: str, now: float) -> None:
    """Cancels an execution. Its running steps stay RUNNING until their processes are gone."""
    record = state.record
    if record.status == Status.CANCELLED:
        return
    if record.is_cancelled and record.status == Status.QUEUED and not _has_begun_phase(state):
        return  # asking twice is no wish to go without its undos or its `finally` steps
    if record.status in FINISHED:
        raise Conflict(f"execution {record.id} is already {record.status}; nothing to cancel")
    ending = Ending(Status.CANCELLED, "requested", f"Cancelled by {actor}.", actor)
    if record.phase == UNDO and not stops_clean_up(record):
        record.pending_retry = None
        state.enter(UNDO, ending)
        message = f"{ending.message} Its undos go on."
        state.audit(now, "execution.ending", "cancelled", message, actor=actor)
    else:
        end_phase(state, ending, now)


def stops_clean_up(record: ExecutionRecord) -> bool:
    """Tells whether a cancel now would cut short its undos or its handlers."""
    undos_go_on = not record.is_cancelled and record.status != Status.INTERRUPTED
    is_spared = record.phase == MAIN or (record.phase == UNDO and undos_go_on)
    return not (is_spared or record.status in FINISHED)


def _has_begun_phase(state: ExecutionState) -> bool:
    steps = (state.step(node) for node in state.plan.top if node.phase == state.record.phase)
    return any(step.started_at is not None for step in steps)
