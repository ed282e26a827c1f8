"""How far the bucket's mirror of the assets has come."""

from collections.abc import Mapping
from typing import NamedTuple

from onward.ledger.backends.base import Database


class Position(NamedTuple):
    """An entry of the mirror, and the disk that wrote it."""

    number: int
    disk: str


class Mirroring:
    def __init__(self, database: Database) -> None:
        self._database = database

    def position(self) -> Position:
        """Returns the latest entry that this ledger is known to have taken in."""
        rows = self._database.rows("SELECT number, disk FROM mirror")
        return Position(*rows[0]) if rows else Position(0, "")

    def unmirrored(self) -> dict[str, int]:
        """Counts, for each asset, the changes that the mirror lacks."""
        return dict(self._database.rows("SELECT name, unmirrored FROM assets WHERE unmirrored > 0"))

    def advance(self, position: Position, mirrored: Mapping[str, int]) -> None:
        """Notes an entry, in the caller's transaction. Later changes stay unmirrored."""
        self._database.run("DELETE FROM mirror")
        self._database.run("INSERT INTO mirror (number, disk) VALUES (?, ?)", position)
        for name, changes in mirrored.items():
            sql = "UPDATE assets SET unmirrored = unmirrored - ? WHERE name = ?"
            self._database.run(sql, [changes, name])

    def knows_of(self, sync: str) -> bool:
        sql = "SELECT 1 FROM assets WHERE sync = ? AND unmirrored = 0"
        return bool(self._database.rows(sql, [sync]))

    def has_sync_processes(self) -> bool:
        sql = (
            "SELECT 1 FROM attempts JOIN executions ON id = execution"
            " WHERE outcome IS NULL AND asset IS NOT NULL LIMIT 1"
        )
        return bool(self._database.rows(sql))
