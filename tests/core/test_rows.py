"""CSV and JSON Lines files, as people and spreadsheets save them."""

import pytest

from onward.core.rows import BadRows, read_rows

ROWS = [{"id": "1", "who": "Zoë"}, {"id": "2", "who": 'Lee, "A"; B'}]
CLEAN = 'id,who\n1,Zoë\n2,"Lee, ""A""; B"\n'
LINES = '{"id": "1", "who": "Zoë"}\n{"id": "2", "who": "Lee, \\"A\\"; B"}\n'


@pytest.fixture
def read(tmp_path):
    def read(name, content, decimal=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_rows(tmp_path / name, decimal))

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
        ("a.csv", "Orders\n\n" + CLEAN, "remove any title above the header"),
        ("a.csv", "\na,b\n1\n", "a.csv:3: the header has 2 columns, and this row 1"),
        ("a.csv", "a,a\n", "column 2 of its header repeats the name 'a'"),
        ("a.csv", ",a\n", "column 1 of its header has no name"),
        ("a.csv", 'a,b\n1,"cut', "a.csv:2: not valid CSV"),
        ("a.csv", CLEAN.encode("cp1252"), "save it as UTF-8"),
        ("a.csv", "a,b\n".encode("utf-16-le"), "save it as UTF-8"),
        ("a.xlsx", "", "must be named .csv"),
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
