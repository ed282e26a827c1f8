"""`report`: rows into a workbook, a CSV file or a Markdown page."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from onward.core.attempts import Job
from onward.definitions.fields import Model, Number, Text, between
from onward.definitions.scalars import as_data, describe
from onward.definitions.steps.action import Action
from onward.definitions.steps.file_keys import FILE_HINTS, FileKeys
from onward.definitions.steps.file_names import mistake_in_name
from onward.definitions.templates.date_filters import ZONE
from onward.definitions.templates.render import TemplateError, is_template, references

SUFFIXES = (".xlsx", ".csv", ".md")


class Column(Model):
    name: Text
    title: Text | None = None
    type: Literal["text", "number", "date", "datetime"] | None = None
    format: Text | None = None
    width: Annotated[Number, between(1, 255)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, data: Any) -> Any:
        return data if isinstance(data, dict) else {"name": data}


def _rows(value: Any) -> Any:
    if not (isinstance(value, list) or is_template(value)):
        raise ValueError(
            f"expected a list, or a template that gives one, not {describe(value)}; "
            "a path goes in 'file'"
        )
    return as_data(value)


Rows = Annotated[Any, BeforeValidator(_rows)]
Columns = Annotated[
    list[Column] | None,
    WithJsonSchema({"type": "array", "items": {"type": ["string", "number", "object"]}}),
]


class Sheet(FileKeys):
    name: Text
    rows: Rows = None
    file: Text | None = None
    columns: Columns = None

    hints: ClassVar[dict[str, str]] = FILE_HINTS


class Report(FileKeys, Action):
    save_as: str
    rows: Rows = None
    file: str | None = None
    columns: Columns = None
    sheets: Annotated[list[Sheet], Field(min_length=1)] | None = None
    template: str | None = None
    with_: dict[str, Any] = Field(default_factory=dict)

    function = "onward.actions.report:run"
    can_fail_harmlessly = uses_zone = True
    verbatim = ("template",)
    hints: ClassVar[dict[str, str]] = Action.hints | FILE_HINTS

    def mistakes(self) -> Mapping[str, str]:
        return dict(self._mistakes())

    def job(self, scope: Mapping[str, Any]) -> Job:
        job = super().job(scope)
        return job._replace(arguments={**job.arguments, "zone": scope.get(ZONE) or "UTC"})

    def _mistakes(self) -> Iterator[tuple[str, str]]:
        suffixes = suffixes_for(self.sheets, self.template)
        if not self.save_as.endswith("}") and (why := mistake_in_name(self._name, suffixes)):
            yield "saveAs", why
        sources = [self.rows, self.file, self.sheets]
        if sources.count(None) < 2 or (sources.count(None) == 3 and self.template is None):
            yield "rows", "give one of 'rows', 'file' and 'sheets'"
        if self.sheets and (self.columns or self.decimal or self.template):
            yield "sheets", "'columns' and 'decimal' go in each sheet, and there is no 'template'"
        if why := self.mistake_in_reading(self.file):
            yield "file", why
        for sheet in self.sheets or ():
            if why := sheet.mistake_in_reading(sheet.file):
                yield "sheets", f"in '{sheet.name}', {why}"
            if (sheet.rows is None) == (sheet.file is None):
                yield "sheets", f"give '{sheet.name}' either 'rows' or 'file'"
        names = [sheet.name for sheet in self.sheets or () if not is_template(sheet.name)]
        if why := mistake_in_sheet_names(names):
            yield "sheets", why
        if self.with_ and self.template is None:
            yield "with", "its values are for a 'template', and there is none"
        if "rows" in self.with_:
            yield "with", "the template already has 'rows'; choose another name"
        if why := self._mistake_in_template():
            yield "template", why

    @property
    def _name(self) -> str:
        return re.sub(r"\{[{%].*[%}]\}", "x", self.save_as, flags=re.S)

    def _mistake_in_template(self) -> str | None:
        try:
            roots = [reference.root for reference in references(self.template or "")]
        except TemplateError as error:
            return str(error)
        # A template's loop may well be over an `item` of its own.
        unknown = (root for root in roots if root not in ("rows", "item", *self.with_))
        name = next(unknown, None)
        return name and f"it sees only rows and the names in 'with', not {name}; pass it there"


def suffixes_for(sheets: object, template: str | None) -> tuple[str, ...]:
    return (".xlsx",) if sheets else (".md",) if template is not None else SUFFIXES


def mistake_in_sheet_names(names: list[str]) -> str | None:
    for index, name in enumerate(names):
        is_too_long = len(name.encode("utf-16-le")) > 62
        if not name or is_too_long or re.search(r"[\[\]:*?/\\\0-\x1f]|^'|'$", name):
            return (
                f"Excel refuses the name {describe(name)}; use 1 to 31 characters, "
                "without []:*?/\\ and with no ' at either end"
            )
        if name.lower() == "history":
            return "Excel keeps the name 'History' for itself"
        if name.lower() in map(str.lower, names[:index]):
            return f"two are named '{name}'"
    return None
