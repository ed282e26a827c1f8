"""The lines of a JSON Lines file, and the cells of a CSV file."""

import codecs
import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from onward.core.rows.reading import BadRows, Reading, Record

MAX_LINE_CHARACTERS = 1 << 20

_SEPARATORS = ",;\t"
_QUOTED = re.compile(r'"[^"]*(?:"|$)')
_STATED_SEPARATOR = re.compile(r"sep=(.)[\r\n]*")  # as Excel reads it
_NAME = re.compile(r'\s*"?[^\W\d][^@"]*"?\s*')

Line = tuple[int, str]


def lines_of(file: Path, encoding: str | None) -> Iterator[Line]:
    wrong = (
        f"{file.name} is not {encoding or 'UTF-8'} text; set encoding to the one that it has, such "
        "as windows-1252 for Excel's CSV in western countries, or utf-16 for its Unicode text"
    )
    with file.open(encoding=encoding or "utf-8", newline="") as stream:
        if (
            stream.buffer.read(3) == codecs.BOM_UTF8
            and "utf-8" not in codecs.lookup(stream.encoding).name
        ):
            raise BadRows(
                f"{file.name} is marked as UTF-8, not {encoding}; remove the key encoding"
            )
        stream.seek(0)
        try:
            lines = iter(lambda: stream.readline(MAX_LINE_CHARACTERS + 1), "")
            for number, line in enumerate(lines, 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise BadRows(f"{file.name} has a line over the limit of 1 MiB")
                if "\0" in line:
                    raise BadRows(f"{wrong}. Failing that, remove the NUL in line {number}")
                yield number, line.removeprefix("\ufeff") if number == 1 else line
        except UnicodeError:
            raise BadRows(wrong) from None


def json_values(lines: Iterator[Line], name: str) -> Iterator[tuple[int, Any]]:
    from pydantic_core import from_json  # unlike `json`, it refuses NaN and half a character

    for index, (number, line) in enumerate(lines):
        try:
            yield number, from_json(line.rstrip(), allow_inf_nan=False)
        except ValueError as error:
            why = f"each line must be one JSON value ({str(error).replace(' line 1', '')})"
            if index == 0 and line.strip() in ("[", "{"):
                why = "this looks like one JSON document; write each row on one line of its own"
            elif re.search(r"[:,\[]\s*-?(NaN|Infinity)\b", line):
                why += "; JSON has no NaN or Infinity, so write null"
            elif not line.lstrip().startswith(("{", "[")):
                why += f"; {'skipLastRows' if index else 'skipRows'} leaves out lines of other text"
            raise BadRows(f"{name}:{number}: {why}") from None


def csv_records(file: Path, reading: Reading) -> tuple[str, Iterator[Record]]:
    """Returns a file's separator, and its records from the header on."""
    lines = lines_of(file, reading.encoding)
    top = _through_first_text(lines)
    stated = _STATED_SEPARATOR.fullmatch(top[-1][1]) if top else None
    lines = islice(lines if stated else chain(top, lines), reading.skip_rows, None)
    top = _through_first_text(lines)[-1:]
    top += [*_through_first_text(lines), *_through_first_text(lines)]
    separator = reading.separator or (stated[1] if stated else _separator(top, file.name, reading))
    return separator, _records(chain(top, lines), top[0][0] if top else 1, separator, file.name)


def _has_text(line: str) -> bool:
    return bool(line.strip(_SEPARATORS + ' "\r\n'))


def _through_first_text(lines: Iterator[Line]) -> list[Line]:
    taken = []
    for line in lines:
        taken.append(line)
        if _has_text(line[1]):
            break
    return taken


def _separator(top: list[Line], name: str, reading: Reading) -> str:
    (_, header), *below = [line for line in top if _has_text(line[1])] or [(1, "")]
    bare = _QUOTED.sub("", header)
    found = [char for char in _SEPARATORS if char in bare]
    if len(found) > 1:
        raise BadRows(
            f"{name}: its header has both {found[0]!r} and {found[1]!r}; set separator to the one "
            "between its columns, or skipRows if that line is a title"
        )
    if not found and below:
        if "|" in bare and all(line.count("|") == bare.count("|") for _, line in below):
            raise BadRows(
                f'{name}: set separator: "|" if that is between its columns, '
                'or separator: "," if it has only one'
            )
        if reading.skip_rows is None and _is_a_table(bare, [line for _, line in below]):
            raise BadRows(
                f"{name}: its first line looks like a title; set skipRows: {below[0][0] - 1} "
                "if it is, or skipRows: 0 if it is the header of the only column"
            )
    return found[0] if found else ","


def _is_a_table(top: str, lines: list[str]) -> bool:
    """Tells whether a header and a row follow the top line, though they pass for one column."""
    if top.strip().isidentifier() and not re.search(r"\d", "".join(lines)):
        return False  # such as `tags` above `red;blue`
    for separator in ";\t":
        names = lines[0].split(separator)
        if names[1:] and lines[1:] and all(map(_NAME.fullmatch, names)):
            return _QUOTED.sub("", lines[1]).count(separator) == len(names) - 1
    return False


def _records(lines: Iterator[Line], first: int, separator: str, name: str) -> Iterator[Record]:
    texts = (line for _, line in lines)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield first + reader.line_num - 1, cells
    except csv.Error as error:
        raise BadRows(
            f"{name}:{first + reader.line_num - 1}: not valid CSV ({error}); a cell that begins "
            "with a quote must end with one, and double those inside it"
        ) from None
