"""The part of a server that keeps schedules, and follows edits to workflow files."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from onward.core.clock import Clock
from onward.definitions.times import in_zone, ticks_after
from onward.definitions.workflows.listing import Listed, Listing
from onward.definitions.workflows.triggers import Trigger
from onward.engine.reload.watcher import Watcher
from onward.engine.triggers.fire import Triggers
from onward.ledger.ledger import Ledger
from onward.rules.schedule_ticks import describe_missed, ticks_due
from onward.rules.triggers import TriggerInfo

# A schedule that is edited while no server runs must not count as missed from before then.
_ADVANCE_SECONDS = 60
_ABSENCE_SECONDS = 600  # a deployment may take a file away and put it back

_log = logging.getLogger("onward")


class Scheduler:
    """Fires each tick that is due. `rules/schedule_ticks.py` says which are late, and which missed.

    A tick's execution is committed with the time up to which its workflow is served, so no restart
    and no second server fires it again.
    """

    def __init__(
        self,
        ledger: Ledger,
        triggers: Triggers,
        watcher: Watcher[Listing],
        withhold: Callable[[list[str]], None],
        clock: Clock,
        up_since: float,
    ) -> None:
        self._ledger = ledger
        self._triggers = triggers
        self._watcher = watcher
        self._withhold = withhold
        self._now = clock.now
        self._up_since = up_since
        self._listing: Listing | None = None
        self._edited: Listing | None = None
        self._due_at = math.inf

    def look(self) -> None:
        """Fires what is due. If the ledger cannot be written, nothing is lost: call it again."""
        self._edited = self._watcher.poll(_log.warning) or self._edited
        if not self._edited and (self._now() < self._due_at or self._watcher.is_behind()):
            return
        listing = self._edited or self._listing
        assert listing
        with self._ledger.transaction():
            now, served = self._now(), self._ledger.schedules.served_until()
            if self._edited:
                self._take_edit(self._edited, served)
            due_at = self._forget_unscheduled(listing, served, now)
            for listed in listing.scheduled():
                name = listed.workflow.name
                self._serve(listed, served.get(name, now), now)
                self._ledger.schedules.advance(name, now)
                due_at = min(due_at, now + _ADVANCE_SECONDS, *next_ticks(listed, now))
        self._listing, self._edited, self._due_at = listing, None, due_at

    def _forget_unscheduled(self, listing: Listing, served: dict[str, float], now: float) -> float:
        """Forgets the workflows that no longer have a schedule, and returns when to look again."""
        due_at = math.inf
        for name in (name for name in served if not listing.may_be_scheduled(name)):
            if name in listing.by_name or served[name] + _ABSENCE_SECONDS <= now:
                self._ledger.schedules.forget(name)
            else:
                due_at = min(due_at, served[name] + _ABSENCE_SECONDS)
        return due_at

    def _take_edit(self, listing: Listing, served: dict[str, float]) -> None:
        before = self._listing
        if (ahead := max(served.values(), default=0)) > self._now() + _ADVANCE_SECONDS:
            _log.warning("The clock was set back; ticks up to %s are past.", in_zone(ahead, "UTC"))
        # Time in which a valid schedule had no tick is no miss for the one that replaces it.
        for listed in before.scheduled() if before else ():
            if (name := listed.workflow.name) in served:
                first = min(next_ticks(listed, served[name]), default=math.inf)
                served[name] = max(served[name], min(self._now(), first - 1))
        for listed in listing.by_name.values():
            for variable in listed.workflow.credentials:
                self._withhold([variable])
                if not os.environ.get(variable):
                    name = listed.workflow.name
                    _log.warning(
                        "%s is not set, so every webhook of '%s' is refused.", variable, name
                    )
        known = {(p.file, p.message) for p in before.errors} if before else set()
        if errors := [p for p in listing.errors if (p.file, p.message) not in known]:
            lines = "\n".join(map(str, errors[:10]))
            message = f"Nothing starts an invalid workflow until it is fixed.\n{lines}"
            self._triggers.note("workflows", "workflows.invalid", "invalid", message)

    def _serve(self, listed: Listed, after: float, now: float) -> None:
        name = listed.workflow.name
        due: defaultdict[float, list[tuple[Trigger, bool]]] = defaultdict(list)
        for trigger in listed.workflow.triggers_of("schedule"):
            ticks = ticks_due(trigger, after, now, self._up_since)
            if ticks.missed:
                message = describe_missed(name, trigger, ticks)
                self._triggers.note(
                    name, "schedule.missed", f"catch_up_{trigger.catch_up}", message
                )
            for is_late, times in ((True, ticks.caught_up), (False, ticks.on_time)):
                for at in times:
                    due[at].append((trigger, is_late))
        for at in sorted(due):
            may_skip = any(not is_late for _, is_late in due[at])
            live = may_skip and self._ledger.executions.first_live(name)
            made: list[Any] = []
            for trigger, is_late in due[at]:
                time = in_zone(at, trigger.timezone)
                if live and trigger.on_overlap == "skip" and not is_late:
                    message = (
                        f"'{name}' skipped the tick at {time}: execution {live} has not ended."
                    )
                    self._triggers.note(name, "schedule.skipped", "overlap", message)
                else:
                    takes_turns = is_late and trigger.on_overlap != "allow"
                    trigger_info = TriggerInfo("schedule", time, takes_turns=takes_turns)
                    self._triggers.fire(listed, trigger, trigger_info, made)


def next_ticks(listed: Listed, after: float, count: int = 1) -> list[float]:
    ticks: set[float] = set()
    for trigger in listed.workflow.triggers_of("schedule"):
        ahead = ticks_after(trigger.schedule or "", trigger.timezone, after)
        ticks.update(at for _, at in zip(range(count), ahead, strict=False))
    return sorted(ticks)[:count]
