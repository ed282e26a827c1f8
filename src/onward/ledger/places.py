"""The places of pools: which attempts hold one, and which steps wait for one."""

from collections.abc import Iterable, Sequence

from onward.core.attempts import AttemptNumber, attempt_id
from onward.ledger.backends.base import Database
from onward.ledger.sql import LIMIT
from onward.rules.pools import Holder, StepId

HOLDS_PLACE = "pool IS NOT NULL AND (outcome IS NULL OR is_unconfirmed)"  # worded as its index is
_IN_LINE = (
    "FROM steps AS s JOIN executions AS e ON id = execution WHERE s.pool = ?"
    " AND (e.status = 'RUNNING'"
    " OR (e.status = 'INTERRUPTED' AND reason IS NULL AND s.status = 'INTERRUPTED'))"
)


class Places:
    def __init__(self, database: Database) -> None:
        self._database = database

    def holders(self, pool: str) -> list[Holder]:
        sql = "SELECT execution, step, mark, number, is_unconfirmed FROM attempts"
        rows = self._database.rows(f"{sql} WHERE {HOLDS_PLACE} AND pool = ?", [pool])
        return [
            Holder((id, path), attempt_id(mark, AttemptNumber.from_stored(number)), bool(is_lost))
            for id, path, mark, number, is_lost in rows
        ]

    def line(self, pool: str, limit: int, passed: Sequence[str] = ()) -> list[StepId]:
        """Returns the first that wait, but for those of the executions that are `passed`."""
        but = "".join(" AND execution <> ?" for _ in passed)
        order = 'waits_since, e.number, s."position"'
        sql = f"SELECT execution, path {_IN_LINE}{but} ORDER BY {order} {LIMIT}"
        return self._database.rows(sql, [pool, *passed, limit])

    def count_line(self, pool: str) -> int:
        return int(self._database.rows(f"SELECT count(*) {_IN_LINE}", [pool])[0][0])

    def free(self, steps: Iterable[StepId]) -> None:
        """Takes their places from these steps' unconfirmed attempts."""
        rows = [(None, *step) for step in steps]
        self._database.update(
            "attempts", ("pool",), ("execution", "step"), rows, "t.is_unconfirmed"
        )

    def free_all(self, execution: str) -> int:
        sql = f"UPDATE attempts SET pool = NULL WHERE {HOLDS_PLACE} AND is_unconfirmed"
        return self._database.run(f"{sql} AND execution = ?", [execution])
