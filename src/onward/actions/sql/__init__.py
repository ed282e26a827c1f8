"""This package does the work of a `sql` step: statements and a load, in one transaction.

All else that can fail comes before the commit, so a failure is harmless unless it leaves the
outcome of the commit unknown.
"""

import json
import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import chdir, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from onward.actions.atomic_file import artifact_named, drafting
from onward.actions.databases import first_line
from onward.actions.sql import loading
from onward.actions.sql.lists import refusal_in, with_lists_spread
from onward.actions.sql.transactions import TRANSACTIONS, Transaction
from onward.actions.sql.values import plain
from onward.core.attempts import MAX_OUTPUT_BYTES
from onward.core.context import project_folder
from onward.core.variables import conceal
from onward.definitions.assets.connections import Target, resolve
from onward.definitions.assets.load import read_resources
from onward.definitions.problems import InvalidDefinition
from onward.definitions.settings.model import read_settings
from onward.definitions.steps.sql import SUFFIXES
from onward.definitions.steps.sql_statements import Statement, mistake_in, statements_of
from onward.errors import Refused, StepFailed, did_you_mean

_WAIT_SECONDS = 60  # for a connection, or for another writer of a file

Row = dict[str, Any]


class _Script(NamedTuple):
    """The statements under one key of the step, and the values of their parameters."""

    key: str
    statements: list[Statement]
    values: Row


def run(
    connection: str,
    query: str | None,
    with_: Row,
    save_as: str | None,
    before: str | None = None,
    load: Row | None = None,
) -> Row:
    with chdir(project_folder()):  # a Connection's paths mean the same to every step
        artifact = None if save_as is None else artifact_named(save_as, SUFFIXES)
        with _harmless("connection"):
            database = _database(Path.cwd(), connection)
        first = _script("before", before, database.type, with_)
        last = _script("query", query, database.type, with_)
        return _run(database, first, load, last, artifact)


def _script(key: str, query: str | None, database: str, given: Row) -> _Script:
    if query is None:
        return _Script(key, [], {})
    with _harmless(key):
        query, values = with_lists_spread(query, database, given)
    statements = statements_of(query, database)
    if why := mistake_in(statements, values):
        raise StepFailed(f"{key}: {why}", is_harmless=True)
    return _Script(key, statements, values)


def _run(
    database: Target, before: _Script, load: Row | None, query: _Script, artifact: Path | None
) -> Row:
    source = {"type": database.type, "timeout": _WAIT_SECONDS, **database.address}
    with _harmless("connection", source):
        only_reads = not load and all(statement.only_reads for statement in query.statements)
        transaction = TRANSACTIONS[database.type](source, only_reads)
    with closing(transaction), closing(_rows(transaction, query, source)) as rows:
        output: Row = {}
        if load:
            for _ in _rows(transaction, before, source):
                pass
            with _harmless("load", source):
                output["loaded"] = transaction.changed = loading.load(transaction, load)
        output = (_saved(rows, artifact) if artifact else _gathered(rows)) | output
        try:
            transaction.commit()
        except Exception as error:
            if artifact:
                artifact.unlink()
            is_refused = transaction.is_refusal(error)
            what = "the commit was refused" if is_refused else "it may or may not have committed"
            raise _failure(what, error, source, is_harmless=is_refused) from None
    return output | {"count": output["count"] or transaction.changed}


def _database(project: Path, name: str) -> Target:
    resources = read_resources(project / read_settings(project).resources_dir, project)
    database = None
    if connection := resources.connections.get(name):
        origins = [o.spec for o in resources.origins.values() if o and o.spec.connection == name]
        folder = project / Path(origins[0].project_dir).expanduser() if origins else None
        database = resolve(connection, project, folder, origins[0].env if origins else {})
    if database is None:
        if resources.problems:
            raise InvalidDefinition(resources.problems)
        raise Refused(f"no Connection is named '{name}'{did_you_mean(name, resources.connections)}")
    if why := database.why_not_queryable():
        raise Refused(why)
    return database


@contextmanager
def _harmless(field: str, source: Mapping[str, Any] | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _failure(field, error, source, is_harmless=True) from None


def _failure(
    what: str, error: Exception, source: Mapping[str, Any] | None, *, is_harmless: bool
) -> StepFailed:
    # Later lines quote the query, or the values of a row.
    says = first_line(error) if source else str(error)
    # A driver's classes do not tell an unknown commit from a database that is down.
    causes = [kind.__name__ for kind in type(error).__mro__[:-1]] if is_harmless else ["NoReply"]
    says = conceal(refusal_in(says) or says, [json.dumps(source)], os.environ)
    return StepFailed(f"{what}: {says}", causes=causes, is_harmless=is_harmless)


def _rows(
    transaction: Transaction, script: _Script, source: Mapping[str, Any]
) -> Generator[Row, None, None]:
    """Runs every statement, and yields the rows of the last."""
    key, statements, given = script
    for number, statement in enumerate(statements, 1):
        values = [_bound(given[name]) for name in statement.parameters]
        with _harmless(f"{key}, statement {number}" if statements[1:] else key, source):
            for names, row in transaction.run(statement, values):
                if number == len(statements):
                    yield _named(names, row)


def _bound(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _named(names: list[str], values: tuple[Any, ...]) -> Row:
    row = dict(zip(names, map(plain, values), strict=True))
    if len(row) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"two columns are named '{repeated}'; rename one with AS")
    return row


def _gathered(rows: Iterator[Row]) -> Row:
    """Collects rows as the output. Past its size limit it is dropped, so the rest are counted."""
    kept, size, count = [], 0, 0
    for row in rows:
        count += 1
        if size <= MAX_OUTPUT_BYTES:
            kept.append(row)
            size += len(json.dumps(row, ensure_ascii=False))
    if size > MAX_OUTPUT_BYTES:
        print(f"These {count:,} rows are over the limit of 1 MiB; keep them with saveAs.")
    return {"rows": kept, "count": count}


def _saved(rows: Iterator[Row], artifact: Path) -> Row:
    count = 0
    with drafting(artifact) as draft, draft.open("w", encoding="utf-8") as stream:
        for row in rows:
            count += 1
            stream.write(json.dumps(row, ensure_ascii=False) + "\n")
    return {"file": str(artifact), "count": count}
