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


class Count(NamedTuple):
    folder: str  # a random name, as each host counts for itself
    commits: int


class CountFile:
    """The state folder's copy of the count.

    It has two names, one for the ledger's address and one for its id. So it is found both for
    another ledger in the same place, such as an emptied one, and for a backup in a new place.
    """

    def __init__(self, state_dir: str, address: str, id: str) -> None:
        place = zlib.crc32(os.fsencode(address.removeprefix(state_dir)))  # the project may move
        self._names = f"{state_dir}/commits-{place:08x}", f"{state_dir}/commits-{id}"
        self._none = Count(os.urandom(8).hex(), 0)
        self._is_linked = False

    def read(self) -> Count:
        """Returns a count of none if the file is missing, or was cut off by a crash."""
        for name in self._names:
            with suppress(OSError, ValueError):
                descriptor = os.open(name, os.O_RDONLY)
                try:
                    text, checksum = os.read(descriptor, 100).rsplit(b" ", 1)
                finally:
                    os.close(descriptor)
                if zlib.crc32(text) == int(checksum, 16):
                    folder, commits = text.decode().split()
                    return Count(folder, int(commits))
        return self._none

    def write(self, count: Count) -> None:
        text, (by_place, by_id) = f"{count.folder} {count.commits:020}".encode(), self._names
        if not self._is_linked:
            with suppress(OSError):
                os.link(by_id, by_place)
        with suppress(OSError):  # it only lags
            descriptor = os.open(by_place, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, b"%s %08x\n" % (text, zlib.crc32(text)))
            finally:
                os.close(descriptor)
            if not self._is_linked:
                self._is_linked = True
                os.link(by_place, by_id)


def no_count_file(id: str) -> CountFile:
    """Returns one that is never there, for a connection that saves no execution."""
    return CountFile(os.devnull, "", id)


class Hold:
    """The ledger's side of the count, and the hold itself. Read the file before asking."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def count_commit(self, folder: str) -> tuple[int, bool]:
        """Counts the open transaction. Returns the new count, and whether the ledger is held."""
        ((commits, is_held),) = self._database.rows(
            "INSERT INTO commit_counts (folder, commits) VALUES (?, 1) ON CONFLICT (folder)"
            f" DO UPDATE SET commits = commit_counts.commits + 1 RETURNING commits, {_IS_HELD}",
            [folder],
        )
        return commits, bool(is_held)

    def standing(self, folder: str) -> tuple[int, bool]:
        """Returns that folder's count, and whether the ledger is held."""
        sql = f"SELECT (SELECT commits FROM commit_counts WHERE folder = ?), {_IS_HELD}"
        ((commits, is_held),) = self._database.rows(sql, [folder])
        return commits or 0, bool(is_held)

    def begin(self, count: Count, now: float) -> None:
        """Holds the ledger. Its count catches up, since the hold now stands for the difference."""
        self._database.run("INSERT INTO hold (since) VALUES (?)", [now])
        self._database.run(
            "INSERT INTO commit_counts (folder, commits) VALUES (?, ?)"
            " ON CONFLICT (folder) DO UPDATE SET commits = excluded.commits",
            count,
        )

    def end(self) -> None:
        self._database.run("DELETE FROM hold")
