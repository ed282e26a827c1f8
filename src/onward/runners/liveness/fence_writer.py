"""The holder's side of a lease: each renewal moves the fence that its keepers watch."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

from onward.runners.keeper.fence import read_term, uptime, write_term


class FenceWriter:
    """Writes the file that says until when a lease is held. That time is never an overestimate."""

    def __init__(self, file: str, seconds: float) -> None:
        self.renewal_seconds = min(seconds / 10, 1)
        self._file = file
        self._safe_seconds = seconds - min(seconds / 4, 2)  # the rest is for stopping steps
        self._held = ("", -math.inf)  # the term, and until when

    @contextmanager
    def renewing(self) -> Iterator[None]:
        """Wraps a renewal, which counts from before it was sent, and only if it does not raise."""
        until = uptime() + self._safe_seconds
        yield
        term, theirs = read_term(self._file) or (os.urandom(6).hex(), -math.inf)
        # Another engine here may have renewed since. One that is further off is from before a boot.
        if not until < theirs <= uptime() + self._safe_seconds:
            write_term(self._file, term, until)
        self._held = (term, until)

    def fence(self) -> tuple[str, str] | None:
        """Returns the fence for a launch, or None while the lease has run out."""
        term, until = self._held
        return (self._file, term) if uptime() < until else None
