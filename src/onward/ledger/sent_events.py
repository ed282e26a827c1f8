"""The events that were sent to executions."""

import hashlib
from functools import partial

from onward.ledger.backends.base import Database
from onward.rules.records import SentEvent, StoredOutput

_COLUMNS = ("execution", *SentEvent._fields, "digest")


def digest_of(name: str, data: str) -> str:
    return hashlib.sha256(f"{name}\n{data}".encode()).hexdigest()[:32]


class SentEvents:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, execution: str, events: list[SentEvent]) -> None:
        rows = [(execution, *event, digest_of(event.name, str(event.data))) for event in events]
        self._database.insert("sent_events", _COLUMNS, rows)

    def note_taken(self, execution: str, taken: list[tuple[int, str]]) -> None:
        rows = [(path, None, execution, number) for number, path in taken]
        self._database.update("sent_events", ("taken_by", "data"), ("execution", "number"), rows)

    def not_taken(self, execution: str) -> list[SentEvent]:
        """Returns them oldest first. Their data stays here until it is needed."""
        rows = self._database.rows(
            "SELECT number, name, at, octet_length(data) FROM sent_events"
            " WHERE execution = ? AND taken_by IS NULL ORDER BY number",
            [execution],
        )
        return [
            SentEvent(number, name, at, StoredOutput(size, partial(self._data, execution, number)))
            for number, name, at, size in rows
        ]

    def digest_for(self, execution: str, key: str) -> str | None:
        sql = 'SELECT digest FROM sent_events WHERE execution = ? AND "key" = ?'
        return next((digest for (digest,) in self._database.rows(sql, [execution, key])), None)

    def _data(self, execution: str, number: int) -> str:
        sql = "SELECT data FROM sent_events WHERE execution = ? AND number = ?"
        return str(self._database.rows(sql, [execution, number])[0][0])
