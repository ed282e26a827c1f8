"""When things ran, for pictures. No read grows with the history, or with the length of a loop."""

from collections.abc import Collection
from typing import NamedTuple

from onward.core.attempts import AttemptNumber
from onward.ledger.backends.base import Database
from onward.ledger.sql import placeholders
from onward.rules.records import AttemptRecord

# This is worded as its index is, or the database would not use that.
_OF_STOPS = (
    "type IN ("
    "'execution.interrupted', 'execution.completed', 'execution.failed', 'execution.cancelled',"
    " 'execution.auto_resume', 'execution.retried', 'execution.settled', 'step.resolved')"
)


class Run(NamedTuple):
    """An execution, with no more than its mark in a picture needs."""

    id: str
    status: str
    created_at: float
    started_at: float | None
    finished_at: float | None


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def runs(self, workflow: str, limit: int) -> list[Run]:
        """Returns the newest, oldest first."""
        sql = f"SELECT {', '.join(Run._fields)} FROM executions WHERE workflow = ?"
        rows = self._database.rows(f"{sql} ORDER BY number DESC LIMIT ?", [workflow, limit])
        return list(map(Run._make, reversed(rows)))

    def stops(self, id: str, limit: int) -> list[tuple[float, str]]:
        """Returns the time and type of the last events by which it stopped or went on, in order."""
        sql = f"SELECT at, type FROM audit WHERE execution = ? AND {_OF_STOPS}"
        return self._database.rows(f"{sql} ORDER BY number DESC LIMIT ?", [id, limit])[::-1]

    def attempts(self, id: str, paths: Collection[str], limit: int) -> list[AttemptRecord]:
        """Returns the last attempts of these steps, oldest first and without their errors."""
        rows = self._database.rows(
            "SELECT step, number, started_at, finished_at, outcome, NULL FROM attempts"
            f" WHERE execution = ? AND step IN ({placeholders(paths)})"
            " ORDER BY started_at DESC LIMIT ?",
            [id, *paths, limit],
        )
        return [AttemptRecord(s, AttemptNumber.from_stored(n), *rest) for s, n, *rest in rows[::-1]]

    def lined_up(self, id: str, paths: Collection[str]) -> dict[str, float]:
        """Returns when each of these steps last began to wait for a pool, if it ever did."""
        sql = "SELECT path, waits_since FROM steps WHERE execution = ? AND waits_since IS NOT NULL"
        sql += f" AND path IN ({placeholders(paths)})"
        return dict(self._database.rows(sql, [id, *paths]))
