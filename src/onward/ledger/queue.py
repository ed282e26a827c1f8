"""Which of the queued executions may start: all that no limit, turn or pause holds back."""

from onward.ledger.backends.base import Database
from onward.ledger.executions import UNDECIDED
from onward.ledger.pauses import PAUSED_AT

_WITH_PROCESSES = "id IN (SELECT execution FROM attempts WHERE outcome IS NULL)"
_UNDER_WAY = ("status IN ('RUNNING', 'AWAITING_APPROVAL')", UNDECIDED, _WITH_PROCESSES)


def _those(*conditions: str) -> str:
    """Lists them part by part, so that each has an index."""
    select = "SELECT id, workflow, backfill_limit FROM executions WHERE "
    return f"({' UNION '.join(select + condition for condition in conditions)}) AS those"


_BUSY = _those(*_UNDER_WAY, "status = 'QUEUED' AND started_at IS NOT NULL")
_HAS_ITS_TURN = (
    "(NOT takes_turns OR started_at IS NOT NULL"
    f" OR (workflow NOT IN (SELECT workflow FROM {_BUSY} WHERE backfill_limit IS NULL)"
    " AND number IN (SELECT min(number) FROM executions"
    " WHERE status = 'QUEUED' AND backfill_limit IS NULL GROUP BY workflow)))"
)
# A workflow with three live executions is full for the limits 1, 2 and 3.
_FULL = "SELECT workflow, row_number() OVER (PARTITION BY workflow) FROM " + _those(
    *_UNDER_WAY, "is_admitted"
)
_HAS_ROOM = (
    f"(((concurrency IS NULL OR (workflow, concurrency) NOT IN ({_FULL}))"
    " AND (backfill_limit IS NULL"
    f" OR (workflow, backfill_limit) NOT IN ({_FULL} WHERE backfill_limit IS NOT NULL)))"
    f" OR is_admitted OR {_WITH_PROCESSES})"
)
_IS_NOT_PAUSED = (
    """("trigger" IN ('manual', 'api', 'backfill') OR started_at IS NOT NULL"""
    f" OR workflow NOT IN (SELECT workflow FROM pauses WHERE {PAUSED_AT}))"
)
_MAY_START = (
    f"status = 'QUEUED' AND {_IS_NOT_PAUSED} AND {_HAS_ROOM}"
    f" AND (ending IS NULL OR NOT {_WITH_PROCESSES})"
)


class Queue:
    def __init__(self, database: Database) -> None:
        self._database = database

    def next(self, limit: int, now: float, *, only_begun: bool = False) -> list[str]:
        """Returns the oldest that may start. Those of backfills come after all others."""
        may = "started_at IS NOT NULL" if only_begun else _HAS_ITS_TURN
        select = f"SELECT id, backfill_limit FROM executions WHERE {_MAY_START} AND {may}"
        rows = self._oldest(select, limit, now)
        if any(of_backfill for _, of_backfill in rows):
            rows[:0] = self._oldest(f"{select} AND backfill_limit IS NULL", limit, now)
        return [*dict(rows)][:limit]

    def may_start(self, id: str, now: float) -> bool:
        """Tells it of one that somebody asks for by name, and that so need not wait for a turn."""
        sql = f"SELECT 1 FROM executions WHERE id = ? AND {_MAY_START}"
        return bool(self._database.rows(sql, [id, now]))

    def holds_on(self, id: str, now: float) -> tuple[bool, bool]:
        """Tells whether a pause holds an execution back, and whether a limit does."""
        sql = f"SELECT {_IS_NOT_PAUSED}, {_HAS_ROOM} FROM executions WHERE id = ?"
        ((is_not_paused, has_room),) = self._database.rows(sql, [now, id])
        return not is_not_paused, not has_room

    def first_live(self, workflow: str) -> str | None:
        """Finds an execution that a new tick of that workflow would overlap. No backfill does."""
        select = "SELECT id, workflow FROM executions WHERE backfill_limit IS NULL AND"
        running, *rare = _UNDER_WAY
        # Those are filtered here, or the database would read through the workflow's history.
        for sql, values in (
            (f"{select} workflow = ? AND {running} LIMIT 1", [workflow]),
            (" UNION ALL ".join(f"{select} {condition}" for condition in rare), []),
            (f"{select} workflow = ? AND status = 'QUEUED' LIMIT 1", [workflow]),
        ):
            if found := [id for id, its in self._database.rows(sql, values) if its == workflow]:
                return str(found[0])
        return None

    def set_backfill_limit(self, ids: list[str], limit: int) -> None:
        rows = [(limit, id) for id in ids]
        is_waiting = "t.status = 'QUEUED' AND t.backfill_limit IS NOT NULL"
        self._database.update("executions", ("backfill_limit",), ("id",), rows, is_waiting)

    def _oldest(self, select: str, limit: int, now: float) -> list[tuple[str, int | None]]:
        sql = self._database.claiming(f"{select} ORDER BY number LIMIT ?")
        return self._database.rows(sql, [now, limit])
