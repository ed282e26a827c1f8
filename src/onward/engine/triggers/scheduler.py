"""The part of a server that keeps schedules, and follows edits to workflow files."""

import logging
import math
import os
from collections import defaultdict
from typing import Any

from onward.definitions.times import in_zone, ticks_after
from onward.definitions.workflows.listing import Listed, Listing
from onward.definitions.workflows.triggers import Trigger
from onward.engine.reload.sources import WorkflowSource
from onward.engine.reload.watcher import Watcher
from onward.engine.services import Services
from onward.engine.triggers.fire import fire, note
from onward.rules.schedule_ticks import describe_missed, ticks_due
from onward.rules.triggers import TriggerInfo

# A schedule that is edited while no server runs must not count as missed from before then.
_ADVANCE_SECONDS = 60
_ABSENCE_SECONDS = 600  # a deployment may take a file away and put it back

_log = logging.getLogger("onward")


class Scheduler:
    def __init__(self, services: Services, up_since: float) -> None:
        self._services = services
        self._up_since = up_since
        self._watcher = Watcher(WorkflowSource(services.project))
        self._listing: Listing | None = None
        self._edited: Listing | None = None
        self._due_at = math.inf

    def look(self) -> None:
        """If the ledger cannot be written, nothing is lost: call it again."""
        services = self._services
        self._edited = self._watcher.poll(_log.warning) or self._edited
        if not self._edited and (services.now() < self._due_at or self._watcher.is_behind()):
            return
        listing = self._edited or self._listing
        assert listing
        with services.ledger.transaction():
            now, served = services.now(), services.ledger.schedules.served_until()
            if self._edited:
                self._take_edit(self._edited, served)
            due_at = self._forget_unscheduled(listing, served, now)
            for listed in listing.scheduled():
                name = listed.workflow.name
                self._serve(listed, served.get(name, now), now)
                services.ledger.schedules.advance(name, now)
                due_at = min(due_at, now + _ADVANCE_SECONDS, *next_ticks(listed, now))
        self._listing, self._edited, self._due_at = listing, None, due_at

    def _forget_unscheduled(self, listing: Listing, served: dict[str, float], now: float) -> float:
        """Returns when to look again."""
        due_at = math.inf
        for name in (name for name in served if not listing.may_be_scheduled(name)):
            if name in listing.by_name or served[name] + _ABSENCE_SECONDS <= now:
                self._services.ledger.schedules.forget(name)
            else:
                due_at = min(due_at, served[name] + _ABSENCE_SECONDS)
        return due_at

    def _take_edit(self, listing: Listing, served: dict[str, float]) -> None:
        services, before = self._services, self._listing
        if (ahead := max(served.values(), default=0)) > services.now() + _ADVANCE_SECONDS:
            _log.warning("The clock was set back; ticks up to %s are past.", in_zone(ahead, "UTC"))
        # Time in which a valid schedule had no tick is no miss for the one that replaces it.
        for listed in before.scheduled() if before else ():
            if (name := listed.workflow.name) in served:
                first = min(next_ticks(listed, served[name]), default=math.inf)
                served[name] = max(served[name], min(services.now(), first - 1))
        for listed in listing.by_name.values():
            for variable in listed.workflow.credentials:
                services.runner.withhold([variable])
                if not os.environ.get(variable):
                    name = listed.workflow.name
                    _log.warning(
                        "%s is not set, so every webhook of '%s' is refused.", variable, name
                    )
        known = {(p.file, p.message) for p in before.errors} if before else set()
        if errors := [p for p in listing.errors if (p.file, p.message) not in known]:
            lines = "\n".join(map(str, errors[:10]))
            message = f"Nothing starts an invalid workflow until it is fixed.\n{lines}"
            note(services, "workflows", "workflows.invalid", "invalid", message)

    def _serve(self, listed: Listed, after: float, now: float) -> None:
        services, name = self._services, listed.workflow.name
        due: defaultdict[float, list[tuple[Trigger, bool]]] = defaultdict(list)
        for trigger in listed.workflow.triggers_of("schedule"):
            ticks = ticks_due(trigger, after, now, self._up_since)
            if ticks.missed:
                message = describe_missed(name, trigger, ticks)
                note(services, name, "schedule.missed", f"catch_up_{trigger.catch_up}", message)
            for is_late, times in ((True, ticks.caught_up), (False, ticks.on_time)):
                for at in times:
                    due[at].append((trigger, is_late))
        for at in sorted(due):
            may_skip = any(not is_late for _, is_late in due[at])
            live = may_skip and services.ledger.executions.first_live(name)
            made: list[Any] = []
            for trigger, is_late in due[at]:
                time = in_zone(at, trigger.timezone)
                if live and trigger.on_overlap == "skip" and not is_late:
                    message = (
                        f"'{name}' skipped the tick at {time}: execution {live} has not ended."
                    )
                    note(services, name, "schedule.skipped", "overlap", message)
                else:
                    takes_turns = is_late and trigger.on_overlap != "allow"
                    trigger_info = TriggerInfo("schedule", time, takes_turns=takes_turns)
                    fire(services, listed, trigger, trigger_info, made)


def next_ticks(listed: Listed, after: float, count: int = 1) -> list[float]:
    ticks: set[float] = set()
    for trigger in listed.workflow.triggers_of("schedule"):
        ahead = ticks_after(trigger.schedule or "", trigger.timezone, after)
        ticks.update(at for _, at in zip(range(count), ahead, strict=False))
    return sorted(ticks)[:count]
