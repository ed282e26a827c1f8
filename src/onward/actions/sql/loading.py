"""Loading a file's rows into a table.

Each database has its own guesses about text: PostgreSQL reads 01.03.2026 as a day in January,
DuckDB rounds 1.5 into an integer, and SQLite keeps 12,50 as text among numbers. So every value is
checked against its column first, and goes in as text that all three read alike.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

from onward.actions.sql.transactions import Transaction
from onward.core.rows.cells import ISO_TIME
from onward.core.rows.files import is_table, read_rows
from onward.core.rows.reading import BadRows, Reading, matching_name
from onward.definitions.scalars import describe
from onward.definitions.steps.sql import mistake_in_table
from onward.errors import did_you_mean

_KINDS = {
    "large whole": r"u?hugeint|ubigint",
    "whole": r"u?(tiny|small|medium|big)?int(eger|\d+)?|unsigned big int",
    "number": r"numeric|decimal|number|real|double( precision)?|float\d*|money",
    "flag": r"bool(ean)?",
    "time with zone": r"timestamptz|timestamp with time zone",
    "day": r"date",
    "time": r"datetime|timestamp(_\w+| without time zone)?",
    "json": r"jsonb?",
    "text": r"text|clob|n?(var|bp)?char(acter)?( varying)?",
    "list of whole": r"u?(tiny|small|big|huge)?int(eger)?(\[\d*\])+",
    "nested": r"(?!json).*\]|struct|map",
    "any": r"|any",  # SQLite converts nothing for such a column
}
_WHOLE = re.compile(r"([-+]?[0-9]+)(\.0*)?")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.0*[1-9]|e-")
_ESCAPE = re.compile(r"\\u....|\\.")
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), "1") | dict.fromkeys(
    ("false", "f", "no", "n", "0"), "0"
)
_DECIMAL_HINT = 'set decimal to "," or "." to say how numbers are written'
_READ_AS = dict.fromkeys(("large whole", "whole", "number"), "number") | dict.fromkeys(
    ("text", "json"), "text"
)


def load(transaction: Transaction, stated: Mapping[str, Any]) -> int:
    """Adds the rows of a file to a table, and returns their count."""
    file, table = Path(str(stated["file"])), str(stated["table"])
    if why := mistake_in_table(table):
        raise ValueError(f"table: {why}")
    reading = Reading.among(stated)
    if not isinstance(reading.sheet, str | None):  # a template may give a year
        reading = reading._replace(sheet=str(reading.sheet))
    kinds = {name: _kind(declared) for name, declared in transaction.columns_of(table)}
    types: dict[str, str | None] = {}
    sources: dict[str, str] = {}

    def match(names: list[str]) -> None:
        sources.update(_sources(stated["columns"], names, kinds, file.name, table) if names else {})
        types.update(dict.fromkeys(names, "text"))  # so that one which is left out is left alone
        types.update({name: _READ_AS.get(kinds[column]) for column, name in sources.items()})

    if not (has_header := is_table(file)):
        match(_names_in(file, reading))
    rows = read_rows(file, reading, match, types)
    if (first := next(rows, None)) is None:
        if has_header and not sources:
            raise BadRows(f"{file.name} is empty, without even a header")
        return 0
    if not sources:
        raise BadRows(f"{file.name} has no columns")
    fits = [(name, _fitter(kinds[column], has_header)) for column, name in sources.items()]
    count, absent = 0, "" if has_header else None

    def values() -> Iterator[list[Any]]:
        nonlocal count
        row = first
        while row is not None:
            count += 1
            cells = []
            for name, fit in fits:
                value = row.get(name)
                try:
                    cells.append(None if value == absent else fit(value))
                except ValueError as error:
                    at = f"{file.name}, row {count}, column '{name}'"
                    raise BadRows(f"{at}: {describe(value)} is not {error}") from None
            yield cells
            row = next(rows, None)

    transaction.copy(table, list(sources), values())
    return count


def _kind(declared: str) -> str:
    name = re.sub(r"\s*\(.*\)", "", declared.lower())
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, name)), "other")


def _names_in(file: Path, reading: Reading) -> list[str]:
    """Returns the keys of all the rows of a JSON Lines file, since any row may lack some."""
    names: dict[str, Any] = {}
    for number, row in enumerate(read_rows(file, reading._replace(date_format=None)), 1):
        if not isinstance(row, dict):
            raise BadRows(f"{file.name}, row {number}: expected a mapping, not {describe(row)}")
        names.update(row)
        if len(names) > 100_000:
            raise BadRows(f"{file.name} is over the limit of 100,000 different keys")
    return list(names)


def _sources(
    wanted: Mapping[str, Any] | None,
    names: list[str],
    columns: Mapping[str, str],
    file: str,
    table: str,
) -> dict[str, str]:
    """Returns the name in the file of each column of the table that is to be filled."""
    sources: dict[str, str] = {}
    for target, source in (wanted or {name: name for name in names}).items():
        if (name := matching_name(str(source), names)) is None:
            raise BadRows(f"{file} has no column '{source}'{did_you_mean(str(source), names)}")
        if (column := matching_name(target, columns)) is None:
            way = "" if wanted else " (say which to load with columns: {IN_TABLE: IN_FILE, …})"
            raise BadRows(f"{table} has no column '{target}'{way}{did_you_mean(target, columns)}")
        if sources.setdefault(column, name) != name:
            raise BadRows(
                f"{file} has both '{sources[column]}' and '{name}'; choose one with columns"
            )
    return sources


def _fitter(kind: str, is_text: bool) -> Callable[[Any], str | float]:
    """Returns a function that gives a value as its column takes it, or raises ValueError."""
    fit = _FITS.get(kind, str)
    if is_text:
        return fit

    def fit_json(value: Any) -> str | float:
        if kind == "any" and isinstance(value, int | float):
            return value
        if isinstance(value, str) and kind != "json":
            return fit(value)
        text = json.dumps(value, ensure_ascii=False)
        if kind == "list of whole" and _FRACTION.search(text):
            raise ValueError("a list of whole numbers")
        # DuckDB would read a line break's escape as the letter n.
        return _ESCAPE.sub(_unescaped, text) if kind == "nested" else fit(text)

    return fit_json


def _unescaped(escape: re.Match[str]) -> str:
    return escape[0] if escape[0][1] in '"\\' else str(json.loads(f'"{escape[0]}"'))


def _whole(text: str) -> str:
    whole = _large_whole(text)
    if len(whole) > 18 and not -(2**63) <= Decimal(whole) < 2**63:  # SQLite would round it
        raise ValueError("a whole number of 64 bits; load it into a column of text")
    return whole


def _large_whole(text: str) -> str:
    if found := _WHOLE.fullmatch(text):
        return found[1]
    if text.lower() in ("true", "false"):  # which is how SQLite keeps them
        return _flag(text)
    raise ValueError("a whole number" + f"; {_DECIMAL_HINT}" * ("," in text or " " in text))


def _number(text: str) -> str:
    if _NUMBER.fullmatch(text):
        return str(text)
    raise ValueError(f"a number; {_DECIMAL_HINT}, or load it into a column of text")


def _flag(text: str) -> str:
    if flag := _FLAGS.get(text.lower()):
        return flag
    raise ValueError("true or false; load it into a column of text")


def _time_with_zone(text: str) -> str:
    _read_time(text)
    return str(text)


def _time(text: str) -> str:
    """A column with no zone would drop an offset, so a time that has one is made UTC."""
    at = _read_time(text)
    return at.astimezone(UTC).replace(tzinfo=None).isoformat() if at.tzinfo else str(text)


def _day(text: str) -> str:
    if (at := _read_time(text)).time() != time.min:
        raise ValueError("a date alone; load it into a column of timestamps")
    return at.date().isoformat()


def _read_time(text: str) -> datetime:
    if ISO_TIME.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    raise ValueError('a date such as 2026-03-14; set dateFormat, such as "%d.%m.%Y"')


_FITS: dict[str, Callable[[str], str]] = {
    "large whole": _large_whole,
    "whole": _whole,
    "number": _number,
    "flag": _flag,
    "day": _day,
    "time": _time,
    "time with zone": _time_with_zone,
}
