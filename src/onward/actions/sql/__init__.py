"""This package does the work of a `sql` step: it runs statements in one transaction.

All else that can fail comes before the commit, so a failure is harmless unless it leaves the
outcome of the commit unknown.
"""

import json
import math
import os
from base64 import b64encode
from collections.abc import Generator, Iterator, Mapping
from contextlib import chdir, closing, contextmanager
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from onward.actions.atomic_file import artifact_named, drafting
from onward.actions.sql.transactions import TRANSACTIONS, Transaction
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


def run(connection: str, query: str, with_: Row, save_as: str | None) -> Row:
    with chdir(project_folder()):  # a Connection's paths mean the same to every step
        return _run(connection, query, with_, save_as)


def _run(connection: str, query: str, with_: Row, save_as: str | None) -> Row:
    artifact = None if save_as is None else artifact_named(save_as, SUFFIXES)
    with _harmless("connection"):
        database = _database(Path.cwd(), connection)
    statements = statements_of(query, database.type)
    if why := mistake_in(statements, list(with_)):
        raise StepFailed(f"query: {why}", is_harmless=True)
    source = {"type": database.type, "timeout": _WAIT_SECONDS, **database.address}
    with _harmless("connection", source):
        only_reads = all(statement.only_reads for statement in statements)
        transaction = TRANSACTIONS[database.type](source, only_reads)
    with closing(transaction), closing(_rows(transaction, statements, with_, source)) as rows:
        output = _saved(rows, artifact) if artifact else _gathered(rows)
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
    says = str(error).strip().partition("\n")[0] if source else str(error)
    causes = [kind.__name__ for kind in type(error).__mro__[:-1]]
    says = conceal(says, [json.dumps(source)], os.environ)
    return StepFailed(f"{what}: {says}", causes=causes, is_harmless=is_harmless)


def _rows(
    transaction: Transaction, statements: list[Statement], given: Row, source: Mapping[str, Any]
) -> Generator[Row, None, None]:
    """Runs every statement, and yields the rows of the last."""
    for number, statement in enumerate(statements, 1):
        values = [_bound(given[name]) for name in statement.parameters]
        with _harmless(f"query, statement {number}" if statements[1:] else "query", source):
            for names, row in transaction.run(statement, values):
                if number == len(statements):
                    yield _named(names, row)


def _bound(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _named(names: list[str], values: tuple[Any, ...]) -> Row:
    row = dict(zip(names, map(_plain, values), strict=True))
    if len(row) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"two columns are named '{repeated}'; rename one with AS")
    return row


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Decimal):
        if not math.isfinite(value):
            return json.dumps(float(value))
        is_whole = isinstance(value, Decimal) and value == value.to_integral_value()
        return int(value) if is_whole else float(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else str(value)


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
