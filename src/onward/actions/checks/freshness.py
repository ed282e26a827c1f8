"""Freshness checks: whether a file, or a time that a query gave, is recent enough."""

import math
import os
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from onward.core.iso_times import read_time, with_zone
from onward.definitions.durations import format_duration

_YEAR_5000_SECONDS = 95_617_584_000


def seconds_since_1970(value: object) -> float:
    """Reads a number, text or date as a time, in UTC if it has no zone, or raises ValueError."""
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        if not math.isfinite(value):
            raise ValueError(f"{value} is not a time")
        if value > _YEAR_5000_SECONDS:
            raise ValueError(f"{value} is too large for seconds since 1970; is it milliseconds?")
        return float(value)
    if isinstance(value, str):
        try:
            value = read_time(value.strip().removesuffix(" UTC"), UTC)
        except ValueError:
            raise ValueError(f"{value!r:.60} is not a time such as 2026-01-31 06:00:00") from None
    if isinstance(value, datetime):
        return with_zone(value, UTC).timestamp()
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day, tzinfo=UTC).timestamp()
    raise ValueError(f"{value!r:.60} is not a time")


def judge_age(at: float, max_age: float) -> dict[str, Any]:
    age = max(0, time.time() - at)
    says = f"{format_duration(age)} old, and the limit is {format_duration(max_age)}"
    return {"holds": age <= max_age, "says": says}


def is_fresh(path: str, max_age: float) -> dict[str, Any]:
    try:
        return judge_age(os.stat(os.path.expanduser(path)).st_mtime, max_age)
    except (FileNotFoundError, NotADirectoryError):
        return {"holds": False, "says": f"{path} does not exist"}
    except OSError as error:
        return {"error": f"{path}: {error.strerror}"}
