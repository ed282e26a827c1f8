"""Cancelling an execution."""

from onward.definitions.workflows.paths import FINALLY
from onward.errors import Conflict
from onward.rules.executions.end_execution import end_phase
from onward.rules.executions.state import ExecutionState
from onward.rules.records import Ending
from onward.rules.transitions import FINISHED, Status


def cancel(state: ExecutionState, actor: str, now: float) -> None:
    """Cancels an execution. Its running steps stay RUNNING until their processes are gone."""
    record = state.record
    if record.status == Status.CANCELLED:
        return
    if record.is_cancelled and record.status == Status.QUEUED and not _has_begun_finally(state):
        return  # asking twice is no wish to go without them
    if record.status in FINISHED:
        raise Conflict(f"execution {record.id} is already {record.status}; nothing to cancel")
    end_phase(state, Ending(Status.CANCELLED, "requested", f"Cancelled by {actor}.", actor), now)


def _has_begun_finally(state: ExecutionState) -> bool:
    return any(state.step(n).started_at is not None for n in state.plan.top if n.phase == FINALLY)
