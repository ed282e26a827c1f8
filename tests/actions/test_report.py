"""`report` steps, read back by other libraries than those that wrote them."""

import csv
import json
import resource
import signal
import zipfile
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest
from acting import Actor
from harness import until
from markdown_it import MarkdownIt

FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", " =1+1", "\t=1+1", '=HYPERLINK("http://a","b")']
MARKUP = [
    *("**a** _b_ `c` ~~d~~", "[a](http://a.example) ![b](c)", "<b>a</b> <http://a.example>"),
    *("a | b \\| c\\", "# a", "> a", "- a", "+ a", "1. a", "2) a", "---", "===", "&amp; &#35;"),
    *("a\n\n# b", "    a", "```", "[a]: b", "-", "-5.5"),
]


@pytest.fixture
def act(project, monkeypatch):
    return Actor(project, monkeypatch)


def workbook(act, **keys):
    return openpyxl.load_workbook(act("report", saveAs="r.xlsx", **keys)["file"])


def cells(sheet):
    return [list(row) for row in sheet.values]


def text(act, name, **keys):
    return Path(act("report", saveAs=name, **keys)["file"]).read_bytes().decode()


def test_cells_have_their_types_under_a_header(act):
    rows = [
        {"n": 1, "x": 1.5, "ok": True, "day": "2026-03-01", "at": "2026-07-01T22:30:00Z"},
        {"n": 12345678901234567890, "x": None, "ok": False, "at": "2026-03-01", "late": {"a": [1]}},
        {"n": "7", "x": 0, "day": "1850-01-01"},
    ]
    sheet = workbook(act, rows=rows, zone="Europe/Berlin").active
    assert cells(sheet) == [
        ["n", "x", "ok", "day", "at", "late"],
        [1, 1.5, True, datetime(2026, 3, 1), datetime(2026, 7, 2, 0, 30), None],
        ["12345678901234567890", None, False, None, datetime(2026, 3, 1), '{"a": [1]}'],
        ["7", 0, None, "1850-01-01", None, None],
    ]
    assert [sheet[at].data_type for at in ("A2", "C2", "D2")] == ["n", "b", "d"]
    assert (sheet["A1"].font.b, sheet.freeze_panes, sheet.auto_filter.ref) == (True, "A2", "A1:F4")
    assert sheet.column_dimensions["E"].width > len("2026-07-02 00:30:00")


def test_text_is_a_number_or_a_date_only_if_all_its_column_is(act, capsys):
    act.project.write(
        "in.csv",
        """\
        amount,zip,phone,card,day
        12.50,12345,+4912,1234567890123456,2026-02-28
        -3,01234,+4913,1,2026-02-30
        ,54321,+4914,2,
        """,
    )
    assert cells(workbook(act, file="in.csv").active)[1:] == [
        [12.5, "12345", "+4912", "1234567890123456", "2026-02-28"],
        [-3, "01234", "+4913", "1", "2026-02-30"],
        [None, "54321", "+4914", "2", None],
    ]
    assert "column 'zip' is left as text because of '01234'" in capsys.readouterr().err


def test_numbers_and_dates_are_read_as_spreadsheets_write_them(act):
    act.project.write("in.csv", 'n,day\n"1,234.50",2026/03/01\n\N{MINUS SIGN}7,\n1.5E+03,\n')
    assert cells(workbook(act, file="in.csv").active)[1:] == [
        [1234.5, datetime(2026, 3, 1)],
        [-7, None],
        [1500, None],
    ]
    act.project.write("in.csv", "n;who\n1.234,5;Al\n")
    assert cells(workbook(act, file="in.csv", decimal=",").active)[1] == [1234.5, "Al"]
    act.project.write("in.csv", "id;n;sizes\n1.001;1.001;1,5\n")
    columns = ["id", {"name": "n", "type": "number"}, {"name": "sizes", "type": "text"}]
    sheet = workbook(act, file="in.csv", decimal=",", columns=columns).active
    assert cells(sheet)[1] == ["1.001", 1001, "1,5"]


def test_a_file_is_read_as_its_keys_say_with_names_in_any_case(act):
    content = "März\nWHO;Sum;Due\nZoë;+1.234,50;14.03.2026\nBo;1.000;\nSumme;2.234,50;\n"
    Path("in.csv").write_bytes(content.encode("cp1252"))
    keys = {"file": "in.csv", "skipRows": 1, "skipLastRows": 1, "encoding": "windows-1252"}
    keys |= {"decimal": ",", "dateFormat": "%d.%m.%Y"}
    expected = [["who", "sum", "due"], ["Zoë", 1234.5, datetime(2026, 3, 14)], ["Bo", 1000, None]]
    book = workbook(act, sheets=[{"name": 2026, "columns": expected[0], **keys}])
    assert cells(book.active) == expected
    again = workbook(act, file=str(act.artifacts / "r.xlsx"), sheet=2026, decimal=",")
    assert cells(again.active) == expected
    assert text(act, "r.md", template="{{ rows[0].who }}", **keys) == "Zoë"


def test_what_is_only_shown_may_have_totals_and_ids(act):
    act.project.write("in.csv", "who;box;note\nAl;950;1,5\nBo;1.200;of 2\nTotal;2.150;\n")
    keys = {"file": "in.csv", "decimal": ",", "columns": ["who", "box"]}
    assert cells(workbook(act, **keys).active)[2:] == [["Bo", "1.200"], ["Total", "2.150"]]
    for way, why in {"skipRows": "a row of totals", "skipLastRows": "may be 1200"}.items():
        assert why in act.refusal(
            "report", saveAs="r.md", template="{{ rows }}", **keys, **{way: 0}
        )


def test_a_file_with_only_a_header_keeps_its_columns(act):
    act.project.write("in.csv", "total,who\n")
    assert cells(workbook(act, file="in.csv").active) == [["total", "who"]]
    assert "no row has 'b'" in act.refusal("report", saveAs="r.csv", file="in.csv", columns=["b"])


def test_sheets_choose_and_dress_their_columns(act):
    act.project.write("in.jsonl", '{"who": {"name": "Zoë"}, "due": "9.90", "ref": 7, "x": 1}\n')
    columns = [
        {"name": "due", "title": "Due", "type": "number", "format": "#,##0.00", "width": 30},
        "who.name",
        {"name": "ref", "type": "text"},
    ]
    sheets = [
        {"name": "Due", "file": "in.jsonl", "columns": columns},
        {"name": 2026, "rows": [], "columns": ["a"]},
        {"name": "Empty", "rows": []},
    ]
    book = workbook(act, sheets=sheets)
    assert {sheet.title: cells(sheet) for sheet in book} == {
        "Due": [["Due", "who.name", "ref"], [9.9, "Zoë", "7"]],
        "2026": [["a"]],
        "Empty": [],
    }
    assert book["Due"]["A2"].number_format == "#,##0.00"
    assert int(book["Due"].column_dimensions["A"].width) == 30


def test_text_stays_text_in_a_workbook(act):
    texts = [*FORMULAS, "{=1+1}", "https://a.example", "mailto:a@b", "<r><t>a</t></r>", "#N/A"]
    texts += ['<r><t>a</t></r></is></c><c r="B2"><f>1+1</f></c><c r="C2"><is><r><t>b</t></r>']
    sheet = workbook(act, rows=[{"=A1": text} for text in texts]).active
    assert [(c.value, c.data_type, c.hyperlink) for (c,) in sheet] == [
        (text, "s", None) for text in ["=A1", *texts]
    ]


def test_a_csv_report_guards_formulas_and_leaves_the_rest(act):
    plain = ["-5.50", 'a,"b"\nc', "007", "a=b; c", "2026-03-01T00:00:00Z"]
    rows = [{"=a": value, "n": -1} for value in [*FORMULAS, *plain, "a;=1+1", None]]
    written = text(act, "r.csv", rows=rows)
    assert written.startswith("\ufeff'=a,n\r\n")
    expected = [*(f"'{formula}" for formula in FORMULAS), *plain, "a;'=1+1", ""]
    assert list(csv.reader(written.splitlines(True)))[1:] == [[text, "-1"] for text in expected]


def as_read(markdown):
    """The kinds of element on the page, and its texts."""
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    tokens = [inner for block in blocks for inner in block.children or [block]]
    return {t.tag or t.type for t in tokens}, [t.content for t in tokens if t.type == "text"]


def test_text_stays_text_in_markdown(act):
    rows, lines = [{"*a*": text} for text in MARKUP], [" ".join(text.split()) for text in MARKUP]
    kinds, texts = as_read(text(act, "r.md", rows=rows))
    assert (kinds, texts) == (
        {"table", "thead", "tbody", "tr", "th", "td", "text"},
        ["*a*", *lines],
    )
    template = "{% for row in rows %}{{ row['*a*'] }}\n\n{% endfor %}"
    assert as_read(text(act, "r.md", rows=rows, template=template)) == ({"p", "text"}, lines)
    links = text(act, "r.md", rows=[{"a": "https://a.example www.b.example @team"}])
    assert r"https\://a.example www\.b.example \@team" in links


def test_a_template_sees_rows_and_its_values(act):
    act.project.write("in.csv", "who,due,day\n*Al*,1.5,2026-03-01\nBo,2,2026-03-02\n")
    template = (
        "# {{ title }}\n{% for row in rows if row.due > 1.6 %}"
        "- **{{ row.who }}** {{ row.day | date('%d.%m.') }}\n{% endfor %}"
        "{{ rows | map(attribute='due') | sum }}\n"
    )
    keys = {"file": "in.csv", "with": {"title": "<Due>"}}
    assert text(act, "r.md", template=template, **keys) == "# \\<Due\\>\n- **Bo** 02.03.\n3.5\n"
    for wrong in ("{{ rows[0].dew }}", "{% for r in rows | selectattr('dew') %}{% endfor %}"):
        why = act.refusal("report", saveAs="r.md", template=wrong, file="in.csv")
        assert why.startswith("template: ") and "has no 'dew'; did you mean 'due'?" in why


@pytest.mark.parametrize(
    "keys, message",
    [
        (
            {"rows": [{"total": 1}], "columns": ["totl"]},
            "columns: no row has 'totl'; did you mean 'total'?",
        ),
        (
            {"rows": [{"a": 1}, {"a": "1,5"}], "columns": [{"name": "a", "type": "number"}]},
            "rows: row 2, column 'a': expected a number such as 1234.5, not '1,5'",
        ),
        (
            {"rows": [{"a": "01/02/2026"}], "columns": [{"name": "a", "type": "date"}]},
            "expected a date such as 2026-03-01, not '01/02/2026'",
        ),
        ({"rows": [[1]]}, "rows: row 1 must map columns to values, and it is a list"),
        ({"rows": "{{ {'a': 1} }}"}, "rows: expected a list, not a mapping"),
        ({"sheets": [{"name": "A", "file": "no.csv"}]}, "sheet 'A', file: no.csv is not a file"),
        ({"sheets": [{"name": "{{ 'a/b' }}", "rows": []}]}, "Excel refuses the name 'a/b'"),
        ({"rows": [{"a": "{{ 'x' * 32768 }}"}]}, "row 1, column 'a': over the limit of 32,767"),
        ({"rows": [], "saveAs": "{{ '../r.csv' }}"}, "saveAs: give a name"),
    ],
)
def test_bad_input_is_named_and_leaves_no_file(act, keys, message):
    assert message in act.refusal("report", **{"saveAs": "r.xlsx", **keys})


def test_excels_limits_are_named(act):
    act.project.write("long.jsonl", "{}\n" * 1_048_576)
    why = act.refusal("report", saveAs="r.xlsx", file="long.jsonl")
    assert "over the limit of 1,048,575 rows" in why and "save it as .csv" in why
    act.project.write("wide.jsonl", json.dumps(dict.fromkeys(range(16_385))))
    assert "16,384 columns" in act.refusal("report", saveAs="r.xlsx", file="wide.jsonl")


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"saveAs": "r-{{ inputs.x }}.xls", "rows": []}, "must end in .xlsx or .csv or .md"),
        ({"saveAs": "r.csv"}, "give one of 'rows', 'file' and 'sheets'"),
        ({"saveAs": "r.csv", "rows": "in.csv"}, "a path goes in 'file'"),
        ({"saveAs": "r.csv", "sheets": [{"name": "a", "rows": []}]}, "must end in .xlsx,"),
        ({"saveAs": "r.xlsx", "sheets": [{"name": "a"}]}, "give 'a' either 'rows' or 'file'"),
        ({"saveAs": "r.xlsx", "sheets": [{"name": n, "rows": []} for n in "aA"]}, "two are named"),
        ({"saveAs": "r.md", "template": "{{ inputs.x }}"}, "the names in 'with', not inputs"),
        ({"saveAs": "r.md", "template": "{% for %}"}, "not a valid template"),
        ({"saveAs": "r.md", "rows": [], "columns": [{"name": "a", "type": "numbr"}]}, "'number'?"),
    ],
)
def test_validate_finds(act, keys, message):
    assert message in act.problems("report", **keys)[0][1]


@pytest.mark.long
def test_a_workbook_is_whole_or_absent_after_a_kill_or_a_failed_write(project):
    project.write("in.jsonl", "".join(f'{{"n": {n}, "note": "a"}}\n' for n in range(12_000)))
    project.workflow({"id": "a", "type": "report", "file": "in.jsonl", "saveAs": "r.xlsx"})

    def artifacts():
        return list(project.folder.glob(".onward/executions/*/artifacts/a/*"))

    def little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    engine = project.start("run", "flow", "--id", "x")
    until(lambda: list(project.folder.glob(".onward/executions/**/draft/*")), "a draft")
    engine.kill_everything()
    assert all(zipfile.ZipFile(file).testzip() is None for file in artifacts())
    failed = project.cli("retry", "x", "--from", "a", code=1, preexec_fn=little_room)
    assert "saveAs: cannot write r.xlsx: File too large" in failed.stderr
    assert artifacts() == []
    project.cli("retry", "x")
    (file,) = artifacts()
    assert project.api.show("x").steps[0].output == {"file": str(file), "count": 12_000}
    assert openpyxl.load_workbook(file, read_only=True).active.max_row == 12_001
    assert not list(project.folder.glob(".onward/executions/**/draft"))
