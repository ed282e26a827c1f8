"""Which ticks of a schedule are on time, which are late, and which of those are caught up."""

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from onward.definitions.times import in_zone, ticks_after
from onward.definitions.workflows.triggers import Trigger

MAX_CAUGHT_UP = 1000
_MAX_LISTED = 2 * MAX_CAUGHT_UP
_LATE_SECONDS = 60  # a server that slept or stalled for longer was as good as down


class Ticks(NamedTuple):
    """Each list has the oldest first."""

    missed: list[float]
    caught_up: list[float]
    on_time: list[float]
    missed_since: float | None  # set if there were too many to list


def ticks_due(trigger: Trigger, after: float, now: float, up_since: float) -> Ticks:
    """Sorts the ticks since `after`. One is late if no server was up, or it is a minute old."""

    def since(start: float) -> Iterator[float]:
        ticks = ticks_after(trigger.schedule or "", trigger.timezone, max(start, after))
        return takewhile(lambda at: at <= now, ticks)

    ticks, missed_since = list(islice(since(after), _MAX_LISTED + 1)), None
    if len(ticks) > _MAX_LISTED:
        # Ever further back, since the library cannot walk backwards over a clock change.
        missed_since, span = ticks[0], _LATE_SECONDS
        while len(ticks := list(since(now - span))[-_MAX_LISTED:]) < _MAX_LISTED:
            span *= 2
    late = [at for at in ticks if at < max(up_since, now - _LATE_SECONDS)]
    lost = max(0, len(late) - {"none": 0, "latest": 1, "all": MAX_CAUGHT_UP}[trigger.catch_up])
    return Ticks(late[:lost], late[lost:], ticks[len(late) :], missed_since)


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
