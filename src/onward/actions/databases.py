"""Opening a Connection's database, and asking it one query."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any

from onward.core.variables import expand
from onward.definitions.assets.dbt_profiles import render_setting

if TYPE_CHECKING:
    import apsw
    import duckdb
    import psycopg

MAX_ROWS = 1000
_SET_LOCAL = "SELECT set_config(%s, %s, true)"
_CONNECT_SECONDS = 30

Rows = list[tuple[Any, ...]]


class Missing(Exception):
    """The file, table or row that a query reads is not there, which is for a sync to mend."""


class Unanswered(Exception):
    """The database could not be reached, or could not run the query."""


def fetch(source: Mapping[str, Any], query: str) -> Rows:
    """Returns up to MAX_ROWS + 1 rows, from a connection that the database keeps from writing."""
    if source["type"] == "postgres":
        return _postgres(source, query)
    if not os.path.lexists(path := file_of(source)):
        raise Missing(f"{path} does not exist")
    return (_duckdb if source["type"] == "duckdb" else _sqlite)(path, query, source["timeout"])


def file_of(source: Mapping[str, Any]) -> str:
    return os.path.expanduser(expand(source["path"], os.environ))


def open_sqlite(path: str, timeout: float, only_reads: bool) -> "apsw.Connection":
    import apsw

    to_write = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
    connection = apsw.Connection(path, flags=apsw.SQLITE_OPEN_READONLY if only_reads else to_write)
    connection.set_busy_timeout(min(int(timeout * 1000), 2**31 - 1))
    # Otherwise a misspelt "column" is taken for a string.
    connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 0)
    return connection


def open_duckdb(path: str, timeout: float, only_reads: bool) -> "duckdb.DuckDBPyConnection":
    import duckdb

    give_up_at = time.monotonic() + timeout * 0.9  # in time to say why
    while True:
        try:
            return duckdb.connect(path, read_only=only_reads).execute("SET TimeZone = 'UTC'")
        except duckdb.Error as error:
            if "Could not set lock" not in str(error) or time.monotonic() > give_up_at:
                raise
        time.sleep(0.1)  # another process has the file


def open_postgres(source: Mapping[str, Any], only_reads: bool) -> "psycopg.Connection[Any]":
    """Connects to PostgreSQL, and begins a transaction whose time zone is UTC.

    It prepares no statement and sets nothing for longer, since the session may be a pool's.
    """
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

    try:
        settings: dict[str, Any] = (
            conninfo_to_dict(expand(source["url"], os.environ))
            if "url" in source
            else _profile(source)
        )
    except psycopg.Error:
        # Its message would quote the address, password and all.
        raise Unanswered("the url is not like postgresql://user:password@host/database") from None
    schema = settings.pop("schema", None)
    settings.setdefault("connect_timeout", int(max(2, min(source["timeout"], _CONNECT_SECONDS))))
    settings["client_encoding"] = "UTF8"  # or a SQL_ASCII database gives its text as bytes
    try:
        connection = psycopg.connect(**settings, prepare_threshold=None)
    except psycopg.Error as error:
        says, password = first_line(error), settings.get("password")
        raise Unanswered(says.replace(password, "***") if password else says) from None
    connection.read_only = only_reads or None
    for name, value in {"TimeZone": "UTC", "search_path": schema}.items():
        if value:
            connection.execute(_SET_LOCAL, [name, value])
    return connection


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _sqlite(path: str, query: str, timeout: float) -> Rows:
    import apsw

    try:
        with closing(open_sqlite(path, timeout, only_reads=True)) as connection:
            rows = zip(connection.execute(query), range(MAX_ROWS + 1), strict=False)
            return [tuple(row) for row, _ in rows]
    except apsw.Error as error:
        raise (Missing if "no such table" in str(error) else Unanswered)(error) from None


def _duckdb(path: str, query: str, timeout: float) -> Rows:
    import duckdb

    try:
        with open_duckdb(path, timeout, only_reads=True) as connection:
            return connection.execute(query).fetchmany(MAX_ROWS + 1)
    except duckdb.Error as error:
        says = first_line(error)
        is_missing = re.match(r"Catalog Error: Table with name .* does not exist", says)
        raise (Missing if is_missing else Unanswered)(says) from None


def _postgres(source: Mapping[str, Any], query: str) -> Rows:
    import psycopg

    milliseconds = str(min(int(source["timeout"] * 1000) + 1, 2**31 - 1))
    try:
        with closing(open_postgres(source, only_reads=True)) as connection:
            connection.execute(_SET_LOCAL, ["statement_timeout", milliseconds])
            # A cursor on the server takes one statement only, and sends only the rows asked for.
            with connection.cursor("onward") as cursor:
                return cursor.execute(query).fetchmany(MAX_ROWS + 1)
    except psycopg.Error as error:
        # A misspelt alias has the same SQLSTATE as a missing table.
        is_missing = error.sqlstate == "42P01" and error.diag.source_function != "errorMissingRTE"
        raise (Missing if is_missing else Unanswered)(first_line(error)) from None


def _profile(source: Mapping[str, Any]) -> dict[str, str]:
    seen = {**os.environ, **{k: expand(value, os.environ) for k, value in source["env"].items()}}
    aliases = {"pass": "password", "database": "dbname"}
    return {
        aliases.get(k, k): render_setting(value, seen) for k, value in source["profile"].items()
    }
