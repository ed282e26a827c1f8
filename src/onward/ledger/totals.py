"""Running totals, which outlast pruning and are read without going through the history."""

from collections.abc import Iterable

from onward.ledger.backends.base import Database
from onward.rules.totals import KEPT, Total
from onward.rules.transitions import FINISHED, Status

_ADD = (
    "ON CONFLICT (workflow, what, bucket) DO UPDATE"
    " SET times = totals.times + excluded.times, seconds = totals.seconds + excluded.seconds"
)


class Totals:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, additions: Iterable[Total]) -> None:
        sums: dict[tuple[str, str, int], tuple[int, float]] = {}
        for one in additions:  # PostgreSQL lets a statement change a row only once
            times, seconds = sums.get(one[:3], (0, 0))
            sums[one[:3]] = times + one.times, seconds + one.seconds
        if sums:
            self._database.keep_order()  # or two hosts could each hold a row that the other needs
            rows = [(*key, *values) for key, values in sums.items()]
            self._database.insert("totals", Total._fields, rows, _ADD)

    def of_workflows(self) -> list[Total]:
        sql = f"SELECT {', '.join(Total._fields)} FROM totals WHERE workflow <> ?"
        return list(map(Total._make, self._database.rows(sql, [KEPT])))

    def executions(self) -> dict[str, int]:
        """Counts the executions by status, leaving out a status that none has."""
        live = ", ".join(f"'{status}'" for status in Status if status not in FINISHED)
        return dict(
            self._database.rows(
                f"SELECT status, count(*) FROM executions WHERE status IN ({live}) GROUP BY status"
                " UNION ALL SELECT what, times FROM totals WHERE workflow = ? AND times <> 0",
                [KEPT],
            )
        )
