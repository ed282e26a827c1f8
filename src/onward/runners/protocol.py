"""What an engine needs of whatever runs its steps."""

from collections.abc import Callable, Collection, Container, Iterable
from typing import Protocol

from onward.core.attempts import Attempt, Launch, Receipt, Saying


class Runner(Protocol):
    """Starts, watches and stops attempts. It starts each launch once at most."""

    def assign(self, launch: Launch) -> Launch:
        """Names the keeper that will take it, which is committed with its attempt."""

    def launch(self, launches: Collection[Launch]) -> None: ...

    def tell(self, sayings: Collection[Saying]) -> None:
        """Answers the bodies of flows. An empty answer ends one."""

    def heard(self) -> list[Saying]:
        """Returns what those bodies have said since it was last asked."""

    def withhold(self, variables: Iterable[str]) -> None:
        """Keeps these variables, which hold Onward's own credentials, from all later steps."""

    def isolate(self, secrets: Iterable[str]) -> None:
        """Keeps just these variables from later steps, but for those whose workflow lists them."""

    def wait(self, seconds: float) -> list[Receipt]:
        """Returns as soon as there are receipts for this runner's own launches, or other news."""

    def observe(self, attempts: Iterable[Attempt], grace_seconds: float = 0) -> list[Receipt]:
        """Returns receipts for those that have ended, whoever launched them.

        An attempt that nobody runs and that left none is in doubt. What remains of its processes
        is gone by the time this says so.
        """

    def stop(self, attempts: Iterable[Attempt]) -> None:
        """Asks for them to be stopped. `observe` tells when they have."""

    def withdraw(self, attempts: Iterable[Attempt]) -> None:
        """Asks for these parts of a batch on this host to be left out, unless they have begun."""

    def report_waits(self, held: Container[str], tell: Callable[[Attempt, str], None]) -> None:
        """Tells once of each attempt that has long waited for a worker, and names its queue."""

    def has_artifacts(
        self, uid: str, step: str, files: Iterable[str], sizes: Iterable[int] = ()
    ) -> bool:
        """Tells whether all are there. One that is smaller than its size, if known, is not."""

    def stalled(self) -> str | None:
        """Says in words that its keeper does not respond, while that is so."""

    def tidy(self, keepers_in_use: Callable[[], set[str]]) -> None:
        """Drops what dead keepers left, once the ledger has no more need of it."""

    def close(self) -> None:
        """Steps that still run are left to their keeper."""
