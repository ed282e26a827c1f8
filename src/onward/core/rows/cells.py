"""Numbers and dates as the user says they are written, made into 1234.5 and 2026-03-14.

A column is converted whole. One that would be converted in part is refused, with the cell at fault.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any

from onward.core.rows.reading import BadRows, Exact, Reading, Use, matching_name
from onward.errors import did_you_mean

ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?( ?(Z|[-+]\d\d(:?\d\d)?))?)?")

_NUMBER = r"""(?P<sign>[-+\u2212]|(?P<open>\())?(?=[{mark}]?[0-9])
    (?P<whole>[0-9]*|[0-9]{{1,3}}(?P<gap>[{other}\ '\u2019\xa0\u202f\u2009])
        ([0-9]{{2}}(?P=gap))*[0-9]{{3}}((?P=gap)[0-9]{{3}})*)
    ([{mark}](?P<fraction>[0-9]+)(?P<power>[eE][-+]?[0-9]+)?)?(?(open)\)|(?(sign)|(?P<minus>-)?))"""
_NUMBERS = {
    ",": re.compile(_NUMBER.format(mark=",", other="."), re.X),
    ".": re.compile(_NUMBER.format(mark=".", other=","), re.X),
}
_DIGIT = re.compile(r"\d")
_WHOLE = re.compile(r"-?[0-9]+")
_LIKE_A_FRACTION = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2}\.[0-9]{3}")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_LIKE_A_DATE = re.compile(
    rf"""(\d\d?([./-])\d\d?\2(\d\d){{1,2}}|(19|20)\d\d[./]\d\d[./]\d\d
    |\d\d?[ -]{_MONTH}[ -](\d\d){{1,2}}|{_MONTH}\ \d\d?,?\ \d{{4}})(,?\ \d\d?:\d\d.{{0,12}})?""",
    re.I | re.X,
)
_PAIR = re.compile(r"\(\d+,(\d|\d{3,})\)")  # (1,2) is a pair, while (1,20) may be a debit
_NAME_OF_IDS = re.compile(
    r".*[a-z]I[dD]|(?i:(.*[\W_])?(id|no|code|key|ref|sku)|account|konto|.*(nr|nummer|[\W_]number))\.?"
)

NumberedRows = Iterator[tuple[int, Any]]


def plain_number(cell: str, mark: str) -> str | None:
    """Returns a number with no gaps and a decimal point, or None if the cell is not one."""
    if not (found := _NUMBERS[mark].fullmatch(cell)):
        return None
    whole, gap, fraction = found["whole"], found["gap"], found["fraction"]
    if (gap or (found["open"] and whole[1:])) and whole[0] == "0":
        return None
    sign = "-" if found["minus"] or found["sign"] not in (None, "+") else ""
    whole = whole.replace(gap, "") if gap else whole or "0"
    return f"{sign}{whole}.{fraction}{found['power'] or ''}" if fraction else sign + whole


@lru_cache(maxsize=4096)
def iso_date(cell: str, format: str) -> str | None:
    try:
        at = datetime.strptime(cell, format)
    except ValueError:
        return None
    # strptime reads 202611 as a first of January.
    if cell.isdigit() and at.strftime(format) != cell:
        return None
    return (at if re.search("%[HIXc]", format) else at.date()).isoformat()


class _Columns:
    """Converts the cells of a file's columns, and refuses a column that fits only in part."""

    key: str

    def __init__(self, file: str, stated: str | Mapping[str, str] | None) -> None:
        self._file, self._stated = file, stated
        self.is_by_column = isinstance(stated, Mapping)
        self._fitted: set[str] = set()
        self._misfits: dict[str, tuple[int, str]] = {}

    def stated_for(self, column: str) -> str | None:
        if isinstance(self._stated, Mapping):
            return self._stated.get(matching_name(column, self._stated) or column)
        return self._stated

    def refuse_unknown(self, header: list[str]) -> None:
        for name in self._stated if isinstance(self._stated, Mapping) else ():
            if matching_name(name, header) is None:
                hint = did_you_mean(name, header)
                raise BadRows(f"{self._file} has no column '{name}', which {self.key} names{hint}")

    def _note(self, column: str, line: int, cell: str, fits: bool) -> None:
        if fits:
            self._fitted.add(column)
        else:
            self._misfits.setdefault(column, (line, cell))
        if column in self._misfits and (self.is_by_column or column in self._fitted):
            raise self._refusal(column, *self._misfits[column])

    def _refusal(self, column: str, line: int, cell: str) -> BadRows:
        stated = self.stated_for(column)
        way = f'name only the columns to convert, as in {self.key}: {{COLUMN: "{stated}"}}'
        return BadRows(
            f"{self._file}:{line}: {cell[:60]!r} in column '{column}' does not fit {self.key}: "
            f'"{stated}"; correct the one or the other, or {way}'
        )


class _Dates(_Columns):
    key = "dateFormat"

    def converted(self, column: str, line: int, cell: str, format: str) -> str:
        if day := iso_date(cell, format):
            self._note(column, line, cell, True)
            if cell.isdigit() and not self.is_by_column and len(self._fitted) > 1:
                raise BadRows(
                    f"{self._file}:{line}: {cell} in column '{column}' may be a date or a number; "
                    f'name the columns that hold dates, as in dateFormat: {{COLUMN: "{format}"}}'
                )
            return Exact(day)
        if _LIKE_A_DATE.fullmatch(cell):
            raise self._refusal(column, line, cell)
        if not ISO_TIME.fullmatch(cell):
            self._note(column, line, cell, False)
        return cell


class _Numbers(_Columns):
    key = "decimal"

    def __init__(
        self,
        file: str,
        reading: Reading,
        separator: str,
        again: Callable[[], NumberedRows],
        use: Use,
    ) -> None:
        super().__init__(file, reading.decimal)
        self._separator, self._again, self._is_id = separator, again, use.is_id
        self.is_read = lru_cache(maxsize=20_000)(use.reads)
        self.may_be_ambiguous = reading.decimal is None and separator != ","

    def converted(self, column: str, line: int, cell: str, mark: str, is_number: bool) -> str:
        if _WHOLE.fullmatch(cell) or (mark == "." and not (is_number or self.is_by_column)):
            return cell
        number = plain_number(cell, mark)
        if number is None or mark in cell or self.is_by_column:
            if self.is_by_column or (mark == "," and self.is_read(column)):
                self._note(column, line, cell, number is not None)
            return cell if number is None else Exact(number)
        # Alone, 1.234 or +49 could as well be an id, so the rest of the column decides.
        if mark == "." or "fraction" in (forms := self._forms[column]):
            return Exact(number)
        if "other" not in forms and is_number:
            return Exact(number)
        may_be_amount = "other" not in forms and "small" in forms and self._may_hold_amounts(column)
        if may_be_amount and _LIKE_A_FRACTION.fullmatch(cell):
            raise BadRows(
                f"{self._file}:{line}: {cell} in column '{column}' may be {number} or an id; name "
                f'the columns that hold numbers, as in decimal: {{{column}: ","}}'
            )
        return cell

    def _may_hold_amounts(self, column: str) -> bool:
        return self.is_read(column) and not (self._is_id(column) or _NAME_OF_IDS.fullmatch(column))

    def refuse_if_ambiguous(self, line: int, cell: str) -> None:
        # Spreadsheets separate with semicolons where the decimal mark is a comma.
        has_thousands = self._separator == ";" and _LIKE_A_FRACTION.fullmatch(cell)
        if has_thousands or ("," in cell and plain_number(cell, ",") and not _PAIR.fullmatch(cell)):
            by_column = 'decimal: {COLUMN: ","}' if has_thousands else 'decimal: ","'
            raise BadRows(
                f"{self._file}:{line}: {cell} may be a number with a decimal comma, as in 1.234,5; "
                f'set {by_column} if it is, or decimal: "." to leave it as it is'
            )

    @cached_property
    def _forms(self) -> dict[str, set[str]]:
        """The forms that each column's cells have, in the whole file."""
        forms: dict[str, set[str]] = defaultdict(set)
        for _, row in self._again():
            for column, cell in row.items():
                if _may_be_converted(cell) and "fraction" not in forms[column]:
                    if (number := plain_number(cell, ",")) is None:
                        forms[column].add("other")
                    elif "," in cell:
                        forms[column].add("fraction")
                    elif len(number.lstrip("-")) in (2, 3):  # 1, 1.001 and 2 are an outline
                        forms[column].add("small")
        return forms


def _may_be_converted(cell: object) -> bool:
    """Tells whether a cell could be a number or a date to convert. One such as n/a is neither."""
    return type(cell) is str and _DIGIT.search(cell) is not None


class Conversion:
    """The conversion of one file's rows.

    `types` is what the caller knows of columns: one of "text" is left alone unless a key names it,
    and one of "number" holds no ids. `again` reads the rows anew, unconverted.
    """

    def __init__(
        self,
        file: str,
        reading: Reading,
        separator: str,
        types: Mapping[str, str | None],
        again: Callable[[], NumberedRows],
        use: Use,
    ) -> None:
        self._dates = _Dates(file, reading.date_format)
        self._numbers = _Numbers(file, reading, separator, again, use)
        self._types = types
        self._is_needed = reading.date_format or reading.decimal or self._numbers.may_be_ambiguous
        self._plan = lru_cache(maxsize=20_000)(self._plan_for)

    def refuse_unknown(self, header: list[str]) -> None:
        self._dates.refuse_unknown(header)
        self._numbers.refuse_unknown(header)

    def applied(self, rows: Iterable[tuple[int, Any]]) -> Iterator[Any]:
        for line, row in rows:
            if self._is_needed and isinstance(row, dict):
                for column, cell in row.items():
                    if _may_be_converted(cell):
                        row[column] = self._converted(column, line, cell)
            yield row

    def _plan_for(self, column: str) -> tuple[str | None, str | None, str | None]:
        kind = self._types.get(matching_name(column, self._types) or column)
        format, mark = self._dates.stated_for(column), self._numbers.stated_for(column)
        if kind in ("text", "number") and not self._dates.is_by_column:
            format = None
        return kind, format, None if kind == "text" and not self._numbers.is_by_column else mark

    def _converted(self, column: str, line: int, cell: str) -> str:
        kind, format, mark = self._plan(column)
        if format and type(cell := self._dates.converted(column, line, cell, format)) is Exact:
            return cell
        if mark:
            return self._numbers.converted(column, line, cell, mark, kind == "number")
        if self._numbers.may_be_ambiguous and kind != "text" and self._numbers.is_read(column):
            self._numbers.refuse_if_ambiguous(line, cell)
        return cell
