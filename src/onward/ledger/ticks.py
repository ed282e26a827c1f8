"""The one record of the ticks that have an execution, whatever started it."""

from onward.definitions.times import in_zone
from onward.ledger.backends.base import Database
from onward.ledger.sql import placeholders


class Ticks:
    def __init__(self, database: Database) -> None:
        self._database = database

    def executions(self, workflow: str, at: float, zones: set[str]) -> dict[str, str]:
        """Returns the ids of that tick's executions, by the variant of each."""
        spellings = sorted({in_zone(at, zone) for zone in ("UTC", *zones)})
        sql = "SELECT variant, execution FROM ticks WHERE workflow = ?"
        sql += f" AND tick IN ({placeholders(spellings)})"
        return dict(self._database.rows(sql, [workflow, *spellings]))

    def add(self, workflow: str, at: float, variant: str, execution: str) -> None:
        """Notes a tick's execution, which takes the place of any earlier one."""
        self._database.insert(
            "ticks",
            ("workflow", "tick", "variant", "execution"),
            [(workflow, in_zone(at, "UTC"), variant, execution)],
            "ON CONFLICT (workflow, tick, variant) DO UPDATE SET execution = excluded.execution",
        )

    @property
    def known_since(self) -> float:
        return self._database.rows("SELECT max(since) FROM ticks_known")[0][0] or 0

    def note_gap(self, until: float) -> None:
        self._database.run("INSERT INTO ticks_known (since) VALUES (?)", [until])
