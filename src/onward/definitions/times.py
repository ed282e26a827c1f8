"""Cron schedules, time zones, and times as people write them."""

import errno
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator

from onward.core.iso_times import read_time, with_zone, write_time
from onward.definitions.fields import Text
from onward.errors import Refused, did_you_mean

_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_DAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]


def _cron(text: str) -> str:
    from cronsim import CronSim, CronSimError  # which only a schedule should pay for

    cron = _NAMED.get(text.strip().lower()) or _without_wraps(text)
    try:
        next(CronSim(cron, datetime(2000, 1, 1, tzinfo=UTC)))
    except (CronSimError, StopIteration) as error:
        why = str(error) or "it never comes"
        raise ValueError(f"'{text}' is not a cron schedule such as '0 6 * * *' ({why})") from None
    return cron


def _without_wraps(cron: str) -> str:
    """Spells out each range of days or months that runs past the last, such as SAT-SUN."""
    fields = cron.split()
    if len(fields) < 5:
        return cron
    spelt = [*fields[:-2], _spelt_out(fields[-2], _MONTHS, 1), _spelt_out(fields[-1], _DAYS, 0)]
    return cron if spelt == fields else " ".join(spelt)


def _spelt_out(field: str, names: list[str], lowest: int) -> str:
    numbers = {name: n for n, name in enumerate(names)} | {
        str(n + lowest): n for n in range(len(names))
    }

    def spell(found: re.Match[str]) -> str:
        first, last = (numbers.get(end.upper()) for end in found.groups())
        if first is None or last is None or first <= last:
            return found[0]
        return ",".join(names[first:] + names[: last + 1])

    return re.sub(r"(?<![^,])(\w+)-(\w+)(?![^,])", spell, field)


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO):
            raise  # which says nothing about the name
        places = [zone for zone in available_timezones() if "/" in zone or zone == "UTC"]
        hint = did_you_mean(name, places) or "; write it as in Europe/Berlin"
        raise ValueError(f"unknown time zone '{name}'{hint}") from None
    return name


Time = str | datetime
Cron = Annotated[Text, AfterValidator(_cron)]
Zone = Annotated[Text, AfterValidator(_zone)]


def ticks_after(cron: str, zone: str, seconds: float) -> Iterator[float]:
    from cronsim import CronSim

    # The library heeds clock changes only with five fields, so seconds are added here.
    start = datetime.fromtimestamp(seconds - 60, ZoneInfo(zone))
    offsets = sorted(CronSim(cron, start).seconds)
    minutes = CronSim(" ".join(cron.split()[-5:]), start)
    ticks = (minute.timestamp() + offset for minute in minutes for offset in offsets)
    return (at for at in ticks if at > seconds)


def in_zone(seconds: float, zone: str) -> str:
    """Writes a time as ISO 8601 with the zone's offset, so that its date is the local one."""
    return write_time(datetime.fromtimestamp(seconds, ZoneInfo(zone)))


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(_zone(name))
    except ValueError as error:
        raise Refused(str(error)) from None


def parse_time(time: Time, zone: str = "UTC") -> float:
    """Returns a time as seconds since 1970, or raises Refused. With no offset, it is in `zone`."""
    here = zone_named(zone)
    try:
        at = with_zone(time, here) if isinstance(time, datetime) else read_time(time.strip(), here)
        if 1900 < at.year < 9000:
            return _past_any_gap(at).timestamp()
    except (AttributeError, ValueError):
        pass
    raise Refused(f"{time!r} is not a time such as 2026-03-01 or 2026-03-01T06:30+01:00")


def _past_any_gap(at: datetime) -> datetime:
    """Moves a local time that the clocks skip to the end of that gap, as a schedule does."""
    while at.replace(fold=0).timestamp() > at.replace(fold=1).timestamp():
        at = at.replace(second=0, microsecond=0) + timedelta(minutes=1)
    return at
