"""Reading and writing times as ISO 8601 text."""

from datetime import UTC, datetime, tzinfo


def read_time(text: str, zone: tzinfo) -> datetime:
    """Reads a date or a time, which is in `zone` unless it has an offset, or raises ValueError."""
    return with_zone(datetime.fromisoformat(text), zone)


def with_zone(at: datetime, zone: tzinfo) -> datetime:
    return at if at.tzinfo else at.replace(tzinfo=zone)


def write_time(at: datetime, timespec: str = "seconds") -> str:
    return at.isoformat(timespec=timespec).replace("+00:00", "Z")


def iso_time(seconds: float) -> str:
    """Writes seconds since 1970 as all of Onward's JSON has them: in UTC, to the millisecond."""
    return write_time(datetime.fromtimestamp(seconds, UTC), "milliseconds")
