"""The state of each asset."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from onward.ledger.backends.base import Database
from onward.ledger.sql import Columns
from onward.rules.assets.records import AssetRecord

_ASSET = Columns(field.name for field in fields(AssetRecord))
_FLAGS = [field.name for field in fields(AssetRecord) if field.type is bool]
_ON_CONFLICT = (
    "ON CONFLICT (name)"
    f" DO UPDATE SET {Columns(['has_news', *_ASSET.names[1:]]).from_excluded},"
    " unmirrored = assets.unmirrored + 1"
)


class Assets:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> dict[str, AssetRecord]:
        return {record.name: record for record in self._records("TRUE")}

    def get(self, name: str) -> AssetRecord | None:
        return next(iter(self._records("name = ?", name)), None)

    def with_news(self) -> list[AssetRecord]:
        return self._records("has_news")

    def unmirrored(self) -> list[AssetRecord]:
        return self._records("unmirrored > 0")

    def has_news(self) -> bool:
        return bool(self._database.rows("SELECT 1 FROM assets WHERE has_news LIMIT 1"))

    def last_evaluated_at(self) -> float:
        return self._database.rows("SELECT max(evaluated_at) FROM assets")[0][0] or 0

    def requested(self) -> set[str]:
        rows = self._database.rows("SELECT name FROM assets WHERE request IS NOT NULL")
        return {name for (name,) in rows}

    def is_latest_sync(self, execution: str) -> bool:
        return bool(self._database.rows("SELECT 1 FROM assets WHERE sync = ?", [execution]))

    def latest_syncs(self) -> dict[str, tuple[str, str, float]]:
        """Returns the id, status and time of creation of each asset's latest sync."""
        sql = "SELECT name, id, status, created_at FROM assets JOIN executions ON id = sync"
        return {row[0]: row[1:] for row in self._database.rows(sql)}

    def put(self, records: Iterable[AssetRecord], *, is_news: bool) -> None:
        rows = {record.name: (is_news, *_ASSET.values_of(record)) for record in records}
        self._database.insert(
            "assets", ("has_news", *_ASSET.names), list(rows.values()), _ON_CONFLICT
        )

    def note_news_of(self, sync: str) -> None:
        sql = "UPDATE assets SET has_news = TRUE, unmirrored = unmirrored + 1 WHERE sync = ?"
        self._database.run(sql, [sync])

    def _records(self, where: str, *values: Any) -> list[AssetRecord]:
        rows = self._database.rows(f"SELECT {_ASSET.list} FROM assets WHERE {where}", values)
        return [_record(*row) for row in rows]


def _record(*row: Any) -> AssetRecord:
    record = AssetRecord(*row)
    for name in _FLAGS:  # SQLite gives them back as numbers
        setattr(record, name, bool(getattr(record, name)))
    return record
