"""How far each workflow's schedules have been served."""

from onward.ledger.backends.base import Database


class Schedules:
    def __init__(self, database: Database) -> None:
        self._database = database

    def served_until(self) -> dict[str, float]:
        return dict(self._database.rows("SELECT workflow, served_until FROM schedules"))

    def advance(self, workflow: str, until: float) -> None:
        """Notes how far it is served. That never goes back, so no clock change repeats a tick."""
        self._database.run(
            "INSERT INTO schedules (workflow, served_until) VALUES (?, ?) ON CONFLICT (workflow)"
            " DO UPDATE SET served_until = excluded.served_until"
            " WHERE schedules.served_until < excluded.served_until",
            [workflow, until],
        )

    def forget(self, workflow: str) -> None:
        self._database.run("DELETE FROM schedules WHERE workflow = ?", [workflow])
