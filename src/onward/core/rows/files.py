"""Choosing the reader for a file, and making rows of what that reads."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from onward.core.rows import totals
from onward.core.rows.cells import Conversion, NumberedRows
from onward.core.rows.reading import ANY_USE, BadRows, Reading, Record, Uncomputed, Use
from onward.core.rows.text_files import csv_records, json_values, lines_of

_JSON_LINES = (".jsonl", ".ndjson")
_CSV = (".csv", ".tsv")
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
_TITLE_ROWS = 30  # down to this line, a row that is too wide may be the true header
_UNIT_OR_BLANK = re.compile(r"|[$€£¥%]|°[CF]|[(\[](in )?[^\d\s]{1,5}[)\]]")

T = TypeVar("T")


def is_table(file: Path) -> bool:
    """Tells whether a file has a header and cells, so that its values are all text."""
    return file.suffix.lower() not in _JSON_LINES


def is_workbook(file: Path) -> bool:
    return file.suffix.lower() in _WORKBOOKS


def read_rows(
    file: Path,
    reading: Reading,
    on_header: Callable[[list[str]], object] = lambda names: None,
    types: Mapping[str, str | None] = {},
    use: Use = ANY_USE,
) -> Iterator[Any]:
    """Yields the rows of a file, and raises BadRows at the first mistake in it.

    A table's row maps its header's names to text. `types` is what is known of its columns.
    """
    suffix = file.suffix.lower()
    if suffix in _OTHER_WORKBOOKS:
        raise BadRows(f"{file.name} is a kind of workbook that is not read; save it as .xlsx")
    if suffix not in (*_JSON_LINES, *_CSV, *_WORKBOOKS) and not reading.separator:
        raise BadRows(
            f"{file.name} must be named .csv, .tsv, .xlsx, .jsonl or .ndjson, for its format; "
            "to read it as CSV, set separator"
        )
    try:
        if not file.is_file():
            raise BadRows(f"{file} is not a file")
        if is_table(file):
            table = _Table(file, reading)
            conversion = Conversion(file.name, reading, table.separator, types, table.rows, use)
            conversion.refuse_unknown(table.names)
            on_header(table.names)

            def takes_totals(line: int, row: dict[str, str]) -> bool:
                with suppress(BadRows):
                    row = next(conversion.applied([(line, row)]))
                return use.takes_totals(row)

            yield from conversion.applied(table.rows(takes_totals))
        else:
            lines = islice(lines_of(file, reading.encoding), reading.skip_rows, None)
            kept = _less_last((line for line in lines if line[1].strip()), reading.skip_last_rows)
            only_dates = Reading(date_format=reading.date_format)
            conversion = Conversion(file.name, only_dates, ",", types, lambda: iter(()), use)
            names: set[str] = set()
            for row in conversion.applied(json_values(kept, file.name)):
                if isinstance(row, dict) and isinstance(reading.date_format, Mapping):
                    names.update(row)
                yield row
            if names:
                conversion.refuse_unknown(sorted(names))
    except OSError as error:
        raise BadRows(f"cannot read {file}: {error.strerror}") from None


def _less_last(rows: Iterable[T], count: int | None) -> Iterator[T]:
    held: deque[T] = deque()
    for row in rows:
        held.append(row)
        if len(held) > (count or 0):
            yield held.popleft()
    if 0 < len(held) < (count or 0):
        raise BadRows(f"skipLastRows is {count}, but the file has only {len(held)}; is it whole?")


class _Table:
    """A header and the rows below it, which can be read more than once."""

    def __init__(self, file: Path, reading: Reading) -> None:
        self._name, self._reading = file.name, reading
        skipped = reading.skip_rows or 0
        self._records: Callable[[], Iterator[Record]]
        if is_workbook(file):
            from onward.core.rows.workbooks import Sheet  # few processes need its libraries

            sheet = Sheet(file, reading.sheet)
            self.separator, self._records = "", lambda: sheet.records(skipped)
        else:
            self.separator = csv_records(file, reading)[0]
            self._records = lambda: csv_records(file, reading)[1]
        self._line, first = next(self._records(), (0, []))
        if skipped and not first and not reading.header:
            raise BadRows(f"{file.name} has nothing below the {skipped} rows of skipRows")
        self._header = list(reading.header or first)
        while self._header and not self._header[-1]:
            self._header.pop()
        self.names = [str(name) for name in self._header if name]
        self._unnamed = [index for index, name in enumerate(self._header) if not name]
        if len(set(self.names)) < len(self.names):
            name = next(name for name in self.names if self.names.count(name) > 1)
            raise self._bad_header(f"its header repeats the name '{name}'")

    def rows(
        self, takes_totals: Callable[[int, dict[str, str]], bool] | None = None
    ) -> NumberedRows:
        """Yields the rows. Given `takes_totals`, it refuses totals for which that is false."""
        header = [str(name) for name in self._header]

        def named(cells: list[str]) -> dict[str, str]:
            row = dict(zip(header, cells, strict=False))
            row.pop("", None)
            return row

        records = self._checked_body()
        if takes_totals and self._reading.skip_last_rows is None:
            records = self._refusing_totals(
                records, lambda line, cells: takes_totals(line, named(cells))
            )
        return ((line, named(cells)) for line, cells in records)

    def _checked_body(self) -> Iterator[Record]:
        width, has_own_header = len(self._header), not self._reading.header
        for index, (line, cells) in enumerate(self._body()):
            if len(cells) != width or self._unnamed:
                self._refuse_if_misshapen(line, cells)
            if not self.separator and (cell := next(filter(_is_uncomputed, cells), None)):
                raise BadRows(
                    f"{self._name}: the formula in {cell} has no result; recalculate and save the "
                    "workbook in a spreadsheet, or set skipLastRows if that is a row of totals"
                )
            if has_own_header and width > 1:
                if cells[:width] == self._header:
                    raise BadRows(f"{self._name}:{line}: the header comes again; remove that row")
                if (
                    index == 0
                    and all(map(_UNIT_OR_BLANK.fullmatch, cells))
                    and self._has_amounts(cells)
                ):
                    raise BadRows(
                        f"{self._name}:{line}: this looks like a row of units; name the columns "
                        f"with header: [NAME, …], and set skipRows: {line} to leave it out, or "
                        f"skipRows: {self._line} to keep it"
                    )
            yield line, cells

    def _has_amounts(self, units: list[str]) -> bool:
        """Tells whether there is a number below a unit. If not, `$` or `(none)` is data."""
        below = (zip(units, cells, strict=False) for _, cells in islice(self._body(), 1, 100))
        return any(unit and re.search(r"\d", cell) for pairs in below for unit, cell in pairs)

    def _refusing_totals(
        self, records: Iterator[Record], is_harmless: Callable[[int, list[str]], bool]
    ) -> Iterator[Record]:
        """Holds the last rows back, or a caller might refuse totals with a less helpful message."""
        last: deque[Record] = deque()
        for record in records:
            last.append(record)
            if len(last) > totals.LAST_ROWS:
                yield last.popleft()
        if doubt := totals.doubt_about(last, self._body(), is_harmless):
            raise BadRows(f"{self._name}:{doubt[0]}: {doubt[1]}")
        yield from last

    def _body(self) -> Iterator[Record]:
        records = islice(self._records(), 0 if self._reading.header else 1, None)
        return _less_last(records, self._reading.skip_last_rows)

    def _refuse_if_misshapen(self, line: int, cells: list[str]) -> None:
        width = len(self._header)
        if len(cells) < width and self.separator:
            way = "set skipLastRows if it is a note below the table, or add the cells that it lacks"
            if line <= _TITLE_ROWS:
                way += ". If the header is further down, set skipRows to the rows above it"
        elif any(cells[width:]):
            way = "give every column a name, in the file or in the key header"
            if self.separator:
                way = f"put quotes around a cell that holds {self.separator!r}, or {way}"
            if line <= _TITLE_ROWS and not self._reading.header:
                way = f"set skipRows: {line - 1} if this row is the header. If not, {way}"
        else:
            cells += [""] * (width - len(cells))
            if column := next((index + 1 for index in self._unnamed if cells[index]), None):
                raise self._bad_header(f"column {column} of its header has no name")
            return
        filled = max(index for index, cell in enumerate(cells, 1) if cell)
        found = len(cells) if len(cells) < width else filled
        raise BadRows(
            f"{self._name}:{line}: the header has {width} column{'s' * (width > 1)}, "
            f"and this row {found}; {way}"
        )

    def _bad_header(self, what: str) -> BadRows:
        return BadRows(
            f"{self._name}:{self._line}: {what}; set skipRows if the header is further down, or "
            f"name the columns yourself with header: [NAME, …] and skipRows: {self._line}"
        )


def _is_uncomputed(cell: str) -> bool:
    return type(cell) is Uncomputed
