"""The part of a server that keeps schedules, and follows edits to workflow files."""

import logging
import math
import os
from collections.abc import Callable
from itertools import islice

from onward.core.backoff import backoff
from onward.core.clock import LOOK_SECONDS, Clock
from onward.core.timetable import Timetable
from onward.definitions.workflows.listing import Listing
from onward.engine.reload.watcher import Watcher
from onward.engine.triggers.fire import Triggers
from onward.engine.triggers.ticks import next_moment, serve_ticks
from onward.errors import LedgerUnavailable
from onward.ledger.ledger import Ledger

# A schedule that is edited while no server runs must not count as missed from before then.
_ADVANCE_SECONDS = 60
_ABSENCE_SECONDS = 600  # a deployment may take a file away and put it back
_AT_ONCE = 50  # schedules in one commit, between which the engine turns
_UNREAD = Listing({}, [], [], {})

_log = logging.getLogger("onward")


class _ScheduleFailed(Exception):
    def __init__(self, name: str, error: Exception) -> None:
        self.name, self.error = name, error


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
        self._listing = _UNREAD
        self._edited: Listing | None = None
        self._timetable = Timetable()
        self._new: dict[str, None] = {}  # schedules that are yet to get their place in it
        self._next_ticks: dict[str, float] = {}  # or deadlines, up to which each is served
        self._served_at: dict[str, float] = {}  # as a server with older files may drop the record
        self._failures: dict[str, int] = {}  # in a row
        self._looked_at = self._tidy_at = self._retry_at = -math.inf

    @property
    def patience(self) -> float:
        """The seconds until it should look again, at the latest."""
        due_at = max(-math.inf if self._new else self._timetable.first, self._retry_at)
        awaits_files = self._watcher.is_loading or self._listing is _UNREAD
        return max(0, min(due_at - self._now(), LOOK_SECONDS if awaits_files else math.inf))

    def look(self) -> bool:
        """Fires some of what is due, and tells whether anything was.

        If the ledger cannot be written, nothing is lost: call it again.
        """
        now, self._edited = self._now(), self._watcher.poll(_log.warning) or self._edited
        if now < self._looked_at - _ADVANCE_SECONDS:  # the clock was set back
            self._tidy_at, self._next_ticks = now, {}
            self._new = dict.fromkeys(self._listing.scheduled)
        self._looked_at, self._retry_at = now, now + LOOK_SECONDS
        if self._edited:
            self._take_edit(self._edited, now)
            self._edited = None
        due = self._timetable.take_due(now, _AT_ONCE)
        due += list(islice(self._new, _AT_ONCE - len(due)))
        self._fire(list(dict.fromkeys(due)), now)
        if now >= self._tidy_at and self._listing is not _UNREAD:
            self._tidy(now)
        self._retry_at = -math.inf
        return bool(due)

    def _take_edit(self, listing: Listing, now: float) -> None:
        before, scheduled = self._listing, listing.scheduled
        ended = [name for name, was in before.scheduled.items() if scheduled.get(name) is not was]
        known = {(p.file, p.message) for p in before.errors}
        errors = [p for p in listing.errors if (p.file, p.message) not in known]
        # Time in which a valid schedule had no tick is no miss for the one that replaces it.
        quiet = {n: min(now, self._next_ticks[n] - 1) for n in ended if n in self._next_ticks}
        if quiet or errors:
            with self._ledger.transaction():
                self._ledger.schedules.advance(quiet)
                if errors:
                    lines = "\n".join(map(str, errors[:10]))
                    message = f"Nothing starts an invalid workflow until it is fixed.\n{lines}"
                    self._triggers.note(None, "workflows.invalid", "invalid", message)
        self._take_credentials(sorted(listing.credentials - before.credentials))
        for name in ended:
            self._timetable.remove(name)
            for kept in (self._new, self._next_ticks, self._served_at, self._failures):
                kept.pop(name, None)
        self._new |= {n: None for n, w in scheduled.items() if before.scheduled.get(n) is not w}
        self._listing, self._tidy_at = listing, now

    def _take_credentials(self, credentials: list[tuple[str, str]]) -> None:
        self._withhold([variable for _, variable in credentials])
        for name, variable in credentials:
            if not os.environ.get(variable):
                _log.warning("%s is not set, so every webhook of '%s' is refused.", variable, name)

    def _fire(self, names: list[str], now: float) -> None:
        """Serves those schedules in one commit. Any that it leaves comes up again in a moment."""
        for name in names:
            self._new.pop(name, None)
            self._timetable.put(name, now + LOOK_SECONDS)
        current = [name for name in names if self._listing.scheduled[name].is_current()]
        if len(current) < len(names):
            self._watcher.hurry()  # a tick runs the workflow as its files are now
        while current:
            try:
                self._commit(current)
                return
            except _ScheduleFailed as failed:
                current.remove(failed.name)
                self._put_off(failed.name, failed.error)

    def _commit(self, names: list[str]) -> None:
        schedules, ticks = self._ledger.schedules, {}
        with self._ledger.transaction():
            now, served = self._now(), schedules.served_until(names)
            dropped = {n: self._served_at[n] for n in names - served.keys() if n in self._served_at}
            schedules.advance(dropped)
            served |= dropped
            for name in names:
                listed = self._listing.scheduled[name]
                try:
                    serve_ticks(self._triggers, listed, served.get(name, now), now, self._up_since)
                    ticks[name] = next_moment(listed, now)
                except Exception as error:
                    raise _ScheduleFailed(name, error) from error
            schedules.advance(dict.fromkeys(names, now))
        self._next_ticks |= ticks
        self._served_at |= dict.fromkeys(names, now)
        for name, at in ticks.items():
            self._timetable.put(name, at)
            self._failures.pop(name, None)

    def _put_off(self, name: str, error: Exception) -> None:
        """Leaves a schedule unserved, so that its ticks count as late once it works again."""
        failures = self._failures.get(name, 0) + 1
        # A ledger that failed just once was more likely to blame than the schedule.
        if failures == 1 + isinstance(error, LedgerUnavailable):
            with self._ledger.transaction():
                message = f"The schedule of '{name}' failed, and is tried again: {error!r}"
                self._triggers.note(name, "trigger.failed", "schedule", message)
        self._failures[name] = failures
        self._timetable.put(name, self._now() + backoff(failures, 1, _ADVANCE_SECONDS))

    def _tidy(self, now: float) -> None:
        """Notes that idle schedules are served, and forgets workflows that no longer have one."""
        listing, schedules = self._listing, self._ledger.schedules
        served = schedules.served_until()
        gone = [
            name
            for name in served.keys() - listing.scheduled.keys()
            if not listing.may_be_scheduled(name)
            and (name in listing.by_name or served[name] + _ABSENCE_SECONDS <= now)
        ]
        stale = now - _ADVANCE_SECONDS / 2
        idle = [n for n, at in self._next_ticks.items() if at > now and served.get(n, 0) < stale]
        if gone or idle:
            with self._ledger.transaction():
                schedules.advance(dict.fromkeys(idle, now))
                for name in gone:
                    schedules.forget(name)
        self._tidy_at = now + _ADVANCE_SECONDS
