"""How far each workflow's schedules have been served."""

from collections.abc import Mapping, Sequence
from itertools import islice

from onward.ledger.backends.base import Database

_ROWS_PER_STATEMENT = 500


class Schedules:
    def __init__(self, database: Database) -> None:
        self._database = database

    def served_until(self, workflows: Sequence[str] = ()) -> dict[str, float]:
        """Returns how far those workflows are served or, with none named, all."""
        where = f" WHERE workflow IN ({', '.join('?' * len(workflows))})" if workflows else ""
        sql = f"SELECT workflow, served_until FROM schedules{where}"
        return dict(self._database.rows(sql, workflows))

    def advance(self, until: Mapping[str, float]) -> None:
        """Notes how far each is served. That never goes back, so no clock change repeats a tick."""
        pairs = iter(until.items())
        while some := list(islice(pairs, _ROWS_PER_STATEMENT)):
            self._database.run(
                "INSERT INTO schedules (workflow, served_until)"
                f" VALUES {', '.join(['(?, ?)'] * len(some))} ON CONFLICT (workflow)"
                " DO UPDATE SET served_until = excluded.served_until"
                " WHERE schedules.served_until < excluded.served_until",
                [value for pair in some for value in pair],
            )

    def forget(self, workflow: str) -> None:
        self._database.run("DELETE FROM schedules WHERE workflow = ?", [workflow])
