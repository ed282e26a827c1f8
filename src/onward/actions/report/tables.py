"""The rows of a report. They are read twice, so that types and widths cost no memory."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from onward.actions.report.columns import ABSENT, Column, cell_text
from onward.core.rows.files import is_table, read_rows
from onward.core.rows.reading import AnyCase, BadRows, Exact, Reading, Use, matching_name
from onward.definitions.scalars import describe
from onward.errors import Refused, did_you_mean

MAX_COLUMNS = 16_384


class RowLimit(NamedTuple):
    rows: int
    why: str


class Table:
    """The rows and columns of one sheet or file of a report.

    It reads the rows once when it is built, to learn their count and the columns' types and widths,
    and keeps none of a file's. Bad data raises Refused, which names the key at fault.
    """

    def __init__(
        self,
        stated: Mapping[str, Any],
        zone: str,
        limit: RowLimit | None,
        where: str = "",
        *,
        is_only_shown: bool = True,
    ) -> None:
        self._stated, self._zone, self._where = stated, ZoneInfo(zone), where
        self._file = None if stated["file"] is None else Path(cell_text(stated["file"]))
        self.row_type: type[dict[str, Any]] = AnyCase if self._file else dict
        self.count = 0
        self._names: dict[str, None] = {}
        self.columns = [
            Column(**{**column, **{k: cell_text(column[k]) for k in _keys_to_make_text(column)}})
            for column in stated["columns"] or ()
        ]
        sheet = stated["sheet"]
        self._reading = Reading.among({**stated, "sheet": sheet and cell_text(sheet)})
        # With a decimal point, a column reads 1,234.5 itself, and a CSV report keeps it so.
        known = ("text",) if stated["decimal"] == "." else ("text", "number")
        self._types = {column.name: column.type for column in self.columns if column.type in known}
        # What is only shown as it was written misleads nobody, but a template may add it up.
        names = [column.name for column in self.columns] or None
        self._use = Use(names, lambda column: is_only_shown, lambda row: is_only_shown)
        self._survey(limit)
        if self._file and self._match_names():
            self._survey(limit)
        self._settle_columns()

    def refusal(self, why: str, key: str | None = None) -> Refused:
        return Refused(f"{self._where}{key or ('file' if self._file else 'rows')}: {why}")

    def rows(self) -> Iterator[list[Any]]:
        for _, typed in self.pairs():
            yield typed

    def pairs(self) -> Iterator[tuple[list[Any], list[Any]]]:
        """Yields each row's values as they were given, and as their columns' types have them."""
        for number, row in enumerate(self._read(), 1):
            given, typed = [], []
            for column in self.columns:
                given.append(None if (value := column.value_in(row)) is ABSENT else value)
                try:
                    typed.append(column.typed(given[-1], self._zone))
                except ValueError as error:
                    raise self.refusal(f"row {number}, column '{column.name}': {error}") from None
            yield given, typed

    def _read(self) -> Iterator[dict[str, Any]]:
        rows = self._stated["rows"]
        if self._file:
            rows = read_rows(self._file, self._reading, self._learn, self._types, self._use)
        if not isinstance(rows, list | Iterator):
            raise self.refusal(f"expected a list, not {'null' if rows is None else describe(rows)}")
        try:
            for number, row in enumerate(rows, 1):
                if not isinstance(row, dict):
                    why = f"row {number} must map columns to values, and it is {describe(row)}"
                    raise self.refusal(why)
                yield row
        except BadRows as error:
            raise self.refusal(str(error)) from None

    def _learn(self, names: Iterable[str]) -> None:
        if not self._stated["columns"]:
            self.columns += [Column(name) for name in names if name not in self._names]
        if len(self.columns) > MAX_COLUMNS:
            raise self.refusal(f"over the limit of {MAX_COLUMNS:,} columns, as Excel has it")
        if len(self._names) <= MAX_COLUMNS:
            self._names.update(dict.fromkeys(names))

    def _has_stray_dot(self, cell: str) -> bool:
        """Tells whether a cell such as 1.001, left unconverted, would pass for a fraction."""
        return self._reading.decimal == "," and "." in cell and type(cell) is not Exact

    def _match_names(self) -> bool:
        """Finds the columns that the file has in another case, and tells if there are any."""
        found = False
        for column in self.columns:
            if not column.is_found and (key := matching_name(column.name, self._names)):
                column.key, found = key, True
        return found

    def _survey(self, limit: RowLimit | None) -> None:
        is_all_text = bool(self._file and is_table(self._file))
        self.count = 0
        for row in self._read():
            self.count += 1
            if limit and self.count > limit.rows:
                raise self.refusal(f"over the limit of {limit.rows:,} rows {limit.why}")
            if not row.keys() <= self._names.keys():
                self._learn(row)
            for column in self.columns:
                if (value := column.value_in(row)) is not ABSENT:
                    column.note(value, is_all_text and not self._has_stray_dot(value))

    def _settle_columns(self) -> None:
        for column in self.columns:
            if (self.count or self._names) and not (column.is_found or column.key):
                why = f"no row has '{column.name}'{did_you_mean(column.name, self._names)}"
                raise self.refusal(why, "columns")
            column.infer_type()
            if column.doubt:
                why = f"is left as text because of {describe(column.doubt)}; it has no 'type'"
                print(f"{self._where}column '{column.name}' {why}", file=sys.stderr)


def _keys_to_make_text(column: Mapping[str, Any]) -> list[str]:
    """Returns a column's keys that must be made text, since a template may give any type."""
    return [key for key in ("name", "title", "format") if column[key] is not None]
