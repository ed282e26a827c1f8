"""Pieces of SQL that every table needs: a record's fields as columns, and reading by pages."""

from collections.abc import Callable, Iterable, Mapping, Sized
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

from onward.ledger.backends.base import Database

LIMIT = "LIMIT CAST(? AS BIGINT)"
"""For a query of every turn. With a bare `?`, SQLite plans the query anew each time it runs."""


def placeholders(values: Sized) -> str:
    """Returns a `?` for each value or, with no values, a NULL, since `IN ()` is not standard."""
    return ", ".join("?" * len(values)) or "NULL"


def distinct_values(database: Database, table: str, column: str) -> list[str]:
    """Lists the values of an indexed text column, with one step through the index for each."""
    values, sql = [""], f"SELECT min({column}) FROM {table} WHERE {column} > ?"
    while following := database.rows(sql, values[-1:])[0][0]:
        values.append(following)
    return values[1:]


class Columns:
    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(names)
        self.values_of = attrgetter(*self.names)
        self.list = ", ".join(f'"{name}"' for name in self.names)
        self.placeholders = placeholders(self.names)
        self.from_excluded = ", ".join(f'"{name}" = excluded."{name}"' for name in self.names)


T = TypeVar("T")
U = TypeVar("U")


class Paging(NamedTuple):
    limit: int | None = None
    cursor: int | None = None  # the number of the last row of the page before
    newest_first: bool = False


class Page(NamedTuple, Generic[T]):
    items: list[T]
    cursor: int | None  # for the next page, if there is one

    def map(self, convert: Callable[[T], U]) -> "Page[U]":
        return Page([convert(item) for item in self.items], self.cursor)


def read_page(
    database: Database, table: str, columns: str, filters: Mapping[str, Any], paging: Paging
) -> Page[Any]:
    """`filters` has conditions, each with its value, a tuple of values, or None to leave it out."""
    order, beyond = ("DESC", "number < ?") if paging.newest_first else ("ASC", "number > ?")
    given = {
        k: value for k, value in {**filters, beyond: paging.cursor}.items() if value is not None
    }
    values = (v for value in given.values() for v in (value if type(value) is tuple else [value]))
    limit = paging.limit or 2**62
    rows = database.rows(
        f"SELECT number, {columns} FROM {table} WHERE {' AND '.join(given) or 'TRUE'}"
        f" ORDER BY number {order} LIMIT ?",
        [*values, limit + 1],
    )
    return Page([row[1:] for row in rows[:limit]], rows[limit - 1][0] if rows[limit:] else None)
