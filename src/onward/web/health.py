"""Whether a server's engine still turns, and still has the ledger that others see."""

import os
import time

_STALLED_SECONDS = 30


class Health:
    def __init__(self, ledger_file: str | None) -> None:
        self._opened = (ledger_file, os.stat(ledger_file)) if ledger_file else None
        self.beat(None)

    def beat(self, trouble: str | None) -> None:
        self._trouble, self._at = trouble, time.monotonic()

    @property
    def has_ledger(self) -> bool:
        """The engine would not notice by itself, as it keeps a removed file open."""
        if self._opened is None:
            return True
        try:
            return os.path.samestat(os.stat(self._opened[0]), self._opened[1])
        except OSError:
            return False

    @property
    def is_good(self) -> bool:
        return not self._trouble and time.monotonic() - self._at < _STALLED_SECONDS
