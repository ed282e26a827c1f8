"""Forgetting old history."""

from collections.abc import Collection
from typing import Any, NamedTuple

from onward.ledger.backends.base import Database
from onward.ledger.places import HOLDS_PLACE
from onward.ledger.totals import Totals
from onward.rules.records import ExecutionRecord, generated_id
from onward.rules.totals import KEPT, Total

_PRUNABLE = (
    "FROM executions WHERE status IN ('COMPLETED', 'FAILED', 'CANCELLED') AND finished_at < ?"
    " AND NOT EXISTS (SELECT 1 FROM attempts WHERE execution = id AND outcome IS NULL)"
    f" AND NOT EXISTS (SELECT 1 FROM attempts WHERE execution = id AND {HOLDS_PLACE})"
    " AND NOT EXISTS (SELECT 1 FROM assets WHERE sync = id)"
)
# The newest row of each stays, since SQLite would give its number out again.
_OLD_ROWS = {
    "audit": "execution IS NULL AND type <> 'ledger.confirmed'",  # which guards later followers
    "notifications": "number NOT IN (SELECT notification FROM outbox)",
}


class Pruned(NamedTuple):
    id: str
    status: str


class Pruning:
    def __init__(self, database: Database, totals: Totals) -> None:
        self._totals = totals
        self._database = database

    def prunable(self, before: float) -> list[str]:
        rows = self._database.rows(f"SELECT id {_PRUNABLE} ORDER BY number", [before])
        return [id for (id,) in rows]

    def is_prunable(self, id: str, before: float) -> bool:
        return bool(self._database.rows(f"SELECT 1 {_PRUNABLE} AND id = ?", [before, id]))

    def remove(self, record: ExecutionRecord) -> None:
        for table in ("attempts", "steps", "sent_events", "audit"):
            self._database.run(f"DELETE FROM {table} WHERE execution = ?", [record.id])
        self._database.run("DELETE FROM executions WHERE id = ?", [record.id])
        self._totals.add([Total(KEPT, record.status, times=-1)])
        is_named = record.key is not None or record.id != generated_id(record.uid)
        self._database.run(
            'INSERT INTO pruned (id, workflow, "key", status, is_named, uid)'
            " VALUES (?, ?, ?, ?, ?, ?)",
            [record.id, record.workflow, record.key, record.status, is_named, record.uid],
        )

    def remove_events(self, before: float, limit: int) -> int:
        return sum(
            self._database.run(
                f"DELETE FROM {table} WHERE number IN (SELECT number FROM {table} WHERE at < ?"
                f" AND {condition} AND number < (SELECT max(number) FROM {table}) LIMIT ?)",
                [before, limit],
            )
            for table, condition in _OLD_ROWS.items()
        )

    def remove_unused_definitions(self, limit: int) -> int:
        with self._database.transaction():  # alone, so that no execution takes one up meanwhile
            return self._database.run(
                "DELETE FROM definitions WHERE hash IN (SELECT hash FROM definitions"
                " WHERE NOT EXISTS (SELECT 1 FROM executions WHERE definition = hash)"
                " AND NOT EXISTS (SELECT 1 FROM steps WHERE definition = hash) LIMIT ?)",
                [limit],
            )

    def remove_unsendable(self, before: float, channels: Collection[str]) -> None:
        """Removes the old notifications that wait for a channel which is no longer among these."""
        for (channel,) in self._database.rows("SELECT DISTINCT channel FROM outbox"):
            if channel not in channels:
                self._database.run(
                    "DELETE FROM outbox WHERE channel = ?"
                    " AND (SELECT at FROM notifications WHERE number = notification) < ?",
                    [channel, before],
                )

    def with_files(self, after: str, limit: int) -> list[str]:
        sql = "SELECT uid FROM pruned WHERE uid > ? ORDER BY uid LIMIT ?"
        return [uid for (uid,) in self._database.rows(sql, [after, limit])]

    def note_files_gone(self, uid: str) -> None:
        self._database.run("DELETE FROM pruned WHERE uid = ? AND NOT is_named", [uid])
        self._database.run("UPDATE pruned SET uid = NULL WHERE uid = ?", [uid])

    def with_id(self, id: str) -> Pruned | None:
        return self._find("id = ?", id)

    def with_key(self, workflow: str, key: str) -> Pruned | None:
        return self._find('workflow = ? AND "key" = ?', workflow, key)

    def _find(self, where: str, *values: Any) -> Pruned | None:
        rows = self._database.rows(f"SELECT id, status FROM pruned WHERE {where}", values)
        return Pruned(*rows[0]) if rows else None
