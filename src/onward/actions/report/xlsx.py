"""Writing tables as an Excel workbook, a row at a time."""

import math
from collections.abc import Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any

from xlsxwriter import Workbook  # type: ignore[import-untyped]
from xlsxwriter.exceptions import FileCreateError  # type: ignore[import-untyped]

from onward.actions.report.columns import EXCEL_DIGITS, Column, cell_text
from onward.actions.report.tables import RowLimit, Table

SHEET_LIMIT = RowLimit(1_048_575, "that an Excel sheet holds below its header; save it as .csv")
_FORMATS = {"date": "yyyy-mm-dd", "datetime": "yyyy-mm-dd hh:mm:ss"}
_WIDEST = 60
_FILTER_BUTTON = 4
_FIRST_YEAR = 1901  # Excel has no dates before 1900, and gets that year wrong
_NO_TIME = datetime(1980, 1, 1)  # so that the same rows make the same bytes


def write_workbook(file: Path, tables: Mapping[str, Table]) -> None:
    options = {"constant_memory": True, "tmpdir": file.parent, "use_zip64": True}
    workbook = Workbook(file, options)
    workbook.set_properties({"created": _NO_TIME})
    try:
        for name, table in tables.items():
            _fill(workbook, workbook.add_worksheet(name), table)
        workbook.close()
    except FileCreateError as error:
        raise error.args[0] from None
    finally:
        for sheet in workbook.worksheets():
            sheet.row_data_fh.close()  # the interpreter lives on


def _fill(workbook: Any, sheet: Any, table: Table) -> None:
    bold, formats = workbook.add_format({"bold": True, "bottom": 1}), []
    for index, column in enumerate(table.columns):
        pattern = column.format or _FORMATS.get(column.type or "")
        formats.append(pattern and workbook.add_format({"num_format": pattern}))
        sheet.set_column(index, index, column.width or _width(column, pattern))
        sheet.write_string(0, index, column.heading, bold)
    if table.columns:
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, table.count, len(table.columns) - 1)
    for number, row in enumerate(table.rows(), 1):
        for index, value in enumerate(row):
            if value not in (None, "") and _write(sheet, number, index, value, formats[index]):
                raise table.refusal(
                    f"row {number}, column '{table.columns[index].name}': over the limit of "
                    "32,767 characters that an Excel cell holds"
                )


def _write(sheet: Any, row: int, column: int, value: Any, format: Any) -> Any:
    """Writes one cell, and returns 0 if the value fitted.

    It never calls the library's `write`, which makes formulas and links of text.
    """
    if isinstance(value, bool):
        return sheet.write_boolean(row, column, value)
    is_exact = isinstance(value, int) and abs(value) < 10**EXCEL_DIGITS
    if is_exact or (isinstance(value, float) and math.isfinite(value)):
        return sheet.write_number(row, column, value, format)
    if isinstance(value, date) and value.year >= _FIRST_YEAR:
        return sheet.write_datetime(row, column, value, format)
    return sheet.write_string(row, column, cell_text(value))


def _width(column: Column, pattern: str | None) -> int:
    """Returns a width that the column fits in. A number or a date that does not shows as ####."""
    content = column.longest + len(pattern or "")
    if column.type in _FORMATS:
        content = len(pattern or "") + (8 if column.format else 0)  # for the names of months
    return min(max(len(column.heading) + _FILTER_BUTTON, content + 2), _WIDEST)
