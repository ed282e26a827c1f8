"""The times in which workflows are, or were, paused."""

from onward.ledger.backends.base import Database
from onward.ledger.sql import Columns
from onward.rules.records import Pause

PAUSED_AT = "(until IS NULL OR until > ?)"
_PAUSE = Columns(Pause._fields)


class Pauses:
    def __init__(self, database: Database) -> None:
        self._database = database

    def current(self, now: float) -> dict[str, Pause]:
        sql = f"SELECT {_PAUSE.list} FROM pauses WHERE {PAUSED_AT}"
        return {row[0]: Pause(*row) for row in self._database.rows(sql, [now])}

    def of(self, workflow: str, after: float) -> list[Pause]:
        """Returns those that had not ended by then."""
        sql = f"SELECT {_PAUSE.list} FROM pauses WHERE workflow = ? AND {PAUSED_AT}"
        return [Pause(*row) for row in self._database.rows(sql, [workflow, after])]

    def begin(self, pause: Pause) -> None:
        self.end(pause.workflow, pause.since)
        self._database.insert("pauses", _PAUSE.names, [pause])

    def end(self, workflow: str, now: float) -> bool:
        """Returns whether it was paused."""
        sql = f"UPDATE pauses SET until = ? WHERE workflow = ? AND {PAUSED_AT}"
        return bool(self._database.run(sql, [now, workflow, now]))
