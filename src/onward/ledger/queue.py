"""Which of the queued executions may start: all that no limit, turn or pause holds back."""

from onward.ledger.backends.base import Database
from onward.ledger.executions import UNDECIDED
from onward.ledger.pauses import PAUSED_AT
from onward.ledger.sql import LIMIT
from onward.rules.records import ExecutionRecord

# Those that wait for the same limits share a line. It is worded as its index is.
_LINE = (
    "CASE WHEN started_at IS NOT NULL OR is_admitted"
    " OR coalesce(concurrency, backfill_limit) IS NULL"
    " THEN '' ELSE workflow || ' ' || CAST(coalesce(concurrency, 0) AS VARCHAR)"
    " || ' ' || CAST(coalesce(backfill_limit, 0) AS VARCHAR) END"
)
_RANK = "backfill_limit IS NOT NULL, number"
_WITH_PROCESSES = "id IN (SELECT execution FROM attempts WHERE outcome IS NULL)"
_UNDER_WAY = ("status IN ('RUNNING', 'AWAITING_APPROVAL')", UNDECIDED, _WITH_PROCESSES)


def _those(*conditions: str) -> str:
    """Lists them part by part, so that each has an index."""
    select = "SELECT id, workflow, backfill_limit FROM executions WHERE "
    parts = " UNION ALL ".join(select + condition for condition in conditions)
    return f"(SELECT DISTINCT * FROM ({parts}) AS parts) AS those"


_BUSY = _those(*_UNDER_WAY, f"status = 'QUEUED' AND {_LINE} = '' AND started_at IS NOT NULL")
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

_LINE_AFTER = (
    f"(SELECT {_LINE} FROM executions WHERE status = 'QUEUED' AND {_LINE} > {{}}"
    f" ORDER BY {_LINE} LIMIT 1)"
).format
_FIRST_LINE = _LINE_AFTER("''")
_WHAT_WAITS = (
    f"SELECT EXISTS (SELECT 1 FROM executions WHERE status = 'QUEUED'), {_FIRST_LINE} IS NOT NULL"
)
_LINES_WITH_ROOM = (
    f"WITH RECURSIVE lines (line) AS (SELECT {_FIRST_LINE}"
    f" UNION ALL SELECT {_LINE_AFTER('line')} FROM lines WHERE line IS NOT NULL)"
    f" SELECT {_RANK}, line FROM lines CROSS JOIN executions WHERE line > '' AND number = ("
    f"SELECT number FROM executions WHERE status = 'QUEUED' AND {_LINE} = line"
    f" ORDER BY number LIMIT 1) AND {_HAS_ROOM}"
)


class Queue:
    def __init__(self, database: Database) -> None:
        self._database = database

    def next(self, limit: int, now: float, *, only_begun: bool = False) -> list[str]:
        """Returns the oldest that may start. Those of backfills come after all others."""
        if only_begun:
            return [id for *_, id in self._oldest("", "started_at IS NOT NULL", limit, now)]
        ((has_any, has_lines),) = self._database.rows(_WHAT_WAITS)  # far cheaper than the rest
        if not has_any:
            return []
        found = self._oldest("", _HAS_ITS_TURN, limit, now)
        lines = self._database.rows(_LINES_WITH_ROOM) if has_lines else []
        for *first, line in sorted(lines):
            if len(found) == limit and found[-1][:2] < tuple(first):
                break
            found = sorted(found + self._oldest(line, _HAS_ITS_TURN, limit, now))[:limit]
        return [id for *_, id in found]

    def may_start(self, id: str, now: float) -> bool:
        """Tells whether it may start when asked for by name, which need not wait for its turn."""
        sql = f"SELECT 1 FROM executions WHERE id = ? AND {_MAY_START}"
        return bool(self._database.rows(sql, [id, now]))

    def why_waiting(self, id: str, now: float) -> tuple[bool, bool]:
        """Tells whether a pause holds an execution back, and whether a limit does."""
        sql = f"SELECT {_IS_NOT_PAUSED}, {_HAS_ROOM} FROM executions WHERE id = ?"
        ((is_not_paused, has_room),) = self._database.rows(sql, [now, id])
        return not is_not_paused, not has_room

    def in_the_way(self, waiting: ExecutionRecord, *, undecided: bool) -> list[str]:
        """Returns those that count toward its limits, and that no engine drives."""
        idle = UNDECIDED if undecided else f"status = 'QUEUED' AND {_LINE} = '' AND is_admitted"
        rows = self._database.rows(
            f"SELECT id, workflow, backfill_limit FROM executions WHERE {idle} ORDER BY number"
        )
        return [
            id
            for id, workflow, of_backfill in rows
            if workflow == waiting.workflow
            and (waiting.concurrency or (waiting.backfill_limit and of_backfill))
        ]

    def reserve(self, id: str) -> bool:
        """Locks its row, or returns False if another has it. Call it before `keep_order`."""
        sql = self._database.claiming("SELECT 1 FROM executions WHERE id = ?")
        return bool(self._database.rows(sql, [id]))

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

    def waiting_since(self) -> dict[str, float]:
        """Returns, by workflow, when the execution that has been queued longest came in."""
        # One that is back in the queue came with its last event: a retry, say, or an approval.
        last_event = (
            "SELECT at FROM audit WHERE execution = id AND type <> 'event.sent'"
            " ORDER BY number DESC LIMIT 1"
        )
        since = f"coalesce(CASE WHEN revision > 1 THEN ({last_event}) END, created_at)"
        # With `|| ''`, the database does not go through the history to have them grouped.
        sql = f"SELECT workflow || '', min({since}) FROM executions WHERE status = 'QUEUED'"
        return dict(self._database.rows(f"{sql} GROUP BY 1"))

    def set_backfill_limit(self, ids: list[str], limit: int) -> None:
        rows = [(limit, id) for id in ids]
        is_waiting = "t.status = 'QUEUED' AND t.backfill_limit IS NOT NULL"
        self._database.update("executions", ("backfill_limit",), ("id",), rows, is_waiting)

    def _oldest(self, line: str, may: str, limit: int, now: float) -> list[tuple[bool, int, str]]:
        select = f"SELECT {_RANK}, id FROM executions WHERE {_LINE} = ? AND {_MAY_START} AND {may}"
        sql = self._database.claiming(f"{select} ORDER BY number {LIMIT}")
        return sorted(self._database.rows(sql, [line, now, limit]))
