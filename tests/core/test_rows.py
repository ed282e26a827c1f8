"""CSV and JSON Lines files, as people and spreadsheets save them."""

import pytest

from onward.core.rows.files import read_rows
from onward.core.rows.reading import BadRows, Reading

ROWS = [{"id": "1", "who": "Zoë"}, {"id": "2", "who": 'Lee, "A"; B'}]
CLEAN = 'id,who\n1,Zoë\n2,"Lee, ""A""; B"\n'
LINES = '{"id": "1", "who": "Zoë"}\n{"id": "2", "who": "Lee, \\"A\\"; B"}\n'


@pytest.fixture
def read(tmp_path):
    def read(name, content, decimal=None, **keys):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_rows(tmp_path / name, Reading(decimal=decimal, **keys)))

    return read


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.csv", CLEAN),
        ("A.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("a.csv", CLEAN.replace("\n", "\r")),
        ("a.csv", CLEAN.rstrip()),
        ("a.csv", 'id;who\n1;Zoë\n2;"Lee, ""A""; B"\n'),
        ("a.csv", 'sep=|\r\nid|who\r\n1|Zoë\r\n2|"Lee, ""A""; B"\r\n'),
        ("a.tsv", 'id\twho\n1\tZoë\n2\t"Lee, ""A""; B"\n'),
        ("a.csv", "\n,\n" + CLEAN.replace("\n", "\n\n,\n")),
        ("a.csv", CLEAN.replace("\n", ",,\n")),
        ("a.csv", '"id", "who"\n 1 , Zoë \n2, "Lee, ""A""; B"\n'),
        ("a.jsonl", LINES),
        ("a.ndjson", "\ufeff" + LINES.replace("\n", "\r\n \r\n")),
    ],
)
def test_it_reads_like_a_clean_file(read, name, content):
    assert read(name, content) == ROWS


def test_line_breaks_inside_a_value_stay(read):
    assert read("a.csv", 'a,b\r\n"x\n\ny",z\u2028z\r\n') == [{"a": "x\n\ny", "b": "z\u2028z"}]
    assert read("a.jsonl", '"x\u2028y"\n') == ["x\u2028y"]


def test_the_decimal_mark_is_as_stated(read):
    content = "a;b;c\n-1.234,5;1.234;01.03.2026\n"
    assert read("a.csv", content, ",") == [{"a": "-1234.5", "b": "1.234", "c": "01.03.2026"}]
    assert read("a.csv", "id;host;sum\n1.001;192.168.100.200;1.200\n2;;0,5\n", ",") == [
        {"id": "1.001", "host": "192.168.100.200", "sum": "1200"},
        {"id": "2", "host": "", "sum": "0.5"},
    ]
    assert read("a.csv", content, ".") == [{"a": "-1.234,5", "b": "1.234", "c": "01.03.2026"}]
    assert read("a.tsv", "a\tb\n1.234\t1.5\n") == [{"a": "1.234", "b": "1.5"}]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.csv", "a;b\n\n1;2,5\n", "a.csv:3: 2,5 may be a number with a decimal comma"),
        ("a.csv", "a;b\n1;1.234\n", "a.csv:2: 1.234 may be a number with a decimal comma"),
        ("a.csv", "a;b,c\n", "has both ',' and ';'"),
        ("a.csv", "Orders\n\n" + CLEAN, "set skipRows: 2 if this row is the header"),
        ("a.csv", "\na,b\n1\n", "a.csv:3: the header has 2 columns, and this row 1"),
        ("a.csv", "a,a\n", "repeats the name 'a'; set skipRows if"),
        ("a.csv", ",a\n0,1\n", "column 1 of its header has no name"),
        ("a.csv", 'a,b\n1,"cut', "a.csv:2: not valid CSV"),
        ("a.csv", CLEAN.encode("cp1252"), "set encoding to"),
        ("a.csv", "a,b\n".encode("utf-16-le"), "set encoding to"),
        ("a.txt", "", "to read it as CSV, set separator"),
        ("a.xls", "", "save it as .xlsx"),
        ("a.xlsx", CLEAN, "is damaged, has a password or is no workbook"),
        ("a.csv", "a;b\n1;+2,5\n", "+2,5 may be a number with a decimal comma"),
        ("a.csv", "Orders\n\nid;who\n1;Al\n", "looks like a title; set skipRows: 2"),
        ("a.csv", "Orders,,\na,b,c\n", "set skipRows: 1"),
        ("a.csv", "a|b\n1|2\n", 'set separator: "|"'),
        ("a.csv", CLEAN + "Printed today\n", "set skipLastRows"),
        ("a.csv", "a,b,c\n,€,(kg)\n1,2,3\n", "a row of units; name the columns with header"),
        ("a.csv", "a,b\n1,2\0\n", "remove the NUL in line 2"),
        ("a.jsonl", '{"a": -Infinity}', "so write null"),
        ("a.csv", CLEAN + CLEAN, "a.csv:4: the header comes again"),
        ("a.jsonl", '{}\n{"a": NaN}\n', "a.jsonl:2: each line must be one JSON value"),
        ("a.jsonl", '{"a": 1\n', "EOF while parsing an object at column 7"),
        ("a.jsonl", "[\n  {}\n]\n", "this looks like one JSON document"),
        pytest.param("a.jsonl", "1" * 2**21, "over the limit of 1 MiB", id="long"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, name, content, message):
    with pytest.raises(BadRows) as caught:
        read(name, content)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "name, content, keys",
    [
        ("a.csv", 'Orders; "March\n\n' + CLEAN, {"skip_rows": 2}),
        ("a.csv", "sep=,\nOrders\n" + CLEAN, {"skip_rows": 1}),
        ("a.csv", CLEAN + "\n2 rows\nPrinted,by,Al\n,\n", {"skip_last_rows": 2}),
        ("a.csv", CLEAN.encode("cp1252"), {"encoding": "windows-1252"}),
        ("a.csv", CLEAN.encode("utf-8-sig"), {"encoding": "utf-8"}),
        ("a.csv", CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ("a.txt", 'id|who\n1|Zoë\n2|Lee, "A"; B\n', {"separator": "|"}),
        ("a.csv", CLEAN.replace("id,who", "a,a"), {"header": ["id", "who"], "skip_rows": 1}),
        ("a.csv", CLEAN.replace("id,who\n", ""), {"header": ["id", "who"], "skip_rows": 0}),
        ("a.csv", "".join(f",{line}" for line in CLEAN.splitlines(True)), {}),
        ("a.jsonl", f"# Orders\n{LINES}2 rows\n\n", {"skip_rows": 1, "skip_last_rows": 1}),
        ("a.jsonl", LINES.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_a_key_gets_past_it(read, name, content, keys):
    assert read(name, content, **keys) == ROWS


@pytest.mark.parametrize(
    "name, content, keys, message",
    [
        ("a.csv", "\ufeff" + CLEAN, {"encoding": "cp1252"}, "is marked as UTF-8"),
        ("a.csv", CLEAN, {"skip_last_rows": 3}, "the file has only 2"),
        ("a.jsonl", LINES, {"date_format": {"due": "%d.%m.%Y"}}, "has no column 'due'"),
        ("a.csv", "a;b\n1,5;\n(030);\n", {"decimal": ","}, r"'\(030\)' in column 'a'"),
    ],
)
def test_a_key_that_does_not_suit_the_file_is_refused(read, name, content, keys, message):
    with pytest.raises(BadRows, match=message):
        read(name, content, **keys)


def test_a_pair_is_no_number(read):
    assert read("a.tsv", "a\tb\n1\t(1,2)\n") == [{"a": "1", "b": "(1,2)"}]


def test_one_column_may_hold_separators(read):
    assert read("a.csv", "to\na@b;c@d\ne@f;g@h\n") == [{"to": "a@b;c@d"}, {"to": "e@f;g@h"}]
    assert read("a.csv", "tags\na;b\nc;d\n") == [{"tags": "a;b"}, {"tags": "c;d"}]
    assert read("a.csv", "tags\na;b\nc;1\n", skip_rows=0) == [{"tags": "a;b"}, {"tags": "c;1"}]


def test_signs_with_no_amounts_below_them_are_no_units(read):
    assert len(read("a.csv", "from,to\n$,€\n£,$\n")) == 2


@pytest.mark.parametrize("name", ["id", "Kunden-Nr.", "orderId", "Part number", "Konto"])
def test_a_column_that_is_named_for_ids_keeps_its_dots(read, name):
    assert read("a.csv", f"{name};paid\n950;1,5\n1.200;2\n", ",")[1][name] == "1.200"
    with pytest.raises(BadRows, match="in column 'paid' may be 1200"):
        read("a.csv", f"{name};paid\n1;950\n2;1.200\n", ",")


def test_a_number_is_not_taken_for_a_date_without_separators(read):
    row = {"who": "100011", "day": "2026-03-14"}
    assert read("a.csv", "who,day\n100011,20260314\n", date_format="%Y%m%d") == [row]
    content = "who,day\n100112,140326\n"
    with pytest.raises(BadRows, match="may be a date or a number; name the columns"):
        read("a.csv", content, date_format="%d%m%y")
    assert read("a.csv", content, date_format={"day": "%d%m%y"}) == [row | {"who": "100112"}]


def column(read, cells, **keys):
    content = "".join(f"{n};{cell}\n" for n, cell in enumerate(cells))
    return [row["x"] for row in read("a.csv", f"n;x\n{content}", **keys)]


def test_a_column_of_numbers_is_converted_whole(read):
    numbers = {
        "1.200": "1200",
        "+5": "5",
        "+1.234,50": "1234.50",
        "-12,50": "-12.50",
        "\N{MINUS SIGN}0,5": "-0.5",
        "1 234,5": "1234.5",
        "1\u202f234\u202f567": "1234567",
        "1'234,5": "1234.5",
        "12,50-": "-12.50",
        "(3,00)": "-3.00",
        ",5": "0.5",
        "1,5E+03": "1.5E+03",
        "n/a": "n/a",
        "": "",
    }
    assert column(read, numbers, decimal=",") == list(numbers.values())


@pytest.mark.parametrize("cell", ["12,50 €", "1.5", "1,234.50", "12,5%", "1.23,4", "0.123"])
def test_a_column_is_never_converted_in_part(read, cell):
    for cells in ([cell, "1,5"], ["1,5", cell]):
        with pytest.raises(BadRows, match="name only the columns") as caught:
            column(read, cells, decimal=",")
        assert f"a.csv:{2 + cells.index(cell)}: '{cell}' in column 'x'" in str(caught.value)
        assert column(read, cells, decimal={"n": ","}) == cells


def test_dots_alone_are_thousands_in_a_column_that_is_named(read):
    with pytest.raises(BadRows, match=r'1\.200 in column .x. may be 1200 .* decimal: {x: ","}'):
        column(read, ["950", "1.200"], decimal=",")
    assert column(read, ["950", "1.200"], decimal={"X": ","}) == ["950", "1200"]
    assert column(read, ["1,200", "1,23,456.5"], decimal={"x": "."}) == ["1200", "123456.5"]
    assert column(read, ["+4912", "030 123"], decimal=",") == ["+4912", "030 123"]
    with pytest.raises(BadRows, match="has no column 'xx', which decimal names; did you mean 'x'"):
        column(read, [], decimal={"xx": ","})


def test_dates_are_read_as_stated(read):
    days = ["14.03.2026", "1.3.2026", "", "open", "2026-03-02"]
    iso = ["2026-03-14", "2026-03-01", "", "open", "2026-03-02"]
    assert column(read, days, date_format="%d.%m.%Y", decimal=",") == iso
    assert column(read, days) == days
    by_column = {"x": "%m/%d/%y %I:%M %p"}
    assert column(read, ["3/1/26 2:30 PM"], date_format=by_column) == ["2026-03-01T14:30:00"]
    assert read("a.jsonl", '{"a": "1 Mar 2026", "b": 1}\n2', date_format="%d %b %Y") == [
        {"a": "2026-03-01", "b": 1},
        2,
    ]


@pytest.mark.parametrize(
    "cells",
    [
        ["31.02.2026"],
        ["14/03/2026"],
        ["14.03.2026 09:30"],
        ["Q1 2026", "14.03.2026"],
        ["2026/03/14"],
        ["14 Mar 2026"],
        ["March 14, 2026"],
    ],
)
def test_a_date_that_does_not_fit_is_refused(read, cells):
    with pytest.raises(BadRows, match=f"a.csv:2: '{cells[0]}' in column 'x' does not fit dateF"):
        column(read, cells, date_format="%d.%m.%Y")


@pytest.mark.parametrize(
    "content, last",
    [
        ("who,sum\nAl,10.10\nBo,5\nTotal,15.10\n", 1),
        ("who;sum\nAl;1.000,10 €\nBo;-5 €\nGesamtsumme:;995,10 €\n", 1),
        ('who,sum\nAl,$999.50\nBo,$1\nGRAND TOTAL (2),"$1,000.50"\n', 1),
        ("who,sum\nAl,1\nSubtotal,1\nBo,2\nSubtotal,2\nTotal,3\n", 1),
        ("who,sum\nAl,0.33\nBo,0.33\nCy,0.33\n合计,1.00\n", 1),
        ("who,sum\nTotal SA,1\nBo,2\nTotal,3\n\nPrinted today,\n", 2),
        ("who,sum\nAl,1\nBo,4\n,5\n", 1),
        ("who,year,sum\nAl,2026,1.5\nBo,2026,4\nTotal for March,2026,5.5\n", 1),
        ("who,n,sum\nAl,7,1\nBo,7,2\nTotal:,2,3\n", 1),
    ],
)
def test_a_row_of_totals_waits_for_a_decision(read, content, last):
    with pytest.raises(BadRows, match=f"a row of totals; set skipLastRows: {last} to leave"):
        read("a.csv", content, ".")
    kept = read("a.csv", content, ".", skip_last_rows=0)
    assert read("a.csv", content, ".", skip_last_rows=last) == kept[:-last]


@pytest.mark.parametrize("last", ["Total,4", "Cy,3", "Totally Toys,3", ",4", ",3"])
def test_a_row_that_is_only_like_totals_is_a_row(read, last):
    assert len(read("a.csv", f"who,sum\nAl,1\nBo,2\n{last}\n")) == 3


@pytest.mark.parametrize(
    "content",
    [
        "id,who\n1,Al\n2,Bo\n3,Total SA\n",
        "who,year,sum\nAl,2026,5\nKim Sum,2026,7\n",
        "who,seats,cents\nAl,1,100\nBo,1,250\nSoma Das,2,990\n",
    ],
)
def test_a_name_beside_a_number_that_happens_to_be_a_sum_is_a_row(read, content):
    assert len(read("a.csv", content)) == content.count("\n") - 1


def test_subtotals_are_named_since_no_key_leaves_them_out(read):
    with pytest.raises(BadRows, match=r"a\.csv:6: .* If row 3 is a subtotal, first remove"):
        read("a.csv", "who,sum\nAl,1\nSubtotal,1\nBo,2\nSubtotal,2\nTotal,3\n")
