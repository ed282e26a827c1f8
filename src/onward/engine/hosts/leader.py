"""The leader among several hosts: the live engine that holds the role in the ledger."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from onward.errors import OnwardError
from onward.ledger.backends.base import Database
from onward.ledger.hosts import RECONCILER, Leases
from onward.runners.liveness.engines import LiveEngines


class RoleLeader:
    """A `Leader` that loses the lead when its host's lease runs out and another engine takes it."""

    def __init__(self, database: Database, engines: LiveEngines) -> None:
        self._database, self._leases = database, Leases(database)
        self._engines = engines
        self.is_leading = False

    @contextmanager
    def candidacy(self, engine: str, *, is_server: bool) -> Iterator[None]:
        try:
            yield
        finally:
            self.is_leading = False
            with suppress(OnwardError):  # or else it goes with the lease
                self._leases.drop_role(RECONCILER, engine)

    def take_lead(self) -> bool:
        if not self.is_leading and not self._has_rival():
            # This runs alone, so the old leader cannot be deposed in the middle of a transaction.
            with self._database.transaction():
                if not self._has_rival():
                    for holder in self._leases.engines(RECONCILER):
                        self._leases.drop_role(RECONCILER, holder)
                    self._leases.take_role(RECONCILER, self._engines.own)
            self.is_leading = self._has_role()
        return self.is_leading

    def still_leads(self) -> bool:
        self.is_leading = self.is_leading and self._has_role()
        return self.is_leading

    def _has_role(self) -> bool:
        return self._leases.engines(RECONCILER) == [self._engines.own]

    def _has_rival(self) -> bool:
        engines, holders = self._engines, self._leases.engines(RECONCILER)
        return any(name != engines.own and engines.is_alive(name) for name in holders)
