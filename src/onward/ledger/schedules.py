"""How far each workflow's schedules have been served."""

from collections.abc import Mapping, Sequence

from onward.ledger.backends.base import Database
from onward.ledger.sql import placeholders


class Schedules:
    def __init__(self, database: Database) -> None:
        self._database = database

    def served_until(self, workflows: Sequence[str] = ()) -> dict[str, float]:
        """Returns how far those workflows are served or, with none named, all."""
        where = f" WHERE workflow IN ({placeholders(workflows)})" if workflows else ""
        sql = f"SELECT workflow, served_until FROM schedules{where}"
        return dict(self._database.rows(sql, workflows))

    def served_since(self, workflow: str) -> float | None:
        sql = "SELECT served_since FROM schedules WHERE workflow = ?"
        return next((at for (at,) in self._database.rows(sql, [workflow])), None)

    def advance(self, until: Mapping[str, float]) -> None:
        """Notes how far each is served. That never goes back, so no clock change repeats a tick."""
        self._database.insert(
            "schedules",
            ("workflow", "served_until", "served_since"),
            [(name, at, at) for name, at in until.items()],
            "ON CONFLICT (workflow) DO UPDATE SET served_until = excluded.served_until"
            " WHERE schedules.served_until < excluded.served_until",
        )

    def furthest(self) -> float:
        return self._database.rows("SELECT max(served_until) FROM schedules")[0][0] or 0

    def take_back_to(self, now: float) -> None:
        sql = "UPDATE schedules SET served_until = ? WHERE served_until > ?"
        self._database.run(sql, [now, now])
        self._database.run(sql.replace("served_until", "served_since"), [now, now])

    def forget(self, workflow: str) -> None:
        self._database.run("DELETE FROM schedules WHERE workflow = ?", [workflow])
