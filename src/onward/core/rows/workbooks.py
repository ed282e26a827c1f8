"""The cells of one sheet of an Excel workbook, as text."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

from python_calamine import CalamineError, CalamineWorkbook

from onward.core.rows.reading import BadRows, Exact, Record, Uncomputed, matching_name
from onward.errors import did_you_mean

MAX_CELLS = 10_000_000
MAX_UNPACKED_BYTES = 1_000_000_000
_DAMAGE = (BadZipFile, ZlibError, CalamineError, expat.ExpatError, SyntaxError, EOFError)


class Sheet:
    """One sheet, which is held in memory."""

    def __init__(self, file: Path, wanted: str | None) -> None:
        try:
            with ZipFile(file) as parts:
                name, self._outline = _chosen(parts, file.name, wanted)
            with file.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
                self._cells = workbook.get_sheet_by_name(name)
        except BadRows:
            raise
        except (*_DAMAGE, KeyError, ValueError):
            raise BadRows(
                f"{file.name} is damaged, has a password or is no workbook; "
                "open it in a spreadsheet, and save it as .xlsx with no password"
            ) from None

    def records(self, skip_rows: int) -> Iterator[Record]:
        outline, start = self._outline, self._cells.start
        # The library gives the blank rows above the first value, but not the columns before it.
        rows = self._cells.iter_rows() if start else iter(())
        indent = [""] * (start[1] - outline.left if start else 0)
        for number in range(1, outline.bottom + 1):
            values: list[Any] = next(rows, [])
            if number <= skip_rows:
                continue
            cells = indent + [_text(value) for value in values]
            cells += [""] * (outline.right - outline.left + 1 - len(cells))
            for column, text in outline.unread.get(number, ()):
                cells[column - outline.left] = text
            if any(cells):
                yield number, cells


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, date | time):
        return Exact(value.isoformat())
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return Exact(f"{'-' * (value.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}")
    if abs(value) > 2**53:  # its last digits are lost, and should not pass for true ones
        return Exact(f"{value:.15G}")
    # A spreadsheet shows 15 digits, so that 0.1 + 0.2 is 0.3.
    return Exact(int(value) if value == int(value) else f"{Decimal(f'{value:.15g}'):f}")


def _chosen(parts: ZipFile, file: str, wanted: str | None) -> tuple[str, "_Outline"]:
    if sum(part.file_size for part in parts.infolist()) > MAX_UNPACKED_BYTES:
        raise BadRows(f"{file} is over the limit of 1 GB unpacked; save it as .csv")
    book = ElementTree.fromstring(parts.read("xl/workbook.xml"))
    targets = {
        link.get("Id"): posixpath.join("/xl", link.attrib["Target"]).lstrip("/")
        for link in ElementTree.fromstring(parts.read("xl/_rels/workbook.xml.rels"))
    }
    sheets = {sheet.attrib["name"]: sheet.attrib for sheet in book.iterfind("{*}sheets/{*}sheet")}
    is_stale = any(one.get("fullCalcOnLoad") in ("1", "true") for one in book.iterfind("{*}calcPr"))

    def part(name: str) -> IO[bytes]:
        link = next((value for key, value in sheets[name].items() if key.endswith("}id")), None)
        return parts.open(targets[link])

    if wanted is None:
        names = [name for name in sheets if sheets[name].get("state", "visible") == "visible"]
        if names[1:]:
            names = [name for name in names if _has_cells(part(name))] or names[:1]
        if len(names) != 1:
            raise BadRows(f"{file} has several sheets; set sheet to one of: {', '.join(names)}")
        name = names[0]
    elif not (name := matching_name(wanted, sheets) or ""):
        raise BadRows(f"{file} has no sheet '{wanted}'{did_you_mean(wanted, sheets)}")
    try:
        return name, _Outline(part(name), is_stale, MAX_CELLS)
    except OverflowError:
        raise BadRows(
            f"{file}: sheet '{name}' spans over the limit of {MAX_CELLS:,} cells; "
            "delete any stray cell far from the table, or save it as .csv"
        ) from None


def _has_cells(part: IO[bytes]) -> bool:
    with suppress(OverflowError):
        _Outline(part, False, 0)
        return False
    return True


@cache
def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**n for n, letter in enumerate(letters.upper()[::-1])) - 1


class _Outline:
    """What python-calamine does not tell of a sheet, read before it is given the sheet.

    It reads an error such as #N/A as a blank, and a formula with no result as a blank or a 0. It
    also makes room for the whole rectangle of cells, and aborts the process if there is none.
    """

    def __init__(self, part: IO[bytes], is_stale: bool, max_cells: int) -> None:
        self.top, self.bottom, self.left, self.right = 2**31, 0, 2**31, 0
        self.unread: defaultdict[int, list[tuple[int, str]]] = defaultdict(list)
        self._max_cells, self._placeholders = max_cells, ("", "0") if is_stale else ("",)
        self._row, self._column = 0, -1
        self._cell: dict[str, str] = {}
        self._is_formula = False
        self._value: list[str] = []
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start
        with part:
            self._parser.ParseFile(part)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        if tag == "c":
            self._cell, self._is_formula = attributes, False
            letters = (address := attributes.get("r", "")).rstrip("0123456789")
            self._column = _column_number(letters) if letters else self._column + 1
            self._row = int(address[len(letters) :] or self._row)
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 1)), -1
        elif tag in ("v", "is", "f") and self._column >= 0:
            if not (
                self.top <= self._row <= self.bottom and self.left <= self._column <= self.right
            ):
                self._grow()
            self._is_formula |= tag == "f"
            if self._is_formula or self._cell.get("t") == "e":  # few do, and listening is slow
                self._value = []
                self._parser.CharacterDataHandler = self._value.append if tag != "f" else None
                self._parser.EndElementHandler = self._end
        elif tag == "extLst":  # its rules have formulas of their own
            self._column = -1

    def _grow(self) -> None:
        self.top, self.bottom = min(self.top, self._row), max(self.bottom, self._row)
        self.left, self.right = min(self.left, self._column), max(self.right, self._column)
        if self.bottom * (self.right - self.left + 1) > self._max_cells:
            raise OverflowError

    def _end(self, tag: str) -> None:
        if tag.rpartition(":")[2] != "c":
            return
        self._parser.CharacterDataHandler = self._parser.EndElementHandler = None
        value, kind = "".join(self._value).strip(), self._cell.get("t", "n")
        if kind == "e":
            self.unread[self._row].append((self._column, value))
        elif kind == "n" and value in self._placeholders:
            self.unread[self._row].append((self._column, Uncomputed(self._cell.get("r", "a cell"))))
