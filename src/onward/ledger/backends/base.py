"""What the ledger needs of a database. Its SQL is the same for all, with `?` for each value."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

PATIENCE_SECONDS = 60.0


class Database(ABC):
    """One connection, for one thread at a time. A commit is on disk when it returns."""

    name: str
    """For messages, so it holds no password."""
    address: str
    """For `connect`."""

    @abstractmethod
    def tables(self) -> set[str]: ...

    @abstractmethod
    def adopt(self) -> None:
        """Sets it up for writing, once it is known that this release may."""

    @abstractmethod
    def migrate(self, script: str) -> None:
        """`{serial}` stands for a primary key that numbers itself."""

    @abstractmethod
    def wait_for_locks(self, seconds: float) -> None: ...

    @abstractmethod
    def rows(self, sql: str, values: Sequence[Any] = ()) -> list[Any]: ...

    @abstractmethod
    def run(self, sql: str, values: Sequence[Any] = ()) -> int:
        """Returns how many rows it changed."""

    @abstractmethod
    def run_each(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    @abstractmethod
    def transaction(
        self, *, writes: bool = True, is_shared: bool = False
    ) -> AbstractContextManager[None]:
        """Begins a transaction. One that writes is alone, unless it `is_shared` with others.

        Those may touch only executions that they own or claim. Inside another, it is part of that.
        """

    @abstractmethod
    def close(self) -> None: ...

    # The rest is for a database in which transactions can be shared, and engines can listen.

    def claiming(self, select: str) -> str:
        """Makes that query pass over the rows that another transaction is claiming."""
        return select

    def keep_order(self) -> None:  # noqa: B027
        """Makes the rows that are numbered from here on become visible in that order."""

    def announce_queue(self) -> None:  # noqa: B027
        """At the commit, tells other engines that there is work."""
