"""Reading the rows of a JSON Lines or CSV file, one at a time."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

MAX_LINE_CHARACTERS = 1 << 20

_JSON_LINES = (".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv")
_SEPARATORS = ",;\t"
_QUOTED = re.compile(r'"[^"]*(?:"|$)')
_WITH_DECIMAL_COMMA = re.compile(r"-?(\d+|\d{1,3}(\.\d{3})+),\d+")
_WITH_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(\.\d{3})+")


class BadRows(ValueError):
    pass


def is_table(file: Path) -> bool:
    """Tells whether a file is CSV or TSV, so that its values are all text."""
    return file.suffix.lower() in _TABLES


def read_rows(
    file: Path,
    decimal: str | None = None,
    on_header: Callable[[list[str]], object] = len,
    types: Mapping[str, str | None] = {},
) -> Iterator[Any]:
    """Yields the rows of a file, and raises BadRows at the first mistake in it.

    A CSV row maps its header's names to text. `decimal` is the decimal separator of its numbers,
    and `types` is what has been stated of its columns.
    """
    if file.suffix.lower() not in (*_JSON_LINES, *_TABLES):
        raise BadRows(f"{file.name} must be named .csv, .tsv, .jsonl or .ndjson, for its format")
    try:
        if not file.is_file():
            raise BadRows(f"{file} is not a file")
        with file.open(encoding="utf-8-sig", newline="") as stream:
            lines = _lines(stream, file.name)
            if is_table(file):
                yield from _table(lines, file, decimal, on_header, types)
            else:
                yield from _values(lines, file.name)
    except UnicodeDecodeError:
        raise BadRows(f"{file.name} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise BadRows(f"cannot read {file}: {error.strerror}") from None


def columns_with_decimal_comma(file: Path) -> set[str]:
    found: set[str] = set()
    with suppress(BadRows):  # whoever reads the rows will hear of it
        for row in read_rows(file, "."):
            found.update(name for name, cell in row.items() if _WITH_DECIMAL_COMMA.fullmatch(cell))
    return found


def _lines(stream: TextIO, name: str) -> Iterator[str]:
    while line := stream.readline(MAX_LINE_CHARACTERS + 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise BadRows(f"{name} has a line over the limit of 1 MiB")
        if "\0" in line:
            raise BadRows(f"{name} holds a NUL, so it is not UTF-8 text; save it as UTF-8")
        yield line


def _values(lines: Iterator[str], name: str) -> Iterator[Any]:
    from pydantic_core import from_json  # unlike `json`, it refuses NaN and half a character

    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield from_json(line.rstrip(), allow_inf_nan=False)
        except ValueError as error:
            why = str(error).replace(" line 1", "")
            if number == 1 and line.strip() in ("[", "{"):
                why = "this looks like one JSON document"
            raise BadRows(f"{name}:{number}: each line must be one JSON value ({why})") from None


def _table(
    lines: Iterator[str],
    file: Path,
    decimal: str | None,
    on_header: Callable[[list[str]], object],
    types: Mapping[str, str | None],
) -> Iterator[dict[str, str]]:
    name, with_comma = file.name, cache(lambda: columns_with_decimal_comma(file))

    def is_number(column: str, cell: str) -> bool:
        if _WITH_THOUSANDS.fullmatch(cell):  # alone, it could as well be an id or an address
            return types.get(column) == "number" or column in with_comma()
        return bool(_WITH_DECIMAL_COMMA.fullmatch(cell))

    numbered = ((n, line) for n, line in enumerate(lines) if line.strip(_SEPARATORS + ' "\r\n'))
    skipped, first = next(numbered, (0, ""))
    if stated := re.fullmatch(r"sep=(.)[\r\n]*", first):  # as Excel reads it
        skipped, first = next(numbered, (0, ""))
    separator = stated[1] if stated else _separator(first, name)
    reader = csv.reader(
        chain([first], lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    try:
        header = _header(next(reader, []), name)
        on_header(header)
        for cells in reader:
            cells, at = [cell.strip() for cell in cells], f"{name}:{skipped + reader.line_num}"
            if any(cells[len(header) :]) or (any(cells) and len(cells) < len(header)):
                hint = "; remove any title above the header" if len(header) == 1 else ""
                raise BadRows(
                    f"{at}: the header has {len(header)} columns, and this row {len(cells)}{hint}"
                )
            row = dict(zip(header, cells, strict=False))
            if decimal == "," or (decimal is None and separator != ","):
                for column, cell in row.items():
                    if types.get(column) == "text":
                        continue
                    if decimal is None:
                        _refuse_if_ambiguous(cell, separator, at)
                    elif is_number(column, cell):
                        row[column] = cell.replace(".", "").replace(",", ".")
            if any(cells):
                yield row
    except csv.Error as error:
        raise BadRows(f"{name}:{skipped + reader.line_num}: not valid CSV ({error})") from None


def _separator(header: str, name: str) -> str:
    found = [char for char in _SEPARATORS if char in _QUOTED.sub("", header)]
    if len(found) > 1:
        raise BadRows(
            f"{name}: its header has both {found[0]!r} and {found[1]!r}, so either could separate "
            "its columns; put quotes around the names"
        )
    return found[0] if found else ","


def _header(cells: list[str], name: str) -> list[str]:
    header = [cell.strip() for cell in cells]
    while header and not header[-1]:
        header.pop()
    seen = set()
    for number, column in enumerate(header, 1):
        if not column or column in seen:
            what = f"repeats the name '{column}'" if column else "has no name"
            raise BadRows(f"{name}: column {number} of its header {what}")
        seen.add(column)
    return header


def _refuse_if_ambiguous(cell: str, separator: str, at: str) -> None:
    # Spreadsheets separate with semicolons where the decimal separator is a comma.
    has_thousands = separator == ";" and cell.count(".") == 1 and _WITH_THOUSANDS.fullmatch(cell)
    if has_thousands or _WITH_DECIMAL_COMMA.fullmatch(cell):
        caveat = '. Even with ",", the dot stays unless its column has a decimal comma somewhere'
        raise BadRows(
            f"{at}: {cell} may be a number with a decimal comma, as in 1.234,5; "
            'set decimal: "," if it is, or decimal: "." to leave it as it is'
            + (caveat if has_thousands else "")
        )
