"""Which engine reconciles the assets. A ledger has one such leader at a time."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from onward.runners.liveness import locks


class Leader(Protocol):
    """One engine's bid for the lead. A file lock, a role in the ledger or a bucket decides it."""

    def candidacy(self, engine: str, *, is_server: bool) -> AbstractContextManager[None]:
        """Lets that engine take the lead during the block, and gives the lead up at its end."""

    @property
    def is_leading(self) -> bool: ...

    def take_lead(self) -> bool:
        """Tries to become the leader, and tells whether this engine now is."""

    def still_leads(self) -> bool:
        """Tells whether the lead has been kept. Ask in the transaction that relies on it."""


class FileLeader:
    """On one host the leader is whoever locks a file, and only its death takes the lead away."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._lock: int | None = None

    @contextmanager
    def candidacy(self, engine: str, *, is_server: bool) -> Iterator[None]:
        try:
            yield
        finally:
            if self._lock is not None:
                os.close(self._lock)
                self._lock = None

    @property
    def is_leading(self) -> bool:
        return self._lock is not None

    def take_lead(self) -> bool:
        if self._lock is None:
            self._lock = locks.take(self._file)
        return self.is_leading

    def still_leads(self) -> bool:
        return self.is_leading
