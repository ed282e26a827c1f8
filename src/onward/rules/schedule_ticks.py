"""Which ticks of a schedule are on time, which are late, and which of those are caught up."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from onward.definitions.times import in_zone, ticks_after
from onward.definitions.workflows.triggers import Trigger
from onward.rules.records import ExecutionRecord, Pause
from onward.rules.transitions import Status

MAX_CAUGHT_UP = 1000
_MAX_LISTED = 2 * MAX_CAUGHT_UP
_LATE_SECONDS = 60  # a server that slept or stalled for longer was as good as down


class Ticks(NamedTuple):
    """Each list has the oldest first."""

    missed: list[float]
    caught_up: list[float]
    on_time: list[float]
    missed_since: float | None  # set if there were too many to list
    paused: list[float]


def ticks_due(
    trigger: Trigger, after: float, now: float, up_since: float, pauses: Collection[Pause] = ()
) -> Ticks:
    """Sorts the ticks since `after`. One is late if no server was up, or it is a minute old."""

    def since(start: float) -> Iterator[float]:
        return ticks_between(trigger, max(start, after), now)

    ticks, missed_since = list(islice(since(after), _MAX_LISTED + 1)), None
    if len(ticks) > _MAX_LISTED:
        # Ever further back, since the library cannot walk backwards over a clock change.
        missed_since, span = ticks[0], _LATE_SECONDS
        while len(ticks := list(since(now - span))[-_MAX_LISTED:]) < _MAX_LISTED:
            span *= 2
    paused = [at for at in ticks if is_paused(at, pauses)]
    ticks = [at for at in ticks if not is_paused(at, pauses)] if paused else ticks
    late = [at for at in ticks if at < max(up_since, now - _LATE_SECONDS)]
    lost = max(0, len(late) - {"none": 0, "latest": 1, "all": MAX_CAUGHT_UP}[trigger.catch_up])
    return Ticks(late[:lost], late[lost:], ticks[len(late) :], missed_since, paused)


def is_paused(at: float, pauses: Collection[Pause]) -> bool:
    return any(pause.covers(at) for pause in pauses)


def ticks_between(trigger: Trigger, after: float, until: float) -> Iterator[float]:
    ticks = ticks_after(trigger.schedule or "", trigger.timezone, after)
    return takewhile(lambda at: at <= until, ticks)


def executions_of(
    due: Sequence[Trigger], recorded: Mapping[str, str], schedules: Sequence[Trigger]
) -> list[str | None]:
    """Returns the execution, if any, that each of the schedules which share a tick has for it.

    One whose `with` has been edited since takes an execution that no other accounts for.
    """
    variants = dict.fromkeys(trigger.variant for trigger in due)
    known = {trigger.variant for trigger in schedules}
    others = (id for variant, id in recorded.items() if variant not in known)
    found = {variant: recorded.get(variant) or next(others, None) for variant in variants}
    return [found[trigger.variant] for trigger in due]


def why_late(execution: ExecutionRecord | None, deadline: float) -> str | None:
    """Says how a tick's execution has missed its `expectBy`, or returns None if it has not."""
    if execution is None:
        return "it never started"
    if execution.status != Status.COMPLETED:
        return f"execution {execution.id} is {execution.status}"
    is_late = (execution.finished_at or 0) > deadline
    return f"execution {execution.id} completed only later" if is_late else None


def describe_ticks(trigger: Trigger, ticks: Sequence[float]) -> str:
    first, last = (in_zone(at, trigger.timezone) for at in (ticks[0], ticks[-1]))
    return (
        f"the tick at {last}" if first == last else f"{len(ticks):,} ticks, from {first} to {last}"
    )


def describe_missed(workflow: str, trigger: Trigger, ticks: Ticks) -> str:
    count = len(ticks.missed)
    first, last = (
        in_zone(at, trigger.timezone)
        for at in (ticks.missed_since or ticks.missed[0], ticks.missed[-1])
    )
    amount = f"over {count:,}" if ticks.missed_since else f"{count:,}"
    which = f"the tick at {last}" if first == last else f"{amount} ticks, from {first} to {last},"
    why = f"its catchUp is {trigger.catch_up}"
    if trigger.catch_up == "all":
        why = f"only the latest {MAX_CAUGHT_UP:,} are caught up"
    return f"'{workflow}' missed {which} while it was not served, and {why}."
