"""The holder's side of a lease: each renewal moves the fence that its keepers watch."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

from onward.errors import LedgerUnavailable
from onward.runners.keeper.fence import read_term, uptime, write_term


class FenceWriter:
    def __init__(self, file: str, seconds: float) -> None:
        self.renewal_seconds = min(seconds / 10, 1)
        self._file = file
        self._safe_seconds = seconds - min(seconds / 4, 2)  # the rest is for stopping steps
        self._held = ("", -math.inf)  # the term, and until when

    @contextmanager
    def renewing(self) -> Iterator[None]:
        """Around a renewal. It counts from before it was sent, and only if it does not raise."""
        until = uptime() + self._safe_seconds
        yield
        term, theirs = read_term(self._file) or (os.urandom(6).hex(), -math.inf)
        # Another engine here may have renewed since. One that is further off is from before a boot.
        if not until < theirs <= uptime() + self._safe_seconds:
            write_term(self._file, term, until)
        self._held = (term, until)

    def fence(self) -> tuple[str, str]:
        """For a launch. Ask before its attempt is committed."""
        term, until = self._held
        if uptime() >= until:
            raise LedgerUnavailable("this host's lease has run out, and is yet to be renewed")
        return self._file, term
