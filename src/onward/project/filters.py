"""Reading the filters by which a person chooses executions."""

import re
import time
from contextlib import suppress
from datetime import date, datetime, timedelta, tzinfo
from typing import Literal, get_args

from onward.definitions.durations import parse_duration
from onward.errors import Refused, did_you_mean
from onward.ledger.search import WORD, Filters
from onward.rules.transitions import Status

__all__ = ["TRIGGERS", "Filters", "Trigger", "When", "filters_of", "require_limit"]

Trigger = Literal["manual", "api", "schedule", "webhook", "asset", "after", "backfill"]
TRIGGERS = get_args(Trigger)
When = str | date  # a time, a whole day, or a duration before now

_MAX_SEARCH_CHARACTERS = 200


def filters_of(
    status: str | None = None,
    workflow: str | None = None,
    trigger: str | None = None,
    since: When | None = None,
    until: When | None = None,
    search: str | None = None,
    zone: tzinfo | None = None,
) -> Filters:
    """Raises Refused for a bad one. A time with no offset is in `zone`, or else this host's."""
    if status is not None and status.upper() not in Status.__members__:
        raise Refused(f"unknown status '{status}'{did_you_mean(status, Status.__members__)}")
    if trigger is not None and trigger not in TRIGGERS:
        raise Refused(f"unknown trigger '{trigger}'{did_you_mean(trigger, TRIGGERS)}")
    if len(search or "") > _MAX_SEARCH_CHARACTERS:
        raise Refused(f"a search is limited to {_MAX_SEARCH_CHARACTERS} characters")
    if search is not None and not WORD.search(search):
        raise Refused("the search is empty")  # from an unset variable, it would match everything
    start = None if since is None else _seconds(since, zone, 0)
    end = None if until is None else _seconds(until, zone, 1)
    if start is not None and end is not None and end <= start:
        raise Refused(f"nothing is both since {since} and until {until}")
    return Filters(status and status.upper(), workflow, trigger, start, end, search)


def require_limit(limit: int | None) -> None:
    if limit is not None and not 0 < limit < 2**31:
        raise Refused(f"a limit must be a positive number of executions, not {limit}")


def _seconds(when: When, zone: tzinfo | None, days: int) -> float:
    """A date alone stands for its start, plus so many days."""
    text = when.isoformat() if isinstance(when, date) else when.strip()
    with suppress(ValueError):
        return time.time() - parse_duration(text)
    try:
        at = datetime.fromisoformat(text)
        at += timedelta(days if re.fullmatch(r"\d{4}-?\d\d-?\d\d", text) else 0)
        return at.replace(tzinfo=at.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        like = "2026-03-01 or 2026-03-01T06:30+01:00, or a duration such as 2h"
        raise Refused(f"{when!r} is not a time such as {like}") from None
