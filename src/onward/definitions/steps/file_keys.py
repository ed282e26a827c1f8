"""The keys that say how to read a file of rows, which loops, reports and `sql` loads share."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from onward.core.rows.reading import Reading
from onward.definitions.fields import Integer, Model, Text, between
from onward.definitions.scalars import as_typed, describe
from onward.definitions.templates.render import is_template

_SOME_DAY = datetime(2026, 3, 14)


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(
            f"{describe(name)} is not known; write one such as utf-8, windows-1252 or utf-16"
        ) from None
    return name


def _separator(text: str) -> str:
    if len(text) != 1 or text in '"\r\n':
        raise ValueError(f'expected one character, such as ";" or "\\t", not {describe(text)}')
    return text


def _header(names: list[str]) -> list[str]:
    for index, name in enumerate(names):
        if not name or name in names[:index] or is_template(name):
            raise ValueError("give each column a name of its own, which is not a template")
    return names


def _mark(text: Any) -> None:
    if text not in (".", ","):
        raise ValueError(f'expected "," or ".", in quotes, not {describe(text)}')


def _date_format(text: Any) -> None:
    from onward.core.rows.cells import iso_date

    try:
        day = iso_date(_SOME_DAY.strftime(text), text) or ""
    except Exception:  # which one depends on the mistake, and on the C library
        day = ""
    if not day.startswith(_SOME_DAY.date().isoformat()):
        raise ValueError(
            f'{describe(text)} needs a year, a month and a day, as "%d.%m.%Y" has for 14.03.2026'
        )
    if "%Z" in text:
        raise ValueError("%Z would drop the zone; write %z for an offset, or the letters UTC")
    if "%I" in text and "%p" not in text:
        raise ValueError("%I needs %p for AM or PM; the hour of 24 is %H")


def _for_all_or_by_column(check: Callable[[Any], None]) -> BeforeValidator:
    def validate(value: Any) -> Any:
        if isinstance(value, dict):
            value = {column: as_typed(text) for column, text in value.items()}
            for text in value.values():
                check(text)
        elif (value := as_typed(value)) is not None:
            check(value)
        return value

    return BeforeValidator(validate)


_Count = Annotated[Integer, between(0, 100_000)]
_ByColumn = Annotated[str | dict[str, str] | None, WithJsonSchema({"type": ["string", "object"]})]


class FileKeys(Model):
    skip_rows: _Count | None = None
    skip_last_rows: _Count | None = None
    header: Annotated[list[Text], Field(min_length=1), AfterValidator(_header)] | None = None
    encoding: Annotated[Text, AfterValidator(_encoding)] | None = None
    separator: Annotated[Text, AfterValidator(_separator)] | None = None
    sheet: Text | None = None
    decimal: Annotated[_ByColumn, _for_all_or_by_column(_mark)] = None
    date_format: Annotated[_ByColumn, _for_all_or_by_column(_date_format)] = None

    @property
    def reading(self) -> Reading:
        return Reading.among(vars(self))

    def mistake_in_reading(self, file: str | None) -> str | None:
        if file is None:
            # Released workflows may have a `decimal` that has no use.
            for name in Reading._fields:
                if name != "decimal" and getattr(self, name) is not None:
                    return f"'{FileKeys.model_fields[name].alias}' goes beside a 'file'"
        if self.header and self.skip_rows is None:
            return "beside 'header', set skipRows: 1 to replace the file's own, or 0 if it has none"
        return None


FILE_HINTS = {
    **dict.fromkeys(("delimiter", "sep"), "is called 'separator' here"),
    **dict.fromkeys(("skipFooter", "skipfooter"), "is called 'skipLastRows' here"),
    "charset": "is called 'encoding' here",
}
