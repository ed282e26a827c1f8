"""Which engines are alive on this host."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from onward.core.attempts import Launch
from onward.runners.liveness import locks

_SERVER = "server"


class Presence:
    def __init__(self, folder: str, host: str = "") -> None:
        """`host` ends the names of its engines, where other hosts see them."""
        self._folder = folder
        self._host = host
        self._reconciling: int | None = None
        self.engine = ""
        """The one that has entered."""
        self.has_queue_news = False

    @contextmanager
    def enter(self, *, is_server: bool) -> Iterator[str]:
        """Yields the name of a new engine, which is alive until the block ends."""
        for name in locks.names_in(self._folder):
            if not self.is_alive(name):
                self._forget(name)
        kind = _SERVER if is_server else "engine"
        name = f"{kind}-{os.getpid()}-{os.urandom(6).hex()}{self._host}"
        descriptor = locks.hold(f"{self._folder}/{name}")
        self.engine = name
        try:
            yield name
        finally:
            self.engine = ""
            self._forget(name)
            os.close(descriptor)
            if self._reconciling is not None:
                os.close(self._reconciling)
                self._reconciling = None

    @property
    def is_reconciling(self) -> bool:
        return self._reconciling is not None

    def take_up_reconciling(self) -> bool:
        """Whether the engine that has entered is now the only one that reconciles assets."""
        if self._reconciling is None:
            self._reconciling = locks.take(f"{self._folder}/.reconciler")
        return self._reconciling is not None

    def still_reconciles(self) -> bool:
        """Unlike a file lock, a lease can be lost. Ask in the transaction that relies on it."""
        return self.is_reconciling

    def fence_for(self, launch: Launch) -> Sequence[str]:
        """The lease that it runs under, if other hosts could take over."""
        return ()

    def is_alive(self, engine: str) -> bool:
        return locks.is_held(f"{self._folder}/{engine}")

    def servers(self) -> list[str]:
        names = sorted(locks.names_in(self._folder))
        return [name for name in names if name.startswith(_SERVER) and self.is_alive(name)]

    def _forget(self, engine: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self._folder}/{engine}")
