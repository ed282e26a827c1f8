"""The filters by which templates reckon with dates. A time is ISO 8601 text, in and out."""

from calendar import monthrange
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import minijinja

from onward.core.iso_times import read_time, write_time
from onward.definitions.scalars import describe
from onward.definitions.templates.undefined_names import unwatched
from onward.errors import did_you_mean

ZONE = "workflow zone"
"""The key of the workflow's time zone in a scope. It has a space, so no template can spell it."""

_UNITS = ("years", "months", "weeks", "days", "hours", "minutes", "seconds")
_PERIODS = ("year", "quarter", "month", "week", "day", "hour")
_DATE_CHARACTERS = len("2000-01-01")


def _read(state: Any, value: Any) -> datetime:
    """Reads a filter's value as a time, in the workflow's zone if its offset allows.

    In that zone, a day is a day on the wall clock.
    """
    zone = ZoneInfo(state.lookup(ZONE) or "UTC")
    try:
        at = read_time(value, zone)
    except (TypeError, ValueError):
        raise ValueError(
            f"expected a date or time such as 2026-03-01, not {describe(unwatched(value))}"
        ) from None
    return there if (there := at.astimezone(zone)).utcoffset() == at.utcoffset() else at


def _written(at: datetime) -> str:
    on_the_clock = at.astimezone(UTC).astimezone(at.tzinfo)  # moves a time out of a skipped hour
    return write_time(on_the_clock)


@minijinja.pass_state
def shift(state: Any, value: Any, *unnamed: Any, **by: Any) -> str:
    for unit in by.keys() - _UNITS:
        raise ValueError(f"shift has no '{unit}'{did_you_mean(unit, _UNITS)}")
    if unnamed or not by or not all(type(amount) is int for amount in by.values()):
        raise ValueError("shift takes whole numbers by name, as in shift(days=-1)")
    years, months, weeks, days, hours, minutes, seconds = (by.get(unit, 0) for unit in _UNITS)
    at = _read(state, value)
    year, month = divmod((at.year + years) * 12 + at.month - 1 + months, 12)
    at = at.replace(year, month + 1, min(at.day, monthrange(year, month + 1)[1]))
    if weeks or days:
        at += timedelta(weeks=weeks, days=days)
    if elapsed := timedelta(hours=hours, minutes=minutes, seconds=seconds):
        at = (at.astimezone(UTC) + elapsed).astimezone(at.tzinfo)
    is_date = len(value) <= _DATE_CHARACTERS and not elapsed
    return at.date().isoformat() if is_date else _written(at)


@minijinja.pass_state
def start_of(state: Any, value: Any, period: str = "") -> str:
    if period not in _PERIODS:
        raise ValueError(f"start_of takes a period{did_you_mean(str(period), _PERIODS)}")
    at = _read(state, value).replace(minute=0, second=0, microsecond=0)
    day = at.replace(hour=0, fold=0)
    starts = {
        "hour": at,
        "day": day,
        "week": day - timedelta(days=at.weekday()),
        "month": day.replace(day=1),
        "quarter": day.replace(month=at.month - (at.month - 1) % 3, day=1),
        "year": day.replace(month=1, day=1),
    }
    return _written(starts[period])


@minijinja.pass_state
def date(state: Any, value: Any, format: str = "%Y-%m-%d") -> str:
    if not isinstance(format, str) or "%" not in format:
        raise ValueError(f"date takes a format such as %Y-%m-%d, not {describe(format)}")
    return _read(state, value).strftime(format)


@minijinja.pass_state
def in_zone(state: Any, value: Any, zone: str = "") -> str:
    at = _read(state, value)
    try:
        return _written(at.astimezone(ZoneInfo(zone)))
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown time zone '{zone}'; write it as in Europe/Berlin") from None


@minijinja.pass_state
def timestamp(state: Any, value: Any) -> int:
    return int(_read(state, value).timestamp())


FILTERS: dict[str, Any] = {
    "shift": shift,
    "start_of": start_of,
    "date": date,
    "in_zone": in_zone,
    "timestamp": timestamp,
}
