"""A connection to a SQLite ledger, in which every commit is flushed."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import apsw

from onward.errors import LedgerGone, LedgerUnavailable, LedgerUnusable
from onward.ledger.backends.base import PATIENCE_SECONDS, Database, Names, Rows

_PASSING = (
    apsw.BusyError,
    apsw.LockedError,
    apsw.FullError,
    apsw.IOError,
    apsw.CantOpenError,
    apsw.ReadOnlyError,
    apsw.ProtocolError,
)


class Sqlite(Database):
    has_search_index = True

    def __init__(self, file: Path | str) -> None:
        self.name = self.address = str(file)
        self._gathered = 0
        self._files: dict[str, os.stat_result] = {}
        try:
            self._connection = apsw.Connection(self.name)
        except apsw.Error as error:
            raise self._explained(error) from None
        self.wait_for_locks(PATIENCE_SECONDS)
        # Until it is known to be ours, even closing it must leave the file as it was.
        self._connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)

    def another(self) -> "Sqlite":
        return Sqlite(self.address)

    def adopt(self) -> None:
        self._connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0)
        self.run("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON")
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                if self.rows("PRAGMA journal_mode = WAL") == [("wal",)]:  # or it is in memory
                    self.tables()  # the first read makes the WAL
                    self._files = {path: os.stat(path) for path in (self.name, f"{self.name}-wal")}
                return
            except LedgerUnavailable as error:
                # SQLite does not wait for the lock that this switch needs.
                if not isinstance(error.__cause__, apsw.BusyError) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def migrate(self, script: str) -> None:
        self.run(script.replace("{serial}", "INTEGER PRIMARY KEY"))

    def wait_for_locks(self, seconds: float) -> None:
        """Tries often, as SQLite's own pauses would miss every gap that a busy engine leaves."""
        deadline = 0.0

        def try_again(tries: int) -> bool:
            nonlocal deadline
            deadline = deadline if tries else time.monotonic() + seconds
            time.sleep(0.0002 if tries < 50 else 0.002)
            return time.monotonic() < deadline

        self._connection.set_busy_handler(try_again)

    def tables(self) -> set[str]:
        return {
            name for (name,) in self.rows("SELECT name FROM sqlite_schema WHERE type = 'table'")
        }

    def rows(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            return self._connection.execute(sql, tuple(values)).fetchall()
        except apsw.Error as error:
            raise self._explained(error) from error

    def run(self, sql: str, values: Sequence[Any] = ()) -> int:
        self.rows(sql, values)
        return self._connection.changes()

    def insert(self, table: str, columns: Names, rows: Rows, on_conflict: str = "") -> None:
        try:
            if rows:
                self._connection.executemany(_insert(table, columns, on_conflict), rows)
        except apsw.Error as error:
            raise self._explained(error) from error

    def update(
        self, table: str, columns: Names, keys: Names, rows: Rows, also: str = "TRUE"
    ) -> int:
        # `total_changes` would also count what the search index writes meanwhile.
        return sum(map(partial(self.run, _update(table, columns, keys, also)), rows)) if rows else 0

    def each_row(self, sql: str) -> Iterator[Any]:
        try:
            yield from self._connection.execute(sql)
        except apsw.Error as error:
            raise self._explained(error) from error

    @contextmanager
    def transaction(self, *, writes: bool = True, is_shared: bool = False) -> Iterator[None]:
        if self._connection.in_transaction:
            yield
            return
        self.rows("BEGIN IMMEDIATE" if writes else "BEGIN")
        try:
            yield
            if writes:
                self.require_in_place()
            self.rows("COMMIT")
        except BaseException:
            with suppress(apsw.Error):  # after some errors SQLite has rolled back by itself
                self._connection.execute("ROLLBACK")
            raise

    @property
    def is_in_transaction(self) -> bool:
        return self._connection.in_transaction

    def version(self) -> int | None:
        return int(self.rows("PRAGMA data_version")[0][0]) + self._connection.total_changes()

    def gather(self) -> None:
        if self._gathered != (changes := self._connection.total_changes()):
            self._gathered = changes
            with suppress(apsw.Error):
                self._connection.wal_checkpoint()

    def require_in_place(self) -> None:
        for path, opened in self._files.items():
            try:
                status = os.stat(path)
                is_emptied = path == self.name and not status.st_size
                if os.path.samestat(status, opened) and not is_emptied:
                    continue
            except (FileNotFoundError, NotADirectoryError):
                pass
            raise LedgerGone(f"{path} was removed, emptied or replaced while it was in use")

    def copy_to(self, file: Path) -> None:
        """Copies the ledger as of one moment into an empty file, while others go on writing."""
        self.rows("VACUUM INTO ?", [str(file)])

    def close(self) -> None:
        self._connection.close()

    def abandon(self) -> None:
        """Closes it and leaves the files at its path alone, as they may be another ledger's."""
        self._connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        self.close()

    def _explained(self, error: apsw.Error) -> Exception:
        if isinstance(error, _PASSING):
            return LedgerUnavailable(f"cannot use the ledger {self.name}: {error}")
        if isinstance(error, apsw.NotADBError | apsw.CorruptError):
            return LedgerUnusable(f"{self.name} is damaged, or is not a ledger: {error}")
        return error


@cache
def _insert(table: str, columns: Names, on_conflict: str) -> str:
    names, places = ", ".join(f'"{name}"' for name in columns), ", ".join("?" * len(columns))
    return f"INSERT INTO {table} ({names}) VALUES ({places}) {on_conflict}"


@cache
def _update(table: str, columns: Names, keys: Names, also: str) -> str:
    new, old = ([f'"{name}" = ?' for name in names] for names in (columns, keys))
    return f"UPDATE {table} AS t SET {', '.join(new)} WHERE {' AND '.join(old)} AND {also}"
