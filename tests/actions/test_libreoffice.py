"""Files that LibreOffice saves, and workbooks of reports that it opens."""

import csv
import os
import shutil
import subprocess

import openpyxl
import pytest
from acting import Actor

from onward.core.rows.files import read_rows
from onward.core.rows.reading import BadRows, Reading

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice Calc is not installed"),
]

TYPED = """\
Zahlungen März
;
Name;Betrag;Fällig;Anteil
Zoë;1.234,50;14.03.2026;=1/0
"Müller; €";-12,50;01.03.2026;=B5*2
Summe;=SUM(B4:B5)
"""
ROWS = [
    {"Name": "Zoë", "Betrag": 1234.5, "Fällig": "2026-03-14", "Anteil": "#DIV/0!"},
    {"Name": "Müller; €", "Betrag": -12.5, "Fällig": "2026-03-01", "Anteil": "-25"},
]


@pytest.fixture(scope="module")
def convert(tmp_path_factory):
    def convert(file, to, *options, language="en_US"):
        home, folder = tmp_path_factory.mktemp("office"), tmp_path_factory.mktemp("saved")
        command = ["soffice", f"-env:UserInstallation={home.as_uri()}", "--headless", *options]
        command += ["--convert-to", to, "--outdir", folder, file]
        env = os.environ | {"LC_ALL": f"{language}.UTF-8"}
        subprocess.run(command, check=True, capture_output=True, timeout=300, env=env)
        (saved,) = folder.iterdir()
        return saved

    return convert


def as_csv(separator, charset):
    return f"csv:Text - txt - csv (StarCalc):{ord(separator)},34,{charset}"


@pytest.fixture(scope="module")
def workbook(convert, tmp_path_factory):
    """What a German user types, with its numbers, dates and formulas recognised."""
    typed = tmp_path_factory.mktemp("typed") / "typed.csv"
    typed.write_text(TYPED)
    options = "--infilter=CSV:59,34,76,1,,1031,false,true,false,false,false,0,true"
    return convert(typed, "xlsx", options, language="de_DE")


def read(file, **keys):
    rows = read_rows(file, Reading(**keys))
    return [row | {"Betrag": float(row["Betrag"])} for row in rows]


def test_its_workbook_is_read(workbook):
    assert [cell.data_type for cell in openpyxl.load_workbook(workbook).active[4]] == [*"sndf"]
    with pytest.raises(BadRows, match="set skipRows: 2"):
        read(workbook)
    with pytest.raises(BadRows, match="set skipLastRows: 1"):
        read(workbook, skip_rows=2)
    assert read(workbook, skip_rows=2, skip_last_rows=1) == ROWS


@pytest.mark.parametrize(
    "separator, charset, encoding", [(";", 1, "windows-1252"), ("\t", 65535, "utf-16")]
)
def test_its_german_csv_is_read(convert, workbook, separator, charset, encoding):
    saved = convert(workbook, as_csv(separator, charset), language="de_DE")
    keys = {"skip_rows": 2, "skip_last_rows": 1, "decimal": ",", "date_format": "%d.%m.%y"}
    with pytest.raises(BadRows, match="set encoding"):
        read(saved, **keys)
    assert "14.03.26" in saved.read_text(encoding)
    assert read(saved, encoding=encoding, **keys) == ROWS


def test_it_shows_the_text_of_a_report_as_text(convert, project, monkeypatch):
    texts = [
        *("=1+1", "{=1+1}", "<r><t>a</t></r>", "<r>&</r>", "_x0041_", "a\nb", " a ", "#N/A", "007"),
        '<r><t>a</t></r></is></c><c r="F2"><f>1+1</f></c><c r="G2"><is><r><t>b</t></r>',
    ]
    rows = [{"<r><t>h</t></r>": text, "n": 1234.5, "day": "2026-03-14"} for text in texts]
    columns = ["<r><t>h</t></r>", {"name": "n", "format": "#,##0.00"}, "day"]
    sheets = [{"name": 'Al\'s <&> "x"', "rows": rows, "columns": columns}]
    report = Actor(project, monkeypatch)("report", saveAs="r.xlsx", sheets=sheets)["file"]
    with convert(report, as_csv(",", 76)).open(newline="") as shown:
        assert list(csv.reader(shown)) == [
            list(rows[0]),
            *([text, "1,234.50", "2026-03-14"] for text in texts),
        ]
