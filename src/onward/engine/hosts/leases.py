"""Which engines are alive when there are several hosts.

A host is a state folder on one machine. Its own engines are judged by their file locks, and all
others by their host's lease, which each engine of that host renews.
"""

import logging
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from onward.core.attempts import Launch
from onward.errors import LeaseLapsed, OnwardError, in_words
from onward.ledger.backends.postgres import Postgres
from onward.ledger.hosts import RECONCILER, SERVER, Leases
from onward.runners.liveness.engines import LiveEngines
from onward.runners.liveness.fence_writer import FenceWriter

_RETRY_SECONDS = 0.1

_log = logging.getLogger("onward")


def host_name(base: str) -> str:
    """Returns the suffix of the names of this host's engines and keepers."""
    with suppress(FileExistsError):
        os.symlink(os.urandom(4).hex(), f"{base}-host")  # whole or absent, however many race
    machine = re.sub(r"[^\w-]", "-", socket.gethostname())[:64]
    return f"@{machine}-{os.readlink(f'{base}-host')}"


def host_of(name: str) -> str:
    return f"@{name.partition('@')[2]}"


class HostLeases(LiveEngines):
    """The live engines of every host. While one is entered, a thread renews this host's lease."""

    def __init__(
        self,
        base: str,
        host: str,
        database: Postgres,
        seconds: float,
        on_queued: Callable[[], None],
    ) -> None:
        super().__init__(f"{base}-engines", host)
        self._database, self._leases = database, Leases(database)
        self._lease = FenceWriter(f"{base}-lease", seconds)
        self._seconds = seconds
        self._on_queued = on_queued

    @contextmanager
    def enter(self, *, is_server: bool) -> Iterator[str]:
        stopped = threading.Event()
        with super().enter(is_server=is_server) as name:
            self._leases.forget_old()
            self._renew(self._leases, is_server)
            threading.Thread(target=self._keep, args=[is_server, stopped], daemon=True).start()
            try:
                yield name
            finally:
                stopped.set()
                with suppress(OnwardError):  # or else it goes with the lease
                    self._leases.drop_role(SERVER, name)

    def is_here(self, engine: str) -> bool:
        """Tells whether it ran on this disk, which may have had another machine's name then."""
        return host_of(engine) == self._host or os.path.exists(f"{self._folder}/{engine}")

    def is_alive(self, engine: str) -> bool:
        return self._is_alive(engine, self._leases)

    def servers(self) -> list[str]:
        return [name for name in self._leases.engines(SERVER) if self.is_alive(name)]

    def fence_for(self, launch: Launch) -> Sequence[str]:
        """Puts a launch under this host's lease. Ask before its attempt is committed."""
        if fence := self._lease.fence():
            return fence
        raise LeaseLapsed("this host's lease has run out, and is yet to be renewed")

    def _is_alive(self, engine: str, leases: Leases) -> bool:
        if self.is_here(engine):
            return super().is_alive(engine)
        return host_of(engine) in leases.live_hosts()

    def _renew(self, leases: Leases, is_server: bool) -> None:
        with self._lease.renewing():
            leases.renew(self._host, self._seconds)
        if is_server and (engine := self.own):
            leases.take_role(SERVER, engine)
        # While this host's lease lasts, only it can tell the others which of its engines died.
        for role in (SERVER, RECONCILER):
            for name in leases.engines(role):
                if (role == SERVER or self.is_here(name)) and not self._is_alive(name, leases):
                    leases.drop_role(role, name)

    def _keep(self, is_server: bool, stopped: threading.Event) -> None:
        """Renews the lease on a connection of its own, which waits for no transaction."""
        told = None
        while not stopped.is_set():
            try:
                with closing(self._database.another()) as database:
                    while not stopped.is_set():
                        self._renew(Leases(database), is_server)
                        told = None
                        self._listen(database, time.monotonic() + self._lease.renewal_seconds)
            except Exception as error:  # whatever it is, this thread has to go on
                if (why := in_words(error)) != told and not stopped.is_set():
                    _log.warning("This host's lease could not be renewed: %s.", told := why)
            stopped.wait(_RETRY_SECONDS)

    def _listen(self, database: Postgres, until: float) -> None:
        while (seconds := until - time.monotonic()) > 0:
            if database.hear_of_queue(seconds):
                self._on_queued()
