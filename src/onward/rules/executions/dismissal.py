"""Dismissing an execution that stopped short: a person says that it needs nobody."""

from onward.errors import Conflict
from onward.rules.executions.state import ExecutionState
from onward.rules.records import ExecutionRecord
from onward.rules.transitions import Status


def dismiss(state: ExecutionState, actor: str, now: float, comment: str | None) -> None:
    """Dismisses it until it or one of its steps next moves. Its status stays as it is."""
    record = state.record
    if why := why_not_dismissed(record):
        raise Conflict(why)
    if record.dismissed_at is None:
        record.dismissed_at, state.changes.has_moved = now, True
        message = f"Dismissed by {actor}" + (f": {comment}" if comment else ".")
        state.audit(now, "execution.dismissed", "requested", message, actor=actor)


def why_not_dismissed(record: ExecutionRecord) -> str | None:
    if record.is_undecided:
        return f"execution {record.id} may yet resume by itself, so it cannot be dismissed"
    if record.status not in (Status.FAILED, Status.INTERRUPTED, Status.CANCELLED):
        only = "only one that has stopped short can be dismissed"
        return f"execution {record.id} is {record.status}; {only}"
    return None
