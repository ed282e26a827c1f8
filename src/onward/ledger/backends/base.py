"""What the ledger needs of a database. Its SQL is the same for all, with `?` for each value."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

PATIENCE_SECONDS = 60.0

Names = tuple[str, ...]
Rows = Sequence[Sequence[Any]]


class Database(ABC):
    """One connection, for one thread at a time. A commit is on disk when it returns."""

    name: str
    """For messages, so it holds no password."""
    address: str
    """For `connect`."""
    has_search_index = False

    @abstractmethod
    def another(self) -> "Database":
        """Opens one more connection to the same ledger, even if this one is closed."""

    @abstractmethod
    def tables(self) -> set[str]: ...

    @abstractmethod
    def adopt(self) -> None:
        """Sets it up for writing, once it is known that this release may."""

    @abstractmethod
    def migrate(self, script: str) -> None:
        """Runs a migration, in which `{serial}` stands for a primary key that numbers itself.

        Only SQLite runs what is between `{sqlite}` and `{/sqlite}`.
        """

    @abstractmethod
    def wait_for_locks(self, seconds: float) -> None: ...

    @abstractmethod
    def rows(self, sql: str, values: Sequence[Any] = ()) -> list[Any]: ...

    @abstractmethod
    def run(self, sql: str, values: Sequence[Any] = ()) -> int:
        """Returns how many rows it changed."""

    @abstractmethod
    def insert(self, table: str, columns: Names, rows: Rows, on_conflict: str = "") -> None:
        """Adds any number of rows, in order, with one statement."""

    @abstractmethod
    def update(
        self, table: str, columns: Names, keys: Names, rows: Rows, also: str = "TRUE"
    ) -> int:
        """Changes any number of rows with one statement, and returns how many it found.

        Each row has the new values of `columns`, and then the values that `keys` must have.
        """

    @abstractmethod
    def transaction(
        self, *, writes: bool = True, is_shared: bool = False
    ) -> AbstractContextManager[None]:
        """Begins a transaction. One that writes is alone, unless it `is_shared` with others.

        A shared one may touch only the executions that it owns or claims. A transaction that
        begins inside another is part of that one.
        """

    @property
    @abstractmethod
    def is_in_transaction(self) -> bool: ...

    def version(self) -> int | None:
        """Returns a number that changes with every write by any connection, if it has one."""
        return None

    def gather(self) -> None:  # noqa: B027
        """Brings its writes into its one main file, as closing would, unless others are reading."""

    def require_in_place(self) -> None:  # noqa: B027
        """Raises LedgerGone if it has files, and a new connection would not open the same ones."""

    @abstractmethod
    def close(self) -> None: ...

    # The rest is for a database in which transactions can be shared, and engines can listen.

    def claiming(self, select: str) -> str:
        """Makes that query pass over the rows that another transaction is claiming."""
        return select

    def keep_order(self) -> None:  # noqa: B027
        """From here on, goes after or before each other transaction that calls this.

        So numbered rows become visible in order, and a count that is read now holds at the commit.
        """

    def announce_queue(self) -> None:  # noqa: B027
        """At the commit, tells other engines that there is work."""
