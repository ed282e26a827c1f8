"""An execution's audit events and attempts as one list, of which only a part is ever read."""

from collections.abc import Collection
from typing import Any, NamedTuple

from onward.ledger.backends.base import Database
from onward.ledger.sql import placeholders

_EVENTS = (
    "SELECT at, 0 AS kind, '' AS place, number, type, actor, step, message, NULL, NULL + 0.0"
    " FROM audit WHERE execution = ?"
)
_ATTEMPTS = (
    "SELECT started_at, 1, step, number, NULL, '', step, error, outcome, finished_at"
    " FROM attempts WHERE execution = ?"
)


class Entry(NamedTuple):
    """An event, or else an attempt. Its first four fields give its place in the order."""

    at: float
    kind: int
    place: str
    number: int
    type: str | None  # None for an attempt
    actor: str
    step: str | None
    message: str | None
    outcome: str | None
    finished_at: float | None


class Timeline:
    def __init__(self, database: Database, execution: str) -> None:
        self._database = database
        self._execution = execution

    def entries(self, skip: int, limit: int) -> list[Entry]:
        sql = f"{_EVENTS} UNION ALL {_ATTEMPTS} ORDER BY 1, 2, 3, 4 LIMIT ? OFFSET ?"
        return self._entries(sql, self._execution, limit, skip)

    def latest(self, listed: Collection[str], limit: int) -> list[Entry]:
        """Leaves out the routine entries of steps that are not listed, as a loop has so many."""
        is_listed = f"step IN ({placeholders(listed)})"
        is_telling = (
            "(type <> 'step.tolerated' OR step NOT LIKE '%[%')"
            f" AND (type <> 'step.retry' OR {is_listed})"
        )
        newest = "ORDER BY started_at DESC LIMIT ?"
        found = {
            *self._entries(
                f"{_EVENTS} AND {is_telling} ORDER BY number DESC LIMIT ?", *listed, limit
            ),
            *self._entries(f"{_ATTEMPTS} AND {is_listed} {newest}", *listed, limit),
            *self._entries(f"{_ATTEMPTS} AND outcome = 'in_doubt' {newest}", limit),
        }
        return sorted(found, key=lambda entry: entry[:4])[-limit:]

    def length(self) -> int:
        counts = (
            f"(SELECT count(*) FROM {table} WHERE execution = ?)" for table in ("audit", "attempts")
        )
        return int(self._database.rows(f"SELECT {' + '.join(counts)}", [self._execution] * 2)[0][0])

    def _entries(self, sql: str, *values: Any) -> list[Entry]:
        return list(map(Entry._make, self._database.rows(sql, [self._execution, *values])))
