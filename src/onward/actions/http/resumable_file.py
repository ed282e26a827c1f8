"""A file that grows from attempt to attempt in the step's checkpoint, and ends as an artifact."""

import hashlib
import json
import os
from contextlib import suppress
from typing import Any

from onward.core.context import context
from onward.core.disk import flush, flush_path
from onward.errors import StepFailed


class ResumableFile:
    """A file that a later attempt can go on writing.

    It owns `data`, `progress` and `abandoned` in the step's checkpoint. A new attempt keeps only
    the bytes that were committed, and only if they came from the same request.
    """

    def __init__(self, request: Any) -> None:
        self._folder = context().checkpoint
        self._fingerprint = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
        self._has_kept_checkpoint = context().attempt == 1 or (self._folder / "data").exists()
        self._file = (self._folder / "data").open("ab")
        self.size = 0
        self.place: dict[str, Any] = {}  # where to go on from; empty at the start
        with suppress(FileNotFoundError, ValueError):
            saved = json.loads((self._folder / "progress").read_bytes())
            if saved["request"] == self._fingerprint and saved["size"] <= self._file.tell():
                self.size, self.place = saved["size"], saved["place"]
        self._has_committed, self._has_gone_on = False, bool(self.place)
        if self.place:
            self._file.truncate(self.size)
        else:
            self.start_over()

    def __enter__(self) -> "ResumableFile":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._file.close()
        if isinstance(error, StepFailed):
            error._made_progress = self._has_committed and not self._may_go_in_circles()

    def _may_go_in_circles(self) -> bool:
        """Doing work anew is no progress, or a server without ranges could be asked for ever."""
        is_first = self._has_kept_checkpoint and not (self._folder / "abandoned").exists()
        return not (self._has_gone_on or is_first)

    def start_over(self) -> None:
        self._has_gone_on = False
        # First, or a crash could leave the old progress to describe new data.
        with suppress(FileNotFoundError):
            (self._folder / "progress").replace(self._folder / "abandoned")
            flush_path(str(self._folder))
        self._file.truncate(0)
        self.size, self.place = 0, {}

    def write(self, data: bytes) -> None:
        self.size += self._file.write(data)

    def commit(self, place: dict[str, Any]) -> None:
        """Flushes what has been written, and records `place` as where to go on from."""
        self._file.flush()
        flush(self._file.fileno())
        self.place, self._has_committed = place, True
        draft = self._folder / "progress.new"
        draft.write_text(
            json.dumps({"request": self._fingerprint, "size": self.size, "place": place})
        )
        flush_path(str(draft))
        os.replace(draft, self._folder / "progress")

    def finish(self, name: str) -> str:
        """Moves the file into the step's artifacts, and returns its path there."""
        self._file.close()
        return str((self._folder / "data").rename(context().artifacts / name))
