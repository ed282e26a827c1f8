"""Pausing a workflow's triggers, and letting them go on."""

from contextlib import suppress

from onward.definitions.durations import parse_duration
from onward.definitions.times import Time, in_zone, parse_time
from onward.definitions.workflows.model import Workflow
from onward.errors import Conflict, Refused
from onward.ledger.ledger import Ledger
from onward.rules.records import Event, Pause

_MAX_REASON_CHARACTERS = 1000


def pause(
    ledger: Ledger,
    workflow: Workflow,
    reason: str | None,
    until: Time | None,
    actor: str,
    now: float,
) -> Pause:
    """Begins a pause, in place of any that has not ended."""
    end = None if until is None else _end_of(until, workflow.zone, now)
    if reason is not None and len(reason) > _MAX_REASON_CHARACTERS:
        raise Refused(f"the reason is over the limit of {_MAX_REASON_CHARACTERS:,} characters")
    begun = Pause(workflow.name, now, end, reason or None, actor)
    message = f"{actor} paused '{workflow.name}'"
    message += f" until {in_zone(end, workflow.zone)}" if end else ""
    message += f": {reason}" if reason else "."
    with ledger.transaction():
        ledger.pauses.begin(begun)
        ledger.audit.add(_event(now, "workflow.paused", workflow.name, actor, message))
    return begun


def unpause(ledger: Ledger, name: str, actor: str, now: float) -> None:
    with ledger.transaction():
        if not ledger.pauses.end(name, now):
            raise Conflict(f"'{name}' is not paused")
        message = f"{actor} unpaused '{name}'."
        ledger.audit.add(_event(now, "workflow.unpaused", name, actor, message))
        ledger.database.announce_queue()


def _event(now: float, type: str, workflow: str, actor: str, message: str) -> Event:
    return Event(now, type, None, None, actor, "requested", message, workflow=workflow)


def _end_of(until: Time, zone: str, now: float) -> float:
    """Reads a time, or a duration from now."""
    with suppress(ValueError):
        if isinstance(until, str) and (seconds := parse_duration(until)):
            return now + seconds
    if (end := parse_time(until, zone)) <= now:
        raise Refused(f"{in_zone(end, zone)} has passed; a pause has to end in the future")
    return end
