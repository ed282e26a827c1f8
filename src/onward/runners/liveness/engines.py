"""Which engines are alive on this host."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from onward.runners.liveness import locks

_SERVER = "server"


class LiveEngines:
    """The engines of one ledger, each of which locks a file in `folder` for as long as it lives.

    A name is never used twice, so an engine that is seen dead stays dead.
    """

    def __init__(self, folder: str, host: str = "") -> None:
        """`host` ends the names of its engines, where other hosts see them."""
        self._folder = folder
        self._host = host
        self.own = ""
        """The name of this process's engine, while it has one."""

    @contextmanager
    def enter(self, *, is_server: bool) -> Iterator[str]:
        """Yields the name of a new engine, which is alive until the block ends."""
        for name in locks.names_in(self._folder):
            if not self.is_alive(name):
                self._forget(name)
        kind = _SERVER if is_server else "engine"
        name = f"{kind}-{os.getpid()}-{os.urandom(6).hex()}{self._host}"
        descriptor = locks.hold(f"{self._folder}/{name}")
        self.own = name
        try:
            yield name
        finally:
            self.own = ""
            self._forget(name)
            os.close(descriptor)

    def is_alive(self, engine: str) -> bool:
        return locks.is_held(f"{self._folder}/{engine}")

    def servers(self) -> list[str]:
        names = sorted(locks.names_in(self._folder))
        return [name for name in names if name.startswith(_SERVER) and self.is_alive(name)]

    def _forget(self, engine: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self._folder}/{engine}")
