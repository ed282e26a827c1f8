"""A transaction on each kind of database. One that is closed before its commit is rolled back."""

import os
import re
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from typing import Any, Protocol

from onward.actions.databases import file_of, open_duckdb, open_postgres, open_sqlite
from onward.core.context import context
from onward.definitions.steps.sql_statements import Statement

Rows = Generator[tuple[list[str], tuple[Any, ...]], None, None]
"""The rows of a statement, each with the names of its columns."""

Texts = Iterable[Sequence[str | None]]
"""Rows to load, whose values the database converts to the types of their columns."""

_BATCH = 1000
_ROWS_IN_A_COPY = 122_880  # DuckDB's row group, which it can write out before the commit


class Transaction(Protocol):
    """One transaction on a connection of its own. It begins when it is built."""

    changed: int
    """How many rows the last statement changed, if it gave none."""

    def __init__(self, source: Mapping[str, Any], only_reads: bool) -> None: ...

    def run(self, statement: Statement, values: list[Any]) -> Rows: ...

    def columns_of(self, table: str) -> list[tuple[str, str]]:
        """Returns the name and the declared type of each column."""

    def copy(self, table: str, columns: list[str], rows: Texts) -> None:
        """Adds rows by the database's own path for many."""

    def commit(self) -> None: ...

    def is_refusal(self, error: Exception) -> bool:
        """Tells whether a commit that raised this error has certainly not happened."""

    def close(self) -> None: ...


def _file(source: Mapping[str, Any], only_reads: bool) -> str:
    if not os.path.exists(path := file_of(source)) and only_reads:
        raise FileNotFoundError(f"{path} does not exist")
    return path


def _target(table: str, columns: list[str]) -> str:
    quoted = ('"' + column.replace('"', '""') + '"' for column in columns)
    return f"{table} ({', '.join(quoted)})"


class Sqlite:
    changed = 0

    def __init__(self, source: Mapping[str, Any], only_reads: bool) -> None:
        self._connection = open_sqlite(_file(source, only_reads), source["timeout"], only_reads)
        self._connection.pragma("foreign_keys", True)  # a transaction could not turn it on
        # A reader that turns writer is refused at once if the file is busy, with no waiting.
        self._connection.execute("begin" if only_reads else "begin immediate")

    def run(self, statement: Statement, values: list[Any]) -> Rows:
        before, names = self._connection.total_changes(), None
        with closing(self._connection.execute(statement.text, values)) as cursor:
            try:
                for row in cursor:
                    names = names or [name for name, _ in cursor.get_description()]
                    yield names, tuple(row)
            except UnicodeDecodeError:
                raise ValueError(
                    "a row has text that is not UTF-8; cast that column as blob"
                ) from None
        has_changed = self._connection.total_changes() > before
        self.changed = self._connection.changes() if has_changed else 0

    def columns_of(self, table: str) -> list[tuple[str, str]]:
        from apsw.ext import query_info

        columns = query_info(self._connection, f"select * from {table}").description
        return [(name, declared or "") for name, declared in columns]

    def copy(self, table: str, columns: list[str], rows: Texts) -> None:
        marks = ", ".join("?" * len(columns))
        insert = f"insert into {_target(table, columns)} values ({marks})"
        self._connection.executemany(insert, map(tuple, rows))

    def commit(self) -> None:
        self._connection.execute("commit")

    def is_refusal(self, error: Exception) -> bool:
        return self._connection.in_transaction

    def close(self) -> None:
        self._connection.close(force=True)


class Duckdb:
    changed = 0

    def __init__(self, source: Mapping[str, Any], only_reads: bool) -> None:
        self._connection = open_duckdb(_file(source, only_reads), source["timeout"], only_reads)
        self._connection.begin()

    def run(self, statement: Statement, values: list[Any]) -> Rows:
        result = self._connection.execute(statement.text, values)
        names = [column[0] for column in result.description]
        # It reports on a change as if that were a query.
        is_report = names in (["Count"], ["Success"])
        if is_report and not statement.only_reads and "returning" not in statement.words:
            self.changed = sum(row[0] for row in result.fetchall() if names == ["Count"])
            return
        self.changed = 0
        for row in chain.from_iterable(iter(lambda: result.fetchmany(_BATCH), [])):
            yield names, row

    def columns_of(self, table: str) -> list[tuple[str, str]]:
        columns = self._connection.execute(f"select * from {table} limit 0").description
        return [(column[0], str(column[1])) for column in columns]

    def copy(self, table: str, columns: list[str], rows: Texts) -> None:
        """Copies through a plain CSV file, since binding values a row at a time is very slow."""
        from duckdb import ConversionException

        file, lines = context().checkpoint / "load.csv", map(_csv_line, rows)
        # Left to itself, it takes the first line break that it meets, even in a cell, for all.
        options = r"auto_detect false, header false, allow_quoted_nulls false, new_line '\n'"
        copy = f"copy {_target(table, columns)} from ? (format csv, {options})"
        try:
            for first in lines:
                with file.open("w", encoding="utf-8", newline="") as stream:
                    stream.writelines(chain([first], islice(lines, _ROWS_IN_A_COPY - 1)))
                self._connection.execute(copy, [str(file)])
        except ConversionException as error:  # whose first line names only a line of that file
            cause = re.search(r"^Error when converting column .*", str(error), re.M)
            raise ConversionException(cause[0] if cause else str(error)) from None
        finally:
            file.unlink(missing_ok=True)

    def commit(self) -> None:
        self._connection.commit()

    def is_refusal(self, error: Exception) -> bool:
        return type(error).__name__ in ("TransactionException", "ConstraintException")

    def close(self) -> None:
        self._connection.close()


def _csv_line(row: Sequence[str | None]) -> str:
    """Quotes every value, which the `csv` module cannot do while it leaves nulls bare."""
    return ",".join("" if v is None else '"' + v.replace('"', '""') + '"' for v in row) + "\n"


def _or_text(loader: Any) -> Any:
    """Makes a loader give PostgreSQL's own text for what Python cannot hold, such as infinity."""
    from psycopg import DataError
    from psycopg.adapt import Loader

    class OrText(Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            self._load = loader(oid, context).load

        def load(self, data: Any) -> Any:
            try:
                return self._load(data)
            except (DataError, NotImplementedError, OverflowError):
                return bytes(data).decode()

    return OrText


class Postgres:
    changed = 0

    def __init__(self, source: Mapping[str, Any], only_reads: bool) -> None:
        import psycopg

        # Even a SELECT may write here, through a function.
        self._connection = open_postgres(source, only_reads=False)
        adapters = self._connection.adapters
        for name in ("date", "time", "timetz", "timestamp", "timestamptz", "interval"):
            loader = adapters.get_loader(adapters.types[name].oid, psycopg.pq.Format.TEXT)
            adapters.register_loader(name, _or_text(loader))
        # Otherwise the query of a step that was killed runs on, and keeps its locks.
        with suppress(psycopg.Error), self._connection.transaction():
            self._connection.execute("set local client_connection_check_interval = 1000")

    def run(self, statement: Statement, values: list[Any]) -> Rows:
        from psycopg import RawCursor, capabilities
        from psycopg.types.numeric import Int4

        # The driver would send a smallint, and 200 * 200 would overflow.
        values = [Int4(v) if type(v) is int and abs(v) < 2**31 else v for v in values]
        cursor, names = RawCursor(self._connection), None
        if statement.only_reads:
            size = _BATCH if capabilities.has_stream_chunked() else 1
            rows = cursor.stream(statement.text, values, size=size)
        else:
            cursor.execute(statement.text, values)
            rows = iter(cursor if cursor.description else ())
        for row in rows:
            names = names or [column.name for column in cursor.description or ()]
            yield names, row
        self.changed = 0 if statement.only_reads else max(cursor.rowcount, 0)

    def columns_of(self, table: str) -> list[tuple[str, str]]:
        columns = self._connection.execute(f"select * from {table} limit 0").description
        return [(column.name, column.type_display) for column in columns or ()]

    def copy(self, table: str, columns: list[str], rows: Texts) -> None:
        with self._connection.cursor().copy(f"copy {_target(table, columns)} from stdin") as copy:
            for row in rows:
                copy.write_row(row)

    def commit(self) -> None:
        # A pool such as PgBouncer drops a session whose client leaves in a transaction. So no
        # other client gets what the query has left there, such as a SET or a temporary table.
        self._connection.execute("commit; begin")

    def is_refusal(self, error: Exception) -> bool:
        """Tells whether the error is a broken constraint, a serialization failure or a deadlock."""
        return (getattr(error, "sqlstate", None) or "").startswith(("23", "40001", "40P01"))

    def close(self) -> None:
        self._connection.close()


TRANSACTIONS: dict[str, type[Transaction]] = {
    "sqlite": Sqlite,
    "duckdb": Duckdb,
    "postgres": Postgres,
}
