"""Workbooks as input."""

import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
import xlsxwriter

from onward.core.rows.files import read_rows
from onward.core.rows.reading import BadRows, Reading


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a.xlsx"


def save(file, hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(file)


def read(file, **keys):
    return list(read_rows(file, Reading(**keys)))


def test_cells_are_the_text_that_a_clean_csv_has(file):
    cells = [
        (7, "7"),
        (0.1 + 0.2, "0.3"),
        (1.234, "1.234"),
        (0.00001, "0.00001"),
        (4111111111111111, "4111111111111111"),
        (1.23456789012345e18, "1.23456789012345E+18"),
        (" 007 ", "007"),
        (True, "TRUE"),
        (date(2026, 3, 14), "2026-03-14"),
        (datetime(2026, 3, 14, 9, 30), "2026-03-14T09:30:00"),
        (time(9, 30), "09:30:00"),
        (timedelta(hours=36), "36:00:00"),
        ("#N/A", "#N/A"),
        (None, ""),
    ]
    save(file, S=[["n", "x"], *([n, value] for n, (value, _) in enumerate(cells))])
    assert [row["x"] for row in read(file)] == [text for _, text in cells]


def test_only_text_cells_are_converted(file):
    save(file, S=[["n", "day"], [1.234, date(2026, 3, 1)], ["1.234,5", "02.03.2026"]])
    assert read(file, decimal=",", date_format="%d.%m.%Y") == [
        {"n": "1.234", "day": "2026-03-01"},
        {"n": "1234.5", "day": "2026-03-02"},
    ]
    with pytest.raises(BadRows, match=r"a\.xlsx:3: 1\.234,5 may be a number"):
        read(file)


def test_a_table_may_lie_anywhere_under_a_title(file):
    table = [[None, None, *row] for row in (["a", "b"], [1, "#REF!"], [], [None, 2])]
    save(file, S=[[], [None, "Orders"], [], *table])
    with pytest.raises(BadRows, match="set skipRows: 3 if this row is the header"):
        read(file)
    assert read(file, skip_rows=3) == [{"a": "1", "b": "#REF!"}, {"a": "", "b": "2"}]


def test_a_sheet_is_never_chosen_among_several(file):
    save(file, Empty=[], March=[["a"], [3]], Lists=[["a"], [0]], hidden=["Lists"])
    assert (read(file), read(file, sheet="lists")) == ([{"a": "3"}], [{"a": "0"}])
    assert read(file, sheet="Empty") == []
    save(file, March=[["a"], [3]], April=[["a"], [4]])
    with pytest.raises(BadRows, match="set sheet to one of: March, April"):
        read(file)
    with pytest.raises(BadRows, match="no sheet 'Aprl'; did you mean 'April'"):
        read(file, sheet="Aprl")


def test_a_formula_without_a_result_is_not_a_blank_or_a_zero(file):
    save(file, S=[["a", "b"], [1, 2], ["Total", "=SUM(B2:B2)"]])
    with pytest.raises(BadRows, match="the formula in B3 has no result"):
        read(file)
    assert read(file, skip_last_rows=1) == [{"a": "1", "b": "2"}]
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["a", "=1+1", "=1+2"])
        sheet.write_formula(1, 0, "=1+1", None, 2)
    with pytest.raises(BadRows, match="the formula in A3 has no result"):
        read(file)
    assert read(file, skip_last_rows=1) == [{"a": "2"}]


def test_a_far_cell_is_refused_before_room_is_made_for_it(file):
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "a")
        sheet.write("XFD1048576", "stray")
    with pytest.raises(BadRows, match="over the limit of 10,000,000 cells"):
        read(file)


def test_a_damaged_workbook_is_refused(file):
    save(file, S=[["a"], [1]])
    with zipfile.ZipFile(file) as whole:
        parts = {name: whole.read(name) for name in whole.namelist()}
    sheet = parts["xl/worksheets/sheet1.xml"]
    for damaged in (sheet[:-40], sheet.replace(b'<row r="2"', b'<row r="x"')):
        with zipfile.ZipFile(file, "w") as cut:
            for name, content in (parts | {"xl/worksheets/sheet1.xml": damaged}).items():
                cut.writestr(name, content)
        with pytest.raises(BadRows, match="is damaged"):
            read(file)
