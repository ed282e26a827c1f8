"""Tells whether a server's engine still turns, and still has the ledger that others see."""

import os
import time

from onward.errors import OnwardError
from onward.ledger.ledger import Ledger

_STALLED_SECONDS = 30
_LOCK_SECONDS = 3


class Health:
    """Holds the last sign of life from a server's engine, for requests to read."""

    def __init__(self, ledger_file: str | None) -> None:
        self._opened = (ledger_file, os.stat(ledger_file)) if ledger_file else None
        self.beat([])

    def beat(self, complaints: list[str]) -> None:
        self._complaints, self._at = complaints, time.monotonic()

    @property
    def has_ledger(self) -> bool:
        """Tells whether the ledger's file is still the one that the engine opened.

        Until the engine notices and stops, no request may use or make another.
        """
        if self._opened is None:
            return True
        try:
            return os.path.samestat(os.stat(self._opened[0]), self._opened[1])
        except OSError:
            return False

    @property
    def complaints(self) -> list[str]:
        has_stalled = time.monotonic() - self._at >= _STALLED_SECONDS
        return ["the engine has stalled; see the server's log"] if has_stalled else self._complaints


def can_write(ledger: Ledger) -> bool:
    """Tries to begin a write, which an idle engine has not done. It shortens the wait for locks."""
    ledger.database.wait_for_locks(_LOCK_SECONDS)
    try:
        with ledger.transaction(is_shared=True):
            pass
    except OnwardError:
        return False
    return True
