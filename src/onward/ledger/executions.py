"""Executions and their attempts."""

from collections.abc import Iterable, Sequence
from typing import Any

from onward.core.attempts import Attempt, AttemptNumber, Launch, Receipt
from onward.ledger.backends.base import Database
from onward.ledger.search import Filters, find
from onward.ledger.sql import Columns, Page, Paging, distinct_values
from onward.ledger.stored_forms import (
    ATTEMPT,
    EXECUTION,
    attempt_from,
    attempt_row,
    execution_from,
    execution_row,
)
from onward.rules.records import AttemptRecord, ExecutionRecord, TriggerInfo

_FIXED = ("id", "uid", "workflow", "file", "key", "created_at", "pool", *TriggerInfo._fields)
_CHANGING = Columns(name for name in EXECUTION.names if name not in _FIXED)
_GUARD = ("id", "claim", "revision")
_ENDING = ("finished_at", "outcome", "error", "is_unconfirmed")
UNDECIDED = "status = 'INTERRUPTED' AND reason IS NULL"


class Executions:
    """Reads and writes the rows of executions. Only `Ledger.save` calls the methods that write."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, records: Iterable[ExecutionRecord]) -> None:
        self._database.insert("executions", EXECUTION.names, list(map(execution_row, records)))

    def advance_if_still_mine(self, changed: Iterable[tuple[ExecutionRecord, int, bool]]) -> bool:
        """Writes each next revision, but only where nobody has claimed or changed the execution.

        With each record comes its claim as it was read, and whether more than its steps changed.
        """
        moved, others = list[Sequence[Any]](), list[Sequence[Any]]()
        for record, claim, has_moved in changed:
            values = execution_row(record, _CHANGING) if has_moved else [record.revision]
            guard = record.id, claim, record.revision - 1
            (moved if has_moved else others).append((*values, *guard))
        found = self._database.update("executions", _CHANGING.names, _GUARD, moved)
        found += self._database.update("executions", ("revision",), _GUARD, others)
        return found == len(moved) + len(others)

    def open(self, launches: Iterable[tuple[Launch, float]]) -> None:
        rows = [(*attempt_row(launch.record), at, launch.pool) for launch, at in launches]
        self._database.insert("attempts", (*ATTEMPT.names, "started_at", "pool"), rows)

    def close(self, attempts: Iterable[tuple[str, str, AttemptNumber, Receipt]]) -> None:
        rows = [
            (receipt.at, receipt.outcome, receipt.error, receipt.is_unconfirmed, id, path, n.stored)
            for id, path, n, receipt in attempts
        ]
        self._database.update("attempts", _ENDING, ATTEMPT.names[:3], rows, "t.outcome IS NULL")

    def get(self, id: str) -> ExecutionRecord | None:
        return next(iter(self._records("id = ?", [id])), None)

    def with_key(self, workflow: str, key: str) -> ExecutionRecord | None:
        return next(iter(self._records('workflow = ? AND "key" = ?', [workflow, key])), None)

    def with_delivery(self, workflow: str, delivery: str) -> ExecutionRecord | None:
        return next(
            iter(self._records("workflow = ? AND delivery = ?", [workflow, delivery])), None
        )

    def pulse(self) -> tuple[int, int]:
        """Returns how many attempts run, and a number that changes as owned executions do."""
        return tuple(
            self._database.rows(
                "SELECT (SELECT count(*) FROM attempts WHERE outcome IS NULL),"
                " (SELECT coalesce(sum(revision), 0) FROM executions WHERE owner IS NOT NULL)"
            )[0]
        )

    def ids_starting(self, prefix: str, limit: int) -> list[str]:
        sql = "SELECT id FROM executions WHERE id >= ? ORDER BY id LIMIT ?"
        return [id for id in self._column(sql, prefix, limit) if id.startswith(prefix)]

    def newest(
        self, limit: int | None, *, status: str | None = None, workflow: str | None = None
    ) -> Page[ExecutionRecord]:
        """Lists executions without their payloads."""
        return find(self._database, Filters(status, workflow), Paging(limit, newest_first=True))

    def attempts(self, id: str) -> list[AttemptRecord]:
        """Returns the attempts of an execution, oldest first."""
        sql = f"SELECT {Columns(AttemptRecord._fields).list} FROM attempts WHERE execution = ?"
        rows = self._database.rows(f"{sql} ORDER BY started_at, step, number", [id])
        return [AttemptRecord(step, AttemptNumber.from_stored(n), *rest) for step, n, *rest in rows]

    def keepers_of(self, id: str) -> dict[tuple[str, AttemptNumber], str]:
        """Returns the keeper of each attempt of an execution."""
        sql = "SELECT step, number, keeper FROM attempts WHERE execution = ?"
        rows = self._database.rows(sql, [id])
        return {(step, AttemptNumber.from_stored(n)): keeper for step, n, keeper in rows}

    def open_attempts(self, id: str) -> list[Attempt]:
        sql = f"SELECT {ATTEMPT.list} FROM attempts WHERE execution = ? AND outcome IS NULL"
        return [attempt_from(row) for row in self._database.rows(sql, [id])]

    def keepers_in_use(self) -> set[str]:
        sql = "SELECT keeper FROM attempts WHERE"
        return set(self._column(f"{sql} outcome IS NULL UNION {sql} is_unconfirmed"))

    def owners(self) -> list[str]:
        return distinct_values(self._database, "executions", "owner")

    def total_owned_by(self, owner: str) -> tuple[int, int]:
        """Returns how many executions it owns, and the sum of their revisions."""
        sql = "SELECT count(*), coalesce(sum(revision), 0) FROM executions WHERE owner = ?"
        return tuple(self._database.rows(sql, [owner])[0])

    def revisions_owned_by(self, owner: str) -> dict[str, int]:
        sql = "SELECT id, revision FROM executions WHERE owner = ?"
        return dict(self._database.rows(sql, [owner]))

    def unowned_with_open_attempts(self) -> list[str]:
        return self._column(
            "SELECT DISTINCT execution FROM attempts WHERE outcome IS NULL"
            " AND (SELECT owner FROM executions WHERE id = execution) IS NULL"
        )

    def overdue(self, now: float) -> list[str]:
        return self._column("SELECT id FROM executions WHERE due_at <= ?", now)

    def not_completed(self) -> list[str]:
        return self._column("SELECT id FROM executions WHERE status <> 'COMPLETED' ORDER BY number")

    def undecided(self) -> list[str]:
        return self._column(f"SELECT id FROM executions WHERE {UNDECIDED} ORDER BY number")

    def waiting_syncs(self, *, undecided: bool) -> list[ExecutionRecord]:
        """Returns the syncs that wait for a decision, or else those in the queue."""
        waiting = UNDECIDED if undecided else "status = 'QUEUED'"
        return self._records(f"{waiting} AND asset IS NOT NULL ORDER BY number", [])

    def _records(self, where: str, values: Sequence[Any]) -> list[ExecutionRecord]:
        rows = self._database.rows(f"SELECT {EXECUTION.list} FROM executions WHERE {where}", values)
        return [execution_from(row) for row in rows]

    def _column(self, sql: str, *values: Any) -> list[str]:
        return [value for (value,) in self._database.rows(sql, values)]
