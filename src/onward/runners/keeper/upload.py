"""Sending an attempt's log and artifacts to the bucket."""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import suppress

from onward.core.bucket_layout import ExecutionObjects, ManifestEntry
from onward.errors import BucketError

_LOG_EVERY_SECONDS = 2
_SMALL_SEGMENT_BYTES = 1 << 16  # a smaller one is sent again with what follows, so they stay few
_LARGEST_SEGMENT_BYTES = 4 << 20


class Upload:
    def __init__(self, stored: ExecutionObjects, attempt: str, log: str, artifacts: str) -> None:
        self.has_artifacts = False
        """Tells whether there are any, and the bucket has them all."""
        self._stored = stored
        self._attempt = attempt
        self._log = log
        self._artifacts = artifacts
        self._segment_start = self._log_sent = 0
        self._sending_log = threading.Lock()
        self._has_ended = threading.Event()
        self._entries: list[ManifestEntry] = []

    def follow_log(self) -> None:
        def keep_sending() -> None:
            while not self._has_ended.wait(_LOG_EVERY_SECONDS):
                with suppress(BucketError, OSError):
                    self._send_log()

        with suppress(RuntimeError):  # with no thread to be had, it is all sent at the end
            threading.Thread(target=keep_sending, daemon=True).start()

    def stop_following(self) -> None:
        self._has_ended.set()

    @property
    def is_empty(self) -> bool:
        is_there = os.path.isdir(self._artifacts)
        return not (os.path.exists(self._log) or (is_there and os.listdir(self._artifacts)))

    def rest(self) -> Iterator[None]:
        """Yields after each request. Called again after an error, it goes on from there."""
        self._send_log()
        sent = {entry.path for entry in self._entries}
        for path in _paths_in(self._artifacts):
            if path not in sent and (entry := self._send(path)):
                self._entries.append(entry)
                yield
        if self._entries:
            self._stored.put_manifest(self._attempt, self._entries)
            self.has_artifacts = True

    def _send(self, path: str) -> ManifestEntry | None:
        """Uploads one path. It gives None for a socket or a pipe, which holds nothing to keep."""
        whole = f"{self._artifacts}/{path}"
        mode = (status := os.lstat(whole)).st_mode
        if stat.S_ISLNK(mode):
            return ManifestEntry(path, "link", target=os.readlink(whole))
        if stat.S_ISDIR(mode):
            return ManifestEntry(path, "folder")
        if not stat.S_ISREG(mode):
            return None
        with open(whole, "rb") as file:
            self._stored.bucket.put(self._stored.file_key(self._attempt, len(self._entries)), file)
        return ManifestEntry(path, "file", status.st_size, bool(mode & stat.S_IXUSR))

    def _send_log(self) -> None:
        with self._sending_log, suppress(FileNotFoundError), open(self._log, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            while self._log_sent < size:
                start = file.seek(self._segment_start)
                if not (data := file.read(_LARGEST_SEGMENT_BYTES)):
                    return
                self._stored.bucket.put(self._stored.segment_key(self._attempt, start), data)
                self._log_sent = start + len(data)
                if len(data) >= _SMALL_SEGMENT_BYTES:
                    self._segment_start = self._log_sent


def _paths_in(folder: str) -> Iterator[str]:
    """Yields every path in a folder, each folder before what is in it."""

    def fail(error: OSError) -> None:
        raise error

    if os.path.isdir(folder):
        for parent, folders, files in os.walk(folder, onerror=fail):
            yield from (f"{parent}/{name}"[len(folder) + 1 :] for name in folders + files)
