"""Noticing that a ledger has gone back in time, and holding it until a person confirms that.

Each commit that changes an execution is counted, in the ledger and then in a file of the state
folder. The file is never flushed, so it can lag behind the ledger, but never be ahead of it. If it
is ahead, the ledger has lost commits: to a restore, to damage, or to a failover.
"""

import os
import zlib
from contextlib import suppress
from typing import NamedTuple

from onward.ledger.backends.base import Database

HELD = (
    "the ledger has gone back in time, so nothing starts: it may have forgotten work that was "
    "done. Look at its executions, and then run `onward ledger confirm`"
)
_IS_HELD = "EXISTS (SELECT 1 FROM hold)"


class Mark(NamedTuple):
    folder: str  # a random name, as each host counts for itself
    commits: int


class MarkFile:
    """The state folder's copy of the count. With no `path` there is none."""

    def __init__(self, path: str | None = None) -> None:
        self._path = path
        self._folder = os.urandom(8).hex() if path else ""

    def read(self) -> Mark:
        """Returns a count of none if the file is missing, or was cut off by a crash."""
        with suppress(OSError, ValueError):
            descriptor = os.open(self._path or "", os.O_RDONLY)
            try:
                text, checksum = os.read(descriptor, 100).rsplit(b" ", 1)
            finally:
                os.close(descriptor)
            if zlib.crc32(text) == int(checksum, 16):
                folder, commits = text.decode().split()
                return Mark(folder, int(commits))
        return Mark(self._folder, 0)

    def write(self, mark: Mark) -> None:
        text = f"{mark.folder} {mark.commits:020}".encode()
        with suppress(OSError):  # it only lags
            descriptor = os.open(self._path or "", os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, b"%s %08x\n" % (text, zlib.crc32(text)))
            finally:
                os.close(descriptor)


def mark_file_in(state_dir: str, ledger: str) -> MarkFile:
    """Returns the file for the ledger of that name, as one folder may serve several in turn."""
    name = ledger.removeprefix(state_dir)  # a project that moves keeps its count
    return MarkFile(f"{state_dir}/commits-{zlib.crc32(os.fsencode(name)):08x}")


class Hold:
    """The ledger's side of the count, and the hold itself. Read the file before asking."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def count_commit(self, folder: str) -> tuple[int, bool]:
        """Counts the open transaction. Returns the new count, and whether the ledger is held."""
        ((commits, is_held),) = self._database.rows(
            "INSERT INTO marks (folder, commits) VALUES (?, 1) ON CONFLICT (folder)"
            f" DO UPDATE SET commits = marks.commits + 1 RETURNING commits, {_IS_HELD}",
            [folder],
        )
        return commits, bool(is_held)

    def standing(self, folder: str) -> tuple[int, bool]:
        """Returns that folder's count, and whether the ledger is held."""
        sql = f"SELECT (SELECT commits FROM marks WHERE folder = ?), {_IS_HELD}"
        ((commits, is_held),) = self._database.rows(sql, [folder])
        return commits or 0, bool(is_held)

    def begin(self, mark: Mark, now: float) -> None:
        """Holds the ledger. Its count catches up, since the hold now stands for the difference."""
        self._database.run("INSERT INTO hold (since) VALUES (?)", [now])
        self._database.run(
            "INSERT INTO marks (folder, commits) VALUES (?, ?)"
            " ON CONFLICT (folder) DO UPDATE SET commits = excluded.commits",
            mark,
        )

    def end(self) -> None:
        self._database.run("DELETE FROM hold")
