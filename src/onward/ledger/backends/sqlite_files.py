"""The files of a SQLite connection that is kept open while its program does other things."""

import fcntl
import os
from contextlib import suppress

# The length and start of the read locks that an open connection holds, by the file's suffix.
# See "File locks" and "WAL Locks" at https://sqlite.org/walformat.html, and SQLite's os_unix.c.
_LOCKS = {"": (510, 0x40000002), "-shm": (1, 128)}


class OpenFiles:
    """The database, WAL and index that a connection has open, and the path that led to them.

    It borrows SQLite's own descriptors, since closing one of its own would drop SQLite's locks.
    """

    def __init__(self, path: str, real_path: str) -> None:
        """Raises OSError if they are not all there, or not open in this process."""
        paths = {"": path, "-shm": f"{real_path}-shm", "-wal": f"{real_path}-wal"}
        self._path = path
        self._identities = {file: _identity(os.stat(file)) for file in paths.values()}
        descriptors = {}
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):
                descriptors[_identity(os.fstat(descriptor))] = descriptor
        if not descriptors.keys() >= set(self._identities.values()):
            raise FileNotFoundError(path)
        locked = {self._identities[paths[suffix]]: span for suffix, span in _LOCKS.items()}
        self._locks = [(descriptors[file], file, span) for file, span in locked.items()]

    def stamp(self) -> tuple[int, int] | None:
        """Returns a value that changes when the database is written, at a checkpoint or by hand."""
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns

    def reclaim(self) -> bool:
        """Takes the connection's locks again, and tells whether its files are still in place.

        A process loses its locks on a file when it closes any descriptor of it, as after copying
        the project. The next process to leave would then remove the WAL from under this one.
        """
        try:
            for descriptor, identity, span in self._locks:
                if _identity(os.fstat(descriptor)) != identity:
                    return False
                fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, *span)
            return all(_identity(os.stat(file)) == was for file, was in self._identities.items())
        except OSError:
            return False


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
