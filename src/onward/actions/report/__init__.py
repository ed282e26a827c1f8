"""This package does the work of a `report` step: it writes rows as Excel, CSV or Markdown.

It writes only its own artifact, which appears whole or not at all, so any failure is harmless. A
value never becomes a formula or markup.
"""

import csv
import re
from pathlib import Path
from typing import Any

from onward.actions.atomic_file import artifact_named, drafting
from onward.actions.report import markdown
from onward.actions.report.columns import cell_text
from onward.actions.report.tables import Table
from onward.actions.report.xlsx import SHEET_LIMIT, write_workbook
from onward.definitions.steps.report import mistake_in_sheet_names, suffixes_for
from onward.errors import Refused, StepFailed

# Where the list separator is a semicolon, Excel starts a cell there, in spite of any quotes.
_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[\s"]*[-=+@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r])""")
_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def run(
    save_as: str | None,
    sheets: list[dict[str, Any]] | None,
    template: str | None,
    with_: dict[str, Any],
    zone: str,
    **stated: Any,
) -> dict[str, Any]:
    artifact = artifact_named(save_as, suffixes_for(sheets, template))
    try:
        with drafting(artifact) as draft:
            if artifact.name.lower().endswith(".xlsx"):
                count = _workbook(draft, sheets, stated, zone)
            elif artifact.name.lower().endswith(".csv"):
                count = _csv(draft, Table(stated, zone, None))
            elif template is None:
                count = _markdown_table(draft, Table(stated, zone, None))
            else:
                rows = [] if stated["rows"] is None else stated["rows"]
                table = Table(
                    stated | {"rows": rows}, zone, markdown.TEMPLATE_LIMIT, is_only_shown=False
                )
                draft.write_text(markdown.page(template, table, with_, zone), encoding="utf-8")
                count = table.count
    except Refused as error:
        raise StepFailed(str(error), is_harmless=True) from None
    return {"file": str(artifact), "count": count}


def _workbook(
    file: Path, sheets: list[dict[str, Any]] | None, stated: dict[str, Any], zone: str
) -> int:
    names = [cell_text(sheet["name"]) for sheet in sheets or ()]
    if why := mistake_in_sheet_names(names):
        raise Refused(f"sheets: {why}")
    tables = {
        name: Table(sheet, zone, SHEET_LIMIT, f"sheet '{name}', ")
        for name, sheet in zip(names, sheets or (), strict=True)
    } or {"Report": Table(stated, zone, SHEET_LIMIT)}
    write_workbook(file, tables)
    return sum(table.count for table in tables.values())


def _csv(file: Path, table: Table) -> int:
    with file.open("w", encoding="utf-8-sig", newline="") as stream:  # Excel needs the BOM
        writer = csv.writer(stream)
        if table.columns:
            writer.writerow(_guarded(column.heading) for column in table.columns)
        writer.writerows(map(_guarded, given) for given, _ in table.pairs())
    return table.count


def _guarded(value: Any) -> str:
    text = cell_text(value)
    return text if _NEGATIVE.fullmatch(text) else _FORMULA.sub("'", text)


def _markdown_table(file: Path, table: Table) -> int:
    with file.open("w", encoding="utf-8") as stream:
        stream.writelines(markdown.table_lines(table))
    return table.count
