"""What a report's columns hold: the values that text stands for, and the type that all share."""

import json
import math
import re
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

from onward.core.iso_times import read_time
from onward.definitions.scalars import describe

EXCEL_DIGITS = 15
ABSENT: Any = object()

# With a plus, a leading zero or a bare exponent, it is more likely a phone number or a code.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+([eE][-+][0-9]{1,2})?)?")
_WITH_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}(,[0-9]{3})+\.[0-9]+")
_MEANT_AS_VALUE = re.compile(r"\W{0,2}\d[\d\W]*|\d\d? \w{3,9} \d{4}")
_NUMBER = re.compile(r"[-+]?([0-9]{1,300}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TIME = re.compile(r"\d{4}[-/]\d\d[-/]\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?")
_EXAMPLES = {"number": "1234.5", "date": "2026-03-01", "datetime": "2026-03-01T09:30:00Z"}


@dataclass(slots=True)
class Column:
    """One column of a report. Unless its type is stated, it learns that from its values."""

    name: str
    title: str | None = None
    type: str | None = None
    format: str | None = None
    width: float | None = None
    key: str | None = None
    """Its name in the file, if that is in another letter case."""
    is_found: bool = False
    longest: int = 0
    doubt: str | None = None
    """The text that kept a column from a type that it may have been meant to have."""
    _kinds: set[str] = field(default_factory=set)

    @property
    def heading(self) -> str:
        return self.name if self.title is None else self.title

    def value_in(self, row: dict[str, Any]) -> Any:
        if (key := self.key or self.name) in row:
            return row[key]
        value: Any = row
        for part in self.name.split("."):
            value = value.get(part, ABSENT) if isinstance(value, dict) else ABSENT
        return value

    def note(self, value: Any, is_all_text: bool) -> None:
        """Takes account of one value, for the column's width and type."""
        self.is_found = True
        if value is None or value == "":
            return
        self.longest = max(self.longest, len(str(value)))
        if self.type is None and "other" not in self._kinds:
            kind = _kind_of(value, is_all_text)
            is_text = kind == "other" and isinstance(value, str)
            if is_text and (self._kinds or _MEANT_AS_VALUE.fullmatch(value)):
                self.doubt = value
            self._kinds.add(kind)

    def infer_type(self) -> None:
        """Gives a type to a column that has none stated, if all of its values are of that type."""
        if self.type is None and self._kinds == {"date", "datetime"}:
            self.type = "datetime"
        elif self.type is None and len(self._kinds) == 1 and "other" not in self._kinds:
            (self.type,) = self._kinds

    def typed(self, value: Any, zone: ZoneInfo) -> Any:
        """Converts a value to the column's type, and raises ValueError if it does not fit."""
        if self.type is None or value is None:
            return value
        if self.type == "text":
            return cell_text(value)
        if isinstance(value, str) and not value.strip():
            return None
        typed = _number(value) if self.type == "number" else _time(value, zone)
        if typed is None:
            example = _EXAMPLES[self.type]
            raise ValueError(f"expected a {self.type} such as {example}, not {describe(value)}")
        return typed.date() if isinstance(typed, datetime) and self.type == "date" else typed


def cell_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return str(value) if isinstance(value, date) else json.dumps(value, ensure_ascii=False)


def _kind_of(value: Any, is_all_text: bool) -> str:
    if not isinstance(value, str):
        return "other"
    if is_all_text and (number := _PLAIN_NUMBER.fullmatch(_bare(value))):
        return "number" if len(number[1]) <= EXCEL_DIGITS else "other"
    if _time(value, ZoneInfo("UTC")) is None:
        return "other"
    return "datetime" if ":" in value else "date"


def _bare(number: str) -> str:
    text = number.strip().replace("\N{MINUS SIGN}", "-")
    return text.replace(",", "") if "," in text and _WITH_THOUSANDS.fullmatch(text) else text


def _number(value: Any) -> int | float | None:
    if isinstance(value, str) and _NUMBER.fullmatch(text := _bare(value)):
        value = int(text) if text.lstrip("+-").isdigit() else float(text)
    return value if type(value) is int or (type(value) is float and math.isfinite(value)) else None


def _time(value: Any, zone: ZoneInfo) -> datetime | None:
    """Reads text as a time on the workflow's clock, since a spreadsheet knows no zones."""
    if not isinstance(value, str) or not _TIME.fullmatch(text := value.strip()):
        return None
    try:
        return read_time(text.replace("/", "-"), zone).astimezone(zone).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return None
