"""An attempt's log: streamed to disk, and made only if there is something to say."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from onward.core.attempts import MAX_OUTPUT_BYTES
from onward.core.disk import flush, flush_parents

if TYPE_CHECKING:
    from onward.core.masking import Mask, MaskedStream

_TAIL_BYTES = 300


class Log:
    def __init__(self, path: str | None) -> None:
        self._path = path
        self._descriptor: int | None = None
        self.lost_bytes = 0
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

    def close(self, top: str) -> None:
        self.end()
        if self.lost_bytes:
            self._write(
                b"\n[onward: %d bytes could not be written to this log]\n" % self.lost_bytes
            )
        if self._path and self._descriptor is not None:
            with suppress(OSError):
                flush(self._descriptor)
                flush_parents(self._path, top)
            os.close(self._descriptor)
            self._descriptor = None

    def _write(self, data: bytes) -> None:
        if self._path is None or not data:
            return
        try:
            if self._descriptor is None:
                os.makedirs(os.path.dirname(self._path), exist_ok=True)
                self._descriptor = os.open(
                    self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600
                )
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError:
            self.lost_bytes += len(data)  # a full disk is no reason to fail the step
