"""Executions, their steps and their attempts."""

from collections.abc import Iterable, Sequence
from typing import Any

from onward.core.attempts import Attempt, AttemptNumber, Receipt
from onward.ledger.backends.base import Database
from onward.ledger.sql import Columns, Page, Paging, read_page
from onward.ledger.stored_forms import (
    ATTEMPT,
    EXECUTION,
    STEP,
    attempt_from,
    attempt_row,
    execution_from,
    execution_row,
    step_from,
    step_row,
)
from onward.rules.records import AttemptRecord, ExecutionRecord, StepRecord
from onward.rules.triggers import TriggerInfo

_LISTED = ", ".join("NULL" if name == "payload" else f'"{name}"' for name in EXECUTION.names)
_FIXED = ("id", "uid", "workflow", "file", "key", "created_at", "revision", *TriggerInfo._fields)
_CHANGING = Columns(name for name in EXECUTION.names if name not in _FIXED)
_UNDECIDED = "status = 'INTERRUPTED' AND reason IS NULL"
_WITH_PROCESSES = "(SELECT execution FROM attempts WHERE outcome IS NULL)"
_BUSY = (
    "(SELECT id, workflow FROM executions WHERE status IN ('RUNNING', 'AWAITING_APPROVAL')"
    " UNION ALL SELECT id, workflow FROM executions"
    " WHERE status = 'QUEUED' AND started_at IS NOT NULL"
    f" UNION ALL SELECT id, workflow FROM executions WHERE {_UNDECIDED}"
    " UNION ALL SELECT id, workflow FROM executions"
    f" WHERE id IN {_WITH_PROCESSES}) AS busy"
)
"""Those that have begun, and that still have a process or may get one without a retry."""
_HAS_ITS_TURN = (
    f"(NOT takes_turns OR started_at IS NOT NULL OR (workflow NOT IN (SELECT workflow FROM {_BUSY})"
    " AND number IN (SELECT min(number) FROM executions"
    " WHERE status = 'QUEUED' GROUP BY workflow)))"
)


class Executions:
    """Reads and writes the rows of executions. Only `Ledger.save` calls the methods that write."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add_definition(self, hash: str, content: str) -> None:
        sql = "INSERT INTO definitions (hash, content) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self._database.run(sql, [hash, content])

    def definition(self, hash: str) -> str:
        return self._column("SELECT content FROM definitions WHERE hash = ?", hash)[0]

    def add(self, record: ExecutionRecord) -> None:
        sql = f"INSERT INTO executions ({EXECUTION.list}) VALUES ({EXECUTION.placeholders})"
        self._database.run(sql, execution_row(record))

    def advance_if_still_mine(self, id: str, claim: int, revision: int) -> bool:
        """Guards a write: it succeeds only if nobody has claimed or changed the execution."""
        sql = "UPDATE executions SET revision = ? WHERE id = ? AND claim = ? AND revision = ?"
        return self._database.run(sql, [revision + 1, id, claim, revision]) == 1

    def update(self, record: ExecutionRecord) -> None:
        sql = f"UPDATE executions SET {_CHANGING.assignments} WHERE id = ? AND revision = ?"
        self._database.run(sql, [*execution_row(record, _CHANGING), record.id, record.revision])

    def put_steps(self, record: ExecutionRecord, steps: Iterable[StepRecord]) -> None:
        rows = ((record.id, record.revision, *step_row(step)) for step in steps)
        self._database.run_each(_PUT_STEP, rows)

    def open_attempt(self, attempt: Attempt, at: float) -> None:
        sql = f"INSERT INTO attempts ({ATTEMPT.list}, started_at)"
        self._database.run(f"{sql} VALUES ({ATTEMPT.placeholders}, ?)", (*attempt_row(attempt), at))

    def close_attempt(self, id: str, path: str, number: AttemptNumber, receipt: Receipt) -> None:
        self._database.run(
            "UPDATE attempts SET finished_at = ?, outcome = ?, error = ?, is_unconfirmed = ?"
            " WHERE execution = ? AND step = ? AND number = ? AND outcome IS NULL",
            (
                receipt.at,
                receipt.outcome,
                receipt.error,
                receipt.is_unconfirmed,
                id,
                path,
                number.stored,
            ),
        )

    def get(self, id: str) -> ExecutionRecord | None:
        return next(iter(self._records("id = ?", [id])), None)

    def with_key(self, workflow: str, key: str) -> ExecutionRecord | None:
        return next(iter(self._records('workflow = ? AND "key" = ?', [workflow, key])), None)

    def with_delivery(self, workflow: str, delivery: str) -> ExecutionRecord | None:
        return next(
            iter(self._records("workflow = ? AND delivery = ?", [workflow, delivery])), None
        )

    def first_live(self, workflow: str) -> str | None:
        """Finds an execution that a new one of that workflow would overlap."""
        queued = "SELECT id, workflow FROM executions WHERE status = 'QUEUED'"
        # Filtered here, since the database would read through all of that workflow's history.
        rows = self._database.rows(f"SELECT id, workflow FROM {_BUSY} UNION ALL {queued}")
        return next((id for id, its_workflow in rows if its_workflow == workflow), None)

    def counts(self) -> dict[str, int]:
        return dict(self._database.rows("SELECT status, count(*) FROM executions GROUP BY status"))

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
        self,
        limit: int | None,
        cursor: int | None = None,
        *,
        status: str | None = None,
        workflow: str | None = None,
        trigger: str | None = None,
        unlike: str | None = None,
    ) -> Page[ExecutionRecord]:
        """Lists executions without payloads, leaving out workflows that begin with `unlike`."""
        filters = {
            "status = ?": status,
            "workflow = ?": workflow,
            '"trigger" = ?': trigger,
            "workflow NOT LIKE ?": unlike and f"{unlike}%",
        }
        paging = Paging(limit, cursor, newest_first=True)
        return read_page(self._database, "executions", _LISTED, filters, paging).map(execution_from)

    def steps(self, id: str, after_revision: int = -1) -> list[StepRecord]:
        sql = f"SELECT {STEP.list} FROM steps WHERE execution = ? AND revision > ?"
        return [step_from(row) for row in self._database.rows(sql, [id, after_revision])]

    def step(self, id: str, path: str) -> StepRecord | None:
        sql = f"SELECT {STEP.list} FROM steps WHERE execution = ? AND path = ?"
        return next(map(step_from, self._database.rows(sql, [id, path])), None)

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
        return self._column("SELECT DISTINCT owner FROM executions WHERE owner IS NOT NULL")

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

    def undecided(self) -> list[str]:
        return self._column(f"SELECT id FROM executions WHERE {_UNDECIDED} ORDER BY number")

    def queued(self, limit: int, *, only_begun: bool = False) -> list[str]:
        may = "started_at IS NOT NULL" if only_begun else _HAS_ITS_TURN
        may += f" AND (ending IS NULL OR id NOT IN {_WITH_PROCESSES})"
        sql = f"SELECT id FROM executions WHERE status = 'QUEUED' AND {may} ORDER BY number LIMIT ?"
        return self._column(self._database.claiming(sql), limit)

    def waiting_syncs(self, *, undecided: bool) -> list[ExecutionRecord]:
        """Returns the syncs that wait for a decision, or else those in the queue."""
        waiting = _UNDECIDED if undecided else "status = 'QUEUED'"
        return self._records(f"{waiting} AND asset IS NOT NULL ORDER BY number", [])

    def _records(self, where: str, values: Sequence[Any]) -> list[ExecutionRecord]:
        rows = self._database.rows(f"SELECT {EXECUTION.list} FROM executions WHERE {where}", values)
        return [execution_from(row) for row in rows]

    def _column(self, sql: str, *values: Any) -> list[str]:
        return [value for (value,) in self._database.rows(sql, values)]


_PUT_STEP = (
    f"INSERT INTO steps (execution, revision, {STEP.list}) VALUES (?, ?, {STEP.placeholders})"
    " ON CONFLICT (execution, path) DO UPDATE"
    f" SET {Columns(['revision', *STEP.names[1:]]).from_excluded}"
)
