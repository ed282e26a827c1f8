"""The rows of steps. No query here costs more than the rows that it gives, or counts."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from onward.core.chunks import chunks
from onward.definitions.workflows.paths import UNDOS
from onward.errors import LedgerUnavailable, Overtaken
from onward.ledger.backends.base import Database
from onward.ledger.definitions import Definitions
from onward.ledger.sql import Columns, placeholders
from onward.ledger.stored_forms import STEP, UNCHANGED, step_from, step_row
from onward.rules.records import ExecutionRecord, StepRecord, StoredOutput
from onward.rules.transitions import StepStatus

if TYPE_CHECKING:
    from onward.definitions.workflows.definition import Definition

SHORT_OUTPUT = 256
"""An output up to this size is held in memory with its step. A longer one is read when needed."""

_PAGE = 500
_SIZE = "octet_length(output)"
_SHORT = f"CASE WHEN {_SIZE} <= {SHORT_OUTPUT} THEN output END"
_READ = ", ".join(_SHORT if name == "output" else f'"{name}"' for name in STEP.names) + f", {_SIZE}"
_WRITTEN = Columns(["execution", "revision", *STEP.names])
_ON_CONFLICT = (
    "ON CONFLICT (execution, path) DO UPDATE SET "
    + Columns(n for n in _WRITTEN.names if n not in ("execution", "path", "output")).from_excluded
    + f", output = CASE excluded.output WHEN '{UNCHANGED}' THEN steps.output"
    " ELSE excluded.output END"
)
# These two are worded as their indexes are, or the database would not use those.
_LOOP = "rtrim(path, replace(path, '[', ''))"
_NOT_QUIET = (
    "path LIKE '%[%' AND (status NOT IN ('PENDING', 'COMPLETED', 'SKIPPED')"
    " OR is_tolerated OR in_flight OR doubt IS NOT NULL OR due_at IS NOT NULL OR pool IS NOT NULL)"
)
_ITEM_OF = f'{_LOOP} = ? AND "position" IS NOT NULL'


def put_steps(database: Database, steps: Iterable[tuple[ExecutionRecord, StepRecord]]) -> None:
    rows = [(record.id, record.revision, *step_row(step)) for record, step in steps]
    database.insert("steps", _WRITTEN.names, rows, _ON_CONFLICT)


class Steps:
    """Reads the steps of one execution.

    A template may read through it, and would take any error for its own. So it keeps the error as
    `failure`, and `Ledger.save` saves nothing that was decided without those rows.
    """

    def __init__(
        self, database: Database, execution: str, definitions: Definitions | None = None
    ) -> None:
        self._definitions = definitions or Definitions(database)
        self._database = database
        self._execution = execution
        self.failure: Exception | None = None

    def at(self, paths: Iterable[str]) -> Iterator[StepRecord]:
        for some in chunks(paths, _PAGE):
            yield from self._records(f"path IN ({placeholders(some)})", *some)

    def changed_since(self, revision: int) -> list[StepRecord]:
        return self._records("revision > ?", revision)

    def newer(self, paths: Sequence[str], revision: int) -> list[str]:
        """Returns those of a few steps that have changed since that revision."""
        return [
            path for path in paths if self._rows("1", "path = ? AND revision > ?", path, revision)
        ]

    def not_quiet(self) -> list[StepRecord]:
        """Returns the steps in loops that are neither simply done nor yet to start."""
        return self._records(f"{_NOT_QUIET} ORDER BY status, path")

    def added_to(self, group: str) -> list[StepRecord]:
        return self._records('added_to = ? ORDER BY "rank"', group)

    def added_from(self, group: str, rank: int, limit: int) -> list[StepRecord]:
        return self._records(
            'added_to = ? AND "rank" >= ? ORDER BY "rank" LIMIT ?', group, rank, limit
        )

    def added_with(
        self, group: str, statuses: Sequence[str], skip: int, limit: int
    ) -> list[StepRecord]:
        where = f"added_to = ? AND status IN ({placeholders(statuses)})"
        return self._records(
            f'{where} ORDER BY "rank" LIMIT ? OFFSET ?', group, *statuses, limit, skip
        )

    def tally_added(self, group: str) -> dict[str, int]:
        return dict(self._rows("status, count(*)", "added_to = ? GROUP BY status", group))

    def count_caught(self, flow: str) -> int:
        """Counts the failed calls that a flow has gone on past."""
        where = "added_to = ? AND status = 'FAILED' AND is_final"
        return int(self._rows("count(*)", where, flow)[0][0])

    def count_undone(self, loop: str) -> int:
        """Counts a loop's completed items that have been undone, wholly or in part."""
        own = f"'{UNDOS}/' || steps.path"
        undo = (
            "SELECT 1 FROM steps AS u WHERE u.execution = steps.execution"
            f" AND u.path >= {own} AND u.path < {own} || '~'"
            " AND u.status || '' = 'COMPLETED' AND u.added_to || '' = ?"  # so it goes by path
        )
        where = f"{_ITEM_OF} AND status = 'COMPLETED' AND EXISTS ({undo})"
        return int(self._rows("count(*)", where, f"{loop}[", UNDOS)[0][0])

    def flows(self) -> list[tuple[str, int]]:
        """Returns each flow that has had a body, with how often it has been started."""
        return self._rows("path, attempts", "bodies > 0 ORDER BY path")

    def count_added(self, group: str) -> int:
        return int(self._rows("count(*)", "added_to = ?", group)[0][0])

    def definition(self, hash: str) -> "Definition":
        return self._definitions.plan(hash).definition

    def in_loops_with(self, status: str, limit: int) -> list[StepRecord]:
        """Returns the first steps in any loop with that status, which is not a quiet one."""
        return self._records(f"{_NOT_QUIET} AND status = ? ORDER BY path LIMIT ?", status, limit)

    def within(self, path: str | None) -> Iterator[StepRecord]:
        if path is None:
            return self._by_path("TRUE", "")
        # In the order of bytes, `0` comes right after `/`, and `\\` right after `[`.
        return (
            step
            for first, past in ("/0", "[\\")
            for step in self._by_path("path < ?", path + first, path + past)
        )

    def with_artifacts(self) -> Iterator[StepRecord]:
        has_some = "status = 'COMPLETED' AND (artifacts <> '[]' OR stored_by IS NOT NULL)"
        return self._by_path(has_some, "")

    def items(self, loop: str) -> Iterator[StepRecord]:
        after: int | None = -1
        where = f'{_ITEM_OF} AND "position" > ? ORDER BY "position" LIMIT {_PAGE}'
        while page := self._records(where, f"{loop}[", after):
            yield from page
            after = page[-1].position

    def waiting(self, loop: str, after: int, limit: int) -> list[StepRecord]:
        return self.items_after(loop, after, limit, StepStatus.PENDING)

    def items_after(
        self, loop: str, after: int, limit: int, status: str | None = None
    ) -> list[StepRecord]:
        where, statuses = (f"{_ITEM_OF} AND status = ?", [status]) if status else (_ITEM_OF, [])
        where += ' AND "position" > ? ORDER BY "position" LIMIT ?'
        return self._records(where, f"{loop}[", *statuses, after, limit)

    def items_with(
        self, loop: str, statuses: Sequence[str], skip: int, limit: int
    ) -> list[StepRecord]:
        """Returns a loop's items with any of these statuses, in order, less the first few."""
        has_one = f"status IN ({placeholders(statuses)})"
        chosen = f'SELECT "position" FROM steps WHERE execution = ? AND {_ITEM_OF} AND {has_one}'
        where = (
            f'{_ITEM_OF} AND "position" IN ({chosen} ORDER BY "position" LIMIT ? OFFSET ?)'
            ' ORDER BY "position"'
        )
        return self._records(where, f"{loop}[", self._execution, f"{loop}[", *statuses, limit, skip)

    def count(self, loop: str) -> int:
        ((last,),) = self._rows('max("position")', _ITEM_OF, f"{loop}[")
        return 0 if last is None else int(last) + 1

    def tally(self, loop: str) -> dict[str, int]:
        """Counts a loop's items by their status."""
        return dict(self._rows("status, count(*)", f"{_ITEM_OF} GROUP BY status", f"{loop}["))

    def item_counts(self) -> dict[str, int]:
        rows = self._rows(f"{_LOOP}, count(*)", f'"position" IS NOT NULL GROUP BY {_LOOP}')
        return {loop.removesuffix("["): count for loop, count in rows}

    def outputs(self, steps: Iterable[StepRecord]) -> Iterator[str]:
        for some in chunks(steps, _PAGE):
            paths = [step.path for step in some if isinstance(step.output, StoredOutput)]
            where = f"path IN ({placeholders(paths)})"
            read = dict(self._rows("path, output", where, *paths)) if paths else {}
            yield from (read.get(step.path) or step.output_text for step in some)

    def stand_in(self, step: StepRecord, size: int) -> StoredOutput:
        """Returns what stands for the output that is saved for this step."""
        return StoredOutput(size, partial(self.output, step.path, step.attempts, step.resets))

    def output(self, path: str, attempts: int, resets: int) -> str:
        where = "path = ? AND attempts = ? AND resets = ? AND output IS NOT NULL"
        for (output,) in self._rows("output", where, path, attempts, resets):
            return str(output)
        self.failure = Overtaken(self._execution)
        raise self.failure

    def _by_path(self, where: str, after: str, *values: Any) -> Iterator[StepRecord]:
        where = f"path > ? AND {where} ORDER BY path LIMIT {_PAGE}"
        while page := self._records(where, after, *values):
            yield from page
            after = page[-1].path

    def _records(self, where: str, *values: Any) -> list[StepRecord]:
        steps = []
        for *row, size in self._rows(_READ, where, *values):
            steps.append(step := step_from(row))
            if size and size > SHORT_OUTPUT:
                step.output = self.stand_in(step, size)
        return steps

    def _rows(self, columns: str, where: str, *values: Any) -> list[Any]:
        sql = f"SELECT {columns} FROM steps WHERE execution = ? AND {where}"
        try:
            return self._database.rows(sql, (self._execution, *values))
        except LedgerUnavailable as error:
            self.failure = error
            raise
