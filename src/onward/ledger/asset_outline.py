"""The one row that says which definitions of assets are in force, and in which engine."""

from typing import NamedTuple

from onward.ledger.backends.base import Database


class Outline(NamedTuple):
    engine: str
    assets: str | None  # JSON of the last good ones
    problems: str | None  # of the files, while they are invalid


class AssetOutline:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self) -> Outline | None:
        rows = self._database.rows("SELECT engine, assets, problems FROM asset_outline")
        return Outline(*rows[0]) if rows else None

    def engine(self) -> str | None:
        rows = self._database.rows("SELECT engine FROM asset_outline")
        return rows[0][0] if rows else None

    def put(self, outline: Outline) -> None:
        """An outline without assets keeps those of the one before."""
        self._database.run(
            "INSERT INTO asset_outline (id, engine, assets, problems) VALUES (1, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET engine = excluded.engine,"
            " problems = excluded.problems,"
            " assets = coalesce(excluded.assets, asset_outline.assets)",
            list(outline),
        )
