"""Writing a table as Markdown, in which every value is only text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from typing import Any

from onward.actions.report.columns import cell_text
from onward.actions.report.tables import RowLimit, Table
from onward.definitions.templates.date_filters import ZONE
from onward.definitions.templates.render import TemplateError, render_escaped
from onward.errors import Refused

TEMPLATE_LIMIT = RowLimit(10_000, "that a template is given; without one, a table has no limit")
_MARKUP = re.compile(
    r"""[\\`*_\[\]()<>#|~&!$@"]|:(?=//|\w+:)|(?<=www)\.|^[=:]|^[-+](?![\d.])""", re.I
)
_NUMBERING = re.compile(r"^(\d+)\.(?= |$)")


def escaped(value: Any) -> str:
    """Escapes a value, and puts it on one line so that it cannot start a block of its own."""
    line = " ".join(cell_text(value).split())
    return _NUMBERING.sub(r"\1\\.", _MARKUP.sub(r"\\\g<0>", line))


def table_lines(table: Table) -> Iterator[str]:
    if table.columns:
        yield _line(escaped(column.heading) for column in table.columns)
        yield _line("---:" if column.type == "number" else "---" for column in table.columns)
    for given, typed in table.pairs():
        shown = (t if isinstance(t, date) else g for g, t in zip(given, typed, strict=True))
        yield _line(map(escaped, shown))


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def page(template: str, table: Table, values: Mapping[str, Any], zone: str) -> str:
    names = [column.name for column in table.columns]
    rows = [
        table.row_type(zip(names, (str(v) if isinstance(v, date) else v for v in row), strict=True))
        for row in table.rows()
    ]
    try:
        return render_escaped(template, {**values, "rows": rows, ZONE: zone}, escaped)
    except TemplateError as error:
        raise Refused(f"template: {error}") from None
