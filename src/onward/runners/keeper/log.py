"""An attempt's log: streamed to disk, and made only if there is something to say."""

import errno
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from onward.core.attempts import MAX_OUTPUT_BYTES
from onward.core.disk import NO_SPACE, flush, flush_parents, make_folders

if TYPE_CHECKING:
    from onward.core.masking import Mask, MaskedStream

_TAIL_BYTES = 300


class Log:
    def __init__(self, path: str | None, state_dir: str) -> None:
        self._state_dir = state_dir
        self._path = path
        self._descriptor: int | None = None
        self.lost_bytes = 0
        self._marked_bytes = 0  # of those that were lost
        self._mark = b""  # what is still to be written of the last mark
        self._error: int | None = None
        self._stderr_tail = b""
        self._masked: tuple[MaskedStream, MaskedStream] | None = None
        self.stdout = bytearray()
        """The start of standard output: enough to tell whether it is too large to keep."""

    def mask_with(self, mask: "Mask") -> None:
        from onward.core.masking import MaskedStream

        self._masked = (MaskedStream(mask), MaskedStream(mask))

    def from_stdout(self, data: bytes) -> None:
        data = self._masked[0].feed(data) if self._masked else data
        if len(self.stdout) <= MAX_OUTPUT_BYTES + 1:
            self.stdout += data
        self._write(data)

    def from_stderr(self, data: bytes) -> None:
        data = self._masked[1].feed(data) if self._masked else data
        self._stderr_tail = (self._stderr_tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        self._write(data)

    def end(self) -> None:
        """Writes what was held back as the possible start of a secret, since no more comes."""
        if masked := self._masked:
            self._masked = None
            self.from_stdout(masked[0].rest())
            self.from_stderr(masked[1].rest())

    @property
    def last_complaint(self) -> str:
        return self._stderr_tail.decode(errors="replace").strip().rpartition("\n")[2].strip()

    def note(self, text: str) -> None:
        """Onward's own words, for a time when the step is not running."""
        self._write(f"[onward: {text}]\n".encode())
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    @property
    def is_at_rest(self) -> bool:
        """Tells whether `close` has nothing to write or flush."""
        return self._descriptor is None and not self._has_gap

    @property
    def waits_for_space(self) -> bool:
        """Tells whether it has a gap that a later `close` may be able to mark."""
        return self._has_gap and self._error in (*NO_SPACE, errno.EFBIG)

    def close(self) -> None:
        self.end()
        self._mark_gap()
        if self._path and (descriptor := self._descriptor) is not None:
            self._descriptor = None
            with suppress(OSError):
                flush(descriptor)
                flush_parents(self._path, self._state_dir)
            with suppress(OSError):
                os.close(descriptor)

    @property
    def _has_gap(self) -> bool:
        return bool(self._mark) or self.lost_bytes > self._marked_bytes

    def _write(self, data: bytes) -> None:
        """A full disk is no reason to fail the step, so what does not fit is only counted."""
        if self._path and data:
            self._mark_gap()
            self.lost_bytes += len(data if self._has_gap else self._append(data))

    def _mark_gap(self) -> None:
        self._mark = self._mark and self._append(self._mark)
        if not self._mark and (missing := self.lost_bytes - self._marked_bytes):
            mark = b"\n[onward: %d bytes could not be written to this log]\n" % missing
            if (rest := self._append(mark)) != mark:
                self._mark, self._marked_bytes = rest, self.lost_bytes

    def _append(self, data: bytes) -> bytes:
        """Returns what could not be written."""
        assert self._path
        try:
            if self._descriptor is None:
                make_folders(os.path.dirname(self._path), self._state_dir)
                self._descriptor = os.open(
                    self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600
                )
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            self._error = error.errno
        return data
