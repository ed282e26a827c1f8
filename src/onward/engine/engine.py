"""The engine: each turn takes in receipts, asks the rules, commits once, and then launches."""

import logging
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from onward.core.attempts import Launch, Receipt
from onward.engine.notifications.outbox import post
from onward.engine.owned import OwnedExecutions
from onward.engine.preparer import receipts_for
from onward.engine.recovery.orphans import AT_ONCE, survey
from onward.engine.recovery.undecided import Decisions
from onward.engine.services import LOOK_SECONDS, Services
from onward.engine.worker_queues import tell_of_wait
from onward.errors import LedgerUnavailable, NotFound
from onward.ledger.ledger import Overtaken
from onward.rules.executions.end_execution import note_in_flight
from onward.rules.executions.interruption import lose_engine
from onward.rules.executions.receipts import take_receipt
from onward.rules.executions.start import advance, claim
from onward.rules.executions.state import ExecutionState
from onward.rules.transitions import Status

if TYPE_CHECKING:
    from onward.engine.assets.reconciler import Reconciler

_TIDY_SECONDS = 60

_log = logging.getLogger("onward")


class WorkSource(NamedTuple):
    """Which executions an engine takes on."""

    undecided: Callable[[], list[str]]
    queued: Callable[[int], list[str]]  # given a limit

    def gated(self, services: Services) -> "WorkSource":
        """Without the syncs that wait for the mirror."""
        from onward.engine.assets.mirror.gate import unheld

        return WorkSource(
            lambda: unheld(services, lambda _: self.undecided(), sys.maxsize, undecided=True),
            lambda limit: unheld(services, self.queued, limit, undecided=False),
        )


class Engine:
    def __init__(
        self, services: Services, name: str, source: WorkSource, assets: "Reconciler | None" = None
    ) -> None:
        self.name = name
        self.owned = OwnedExecutions(services.ledger, name)
        self.trouble: str | None = None
        """Why the ledger cannot be written, while it cannot."""
        self.look_seconds = LOOK_SECONDS
        self._services = services
        self._source = source.gated(services) if services.mirror else source
        self._assets = assets
        self._receipts: dict[str, Receipt] = {}
        self._decisions = Decisions(services)
        self._has_queue = False
        self._touched: dict[str, ExecutionState] = {}
        self._unsent: dict[str, Launch] = {}
        """Of transactions that failed. One that failed as it was committing may have landed."""
        self._next_look = self._next_tidy = -math.inf
        self._stop_at: float | None = None
        self.owned.compare_with_ledger()
        # A locked ledger is tried again next turn, so that signals are heard meanwhile.
        services.ledger.database.wait_for_locks(0.5)

    @property
    def is_draining(self) -> bool:
        return self._stop_at is not None

    @property
    def has_stopped(self) -> bool:
        if self._stop_at is None:
            return False
        return not self.owned or (bool(self.trouble) and self._services.monotonic() > self._stop_at)

    def drain(self, grace_seconds: float) -> None:
        """Starts nothing more, and lets go of each execution when its steps or the grace end."""
        stop_at = self._services.monotonic() + grace_seconds
        if self._stop_at is None:
            self.owned.due |= dict.fromkeys(self.owned.states)
        self._stop_at = min(stop_at, self._stop_at or stop_at)

    def wait(self) -> None:
        """Until there is something to do. Heed signals after this, so that nothing starts late."""
        for receipt in self._services.runner.wait(self._patience()):
            if not (self._assets and self._assets.take(receipt)):
                self._receipts[receipt.attempt] = receipt
        if self._services.presence.has_queue_news:
            self._services.presence.has_queue_news, self._has_queue = False, True

    def turn(self) -> bool:
        """Returns whether there may be news: it has looked around, or let go of an execution."""
        has_news = self._services.monotonic() >= self._next_look
        try:
            if has_news:
                self._look()
            if self._decisions and not self.is_draining:
                self._decide()
            has_news |= self._work()
        except (Overtaken, NotFound, LedgerUnavailable, OSError) as error:
            self._roll_back(error)
        else:
            if self.trouble and has_news:
                _log.warning("The ledger can be written again.")
                self.trouble = None
        return has_news

    def _patience(self) -> float:
        if self.trouble:
            return LOOK_SECONDS
        owned, now = self.owned, self._services.now()
        if owned.due or (not self.is_draining and (self._decisions or self._can_start())):
            return 0
        timers = () if self.is_draining else owned.timers.values()
        until_timer = min([*timers, self._assets_due_at()]) - now
        return max(0, min(self._next_look - self._services.monotonic(), until_timer))

    def _assets_due_at(self) -> float:
        return self._assets.due_at if self._assets and not self.is_draining else math.inf

    def _can_start(self) -> bool:
        owned, limit = self.owned, self._services.settings.max_concurrent_steps
        return len(owned.attempts) < limit and (self._has_queue or bool(owned.waiting_for_slot))

    def _look(self) -> None:
        services, owned = self._services, self.owned
        self._next_look = services.monotonic() + self.look_seconds
        owned.compare_with_ledger()
        known = self._receipts.keys() | self._unsent.keys()
        unheard = [attempt for id, attempt in owned.attempts.items() if id not in known]
        self._receipts |= {receipt.attempt: receipt for receipt in services.runner.observe(unheard)}
        if survey(services, AT_ONCE):
            self._next_look = -math.inf
        if self._stop_at is not None and services.monotonic() >= self._stop_at:
            owned.due |= dict.fromkeys(owned.states)
        if self._assets and not self.is_draining:
            self._assets.look()
        if not self._decisions:
            self._decisions.line_up(self._source.undecided())
        self._has_queue = bool(self._source.queued(1))
        if services.queues:
            services.queues.tell_of_waits(owned.attempts, partial(tell_of_wait, services))
        post(services)
        if services.monotonic() >= self._next_tidy:
            self._next_tidy = services.monotonic() + _TIDY_SECONDS
            services.runner.tidy(services.ledger.executions.keepers_in_use)

    def _decide(self) -> None:
        decided = self._decisions.take(self.name)
        if decided:
            with self._services.ledger.transaction():
                questions = [launch for state in decided for launch in self._save(state)]
            for question in questions:
                del self._unsent[question.attempt]
            if questions:  # no engine owns their executions, so a survey takes in the answers
                self._services.runner.launch(questions)
        for state in decided:
            if state.record.owner:
                self.owned.hold(state)
                self.owned.due[state.record.id] = None

    def _work(self) -> bool:
        """One transaction for all that is ready. Returns whether it let go of an execution."""
        services, owned, now = self._services, self.owned, self._services.now()
        due = owned.due
        due |= {owned.attempts[id].execution: None for id in self._receipts if id in owned.attempts}
        if not self.is_draining:
            due |= {id: None for id, at in owned.timers.items() if at <= now}
        if not due and self._assets_due_at() > now and (self.is_draining or not self._can_start()):
            self._receipts.clear()
            return False
        with services.ledger.transaction(is_shared=not services.presence.is_reconciling):
            for state in filter(None, map(owned.get, due)):
                self._touched[state.record.id] = state
                for node, receipt in receipts_for(state, self._receipts).items():
                    take_receipt(state, node, receipt, now)
            in_use = sum(id not in self._receipts for id in owned.attempts)
            slots = services.settings.max_concurrent_steps - in_use
            self._let_go(now) if self.is_draining else self._start(slots, now)
            launches = [launch for state in self._touched.values() for launch in self._save(state)]
            checks = self._reconcile(launches, slots, now)
            launches += self._landed_unsent(launches)
        self._unsent.clear()
        if launches or checks:
            services.runner.launch([*launches, *checks])
        return self._after_commit(launches)

    def _save(self, state: ExecutionState) -> list[Launch]:
        if credentials := state.plan.workflow.credentials:
            self._services.runner.withhold(credentials)
        state.changes.launches[:] = map(self._services.runner.assign, state.changes.launches)
        self._unsent |= {launch.attempt: launch for launch in state.changes.launches}
        return self._services.ledger.save(state).launches

    def _landed_unsent(self, launches: list[Launch]) -> list[Launch]:
        """Their attempts are in the ledger, so sending them now is what keeps them out of doubt."""
        if len(self._unsent) == len(launches):
            return []
        fresh, attempts = {launch.attempt for launch in launches}, self.owned.attempts
        return [
            launch
            for id, launch in self._unsent.items()
            if id not in fresh and id not in self._receipts and attempts.get(id) == launch.record
        ]

    def _reconcile(self, launches: list[Launch], slots: int, now: float) -> list[Launch]:
        """After the executions are saved, so that a sync's end and what follows are one commit."""
        if self._assets is None or self.is_draining:
            return []
        syncs, checks = self._assets.step(now)
        for state in syncs:
            self._touched[state.record.id] = state
            self.owned.hold(state)
            self._services.preparer.run(advance(state, now, slots - len(launches)))
            launches += self._save(state)
        return checks

    def _let_go(self, now: float) -> None:
        is_late = self._services.monotonic() >= (self._stop_at or 0)
        for state in self._touched.values():
            note_in_flight(state)
            if is_late or not state.running:
                lose_engine(state, {}, now, "engine_stopped")

    def _start(self, slots: int, now: float) -> None:
        due = dict(self._touched)
        for state in self._waiting(slots, now):
            due.pop(state.record.id, None)
            self._touched[state.record.id] = state
            self._services.preparer.run(advance(state, now, slots))
            if (slots := slots - len(state.changes.launches)) <= 0:
                break
        for state in due.values():
            self._services.preparer.run(advance(state, now, slots))
            slots -= len(state.changes.launches)

    def _waiting(self, slots: int, now: float) -> Iterator[ExecutionState]:
        """Who gets free slots first: the queue, while few compete, and then the longest waiting.

        An execution leaves the queue only with a slot, since only there is it safe from a crash.
        """
        owned, limit = self.owned, self._services.settings.max_concurrent_steps
        if slots <= 0:
            return
        if self._has_queue and len(owned.waiting_for_slot) < limit:
            room = min(slots, limit - owned.competing())
            queued = self._source.queued(room) if room > 0 else []
            self._has_queue = room <= 0 or len(queued) == room
            for state in map(self._services.ledger.load, queued):
                if state.record.status != Status.QUEUED:  # another host has just claimed it
                    continue
                claim(state, self.name, now)
                self._touched[state.record.id] = state
                owned.hold(state)
                yield state
        yield from filter(None, (owned.states.get(id) for id in owned.waiting_for_slot))

    def _after_commit(self, launches: list[Launch]) -> bool:
        owned, touched, self._touched = self.owned, self._touched.values(), {}
        for id in self._receipts:
            owned.attempts.pop(id, None)
        for launch in launches:
            owned.attempts[launch.attempt] = launch.record
        self._receipts.clear()
        owned.due.clear()
        if self._assets:
            self._assets.committed()
        for state in touched:
            owned.refile(state)
            if state.record.status == Status.INTERRUPTED:
                # If a shutdown cut the step off, our own signal should come before any decision.
                self._next_look = self._services.monotonic() + LOOK_SECONDS
        return any(
            s.record.owner != self.name and not (self._assets and s.record.asset) for s in touched
        )

    def _roll_back(self, error: Exception) -> None:
        """Receipts are kept, so it is the write that is tried again, never the step."""
        for id in self._touched:
            self.owned.distrust(id)
        self._touched = {}
        if self._assets:
            self._assets.rolled_back()
        if not isinstance(error, Overtaken):
            if not self.trouble:
                _log.warning("%s. Running steps go on; nothing new starts until it clears.", error)
            self.trouble = str(error)
