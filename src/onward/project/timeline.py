"""An execution's history: its attempts and its audit events, in the order of their times."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from onward.ledger.sql import Page
from onward.ledger.tables import Tables
from onward.ledger.timelines import Entry, Timeline
from onward.project.views import View, moment, moment_or_none
from onward.rules.records import ONWARD


@dataclass(frozen=True)
class Moment(View):
    at: datetime
    type: str  # that of an audit event, or `attempt`
    actor: str
    message: str | None
    step: str | None
    attempt: int | None = None
    outcome: str | None = None
    finished_at: datetime | None = None


def timeline_page(ledger: Tables, id: str, limit: int, cursor: int | None) -> Page[Moment]:
    entries = Timeline(ledger.database, id).entries(cursor or 0, limit + 1)
    return Page(entries[:limit], (cursor or 0) + limit if entries[limit:] else None).map(_moment)


def in_brief(
    ledger: Tables, id: str, listed: Collection[str], limit: int
) -> tuple[list[Moment], int]:
    """Returns the last moments but for those of unlisted items, and how many that leaves out."""
    timeline = Timeline(ledger.database, id)
    entries = timeline.latest(listed, limit)
    return list(map(_moment, entries)), timeline.length() - len(entries)


def _moment(entry: Entry) -> Moment:
    at, step, message = moment(entry.at), entry.step, entry.message
    if entry.type:
        return Moment(at, entry.type, entry.actor, message, step)
    until = moment_or_none(entry.finished_at)
    return Moment(
        at, "attempt", ONWARD, message, step, entry.number, entry.outcome or "running", until
    )
