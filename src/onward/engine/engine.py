"""The engine: each turn takes in receipts, asks the rules, commits once, and then launches."""

import logging
import math
import threading
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING

from onward.core.attempts import Attempt, Launch, Receipt
from onward.core.clock import LOOK_SECONDS, Clock
from onward.engine.bodies import Bodies
from onward.engine.containment import PASSING, Broken, blaming, fail_broken
from onward.engine.notifications.outbox import Outbox
from onward.engine.owned import OwnedExecutions
from onward.engine.pools import Pools
from onward.engine.preparer import Preparer, receipts_for
from onward.engine.recovery.orphans import AT_ONCE, Orphans
from onward.engine.recovery.undecided import Decisions
from onward.engine.troubles import Troubles
from onward.engine.work_source import WorkSource
from onward.errors import LedgerGone, Overtaken, in_words
from onward.ledger.hold import HELD
from onward.ledger.ledger import Ledger
from onward.rules.executions.end_execution import note_in_flight
from onward.rules.executions.interruption import lose_engine
from onward.rules.executions.receipts import take_receipt
from onward.rules.executions.start import advance, claim
from onward.rules.executions.state import ExecutionState
from onward.rules.records import ExecutionRecord
from onward.rules.transitions import Status
from onward.runners.protocol import Runner

if TYPE_CHECKING:
    from onward.engine.assets.reconciler import Reconciler

_TIDY_SECONDS = 60
_IDLE_AFTER_SECONDS = 5
_IDLE_LOOK_SECONDS = 0.4  # looking is nearly all that an idle server spends
_ASSETS_REST_SECONDS = 5
_TIMERS_AT_ONCE = 500
_BODIES_PER_SLOT = 2
_SOME = ""  # is blamed for a save of several executions

_log = logging.getLogger("onward")


class Engine:
    """Drives the executions that it owns, one turn at a time, on one thread.

    It owns their states in memory, and the receipts that it has yet to commit. A step is launched
    only after its attempt is committed. If a commit fails, the states that it touched are read
    again, and it is the write that is repeated, never the step.
    """

    def __init__(
        self,
        name: str,
        source: WorkSource,
        assets: "Reconciler | None",
        *,
        ledger: Ledger,
        runner: Runner,
        preparer: Preparer,
        pools: Pools,
        orphans: Orphans,
        decisions: Decisions,
        outbox: Outbox,
        tell_of_wait: Callable[[Attempt, str], None],
        queue_news: threading.Event,
        clock: Clock,
        slots: int,
        is_server: bool = False,
    ) -> None:
        self.name = name
        self.owned = OwnedExecutions(ledger, name)
        self.troubles = Troubles(ledger, clock)
        self.is_held = False
        """Whether the ledger has gone back in time, and waits for a person."""
        self._bodies = Bodies(runner, self.owned)
        self._source = source
        self._assets = assets
        self._ledger = ledger
        self._runner = runner
        self._preparer = preparer
        self._pools = pools
        self._orphans = orphans
        self._decisions = decisions
        self._outbox = outbox
        self._tell_of_wait = tell_of_wait
        self._queue_news = queue_news
        self._clock = clock
        self._slots = slots
        self._is_server = is_server
        self._busy_at = clock.monotonic()
        self._receipts: dict[str, Receipt] = {}
        self._has_queue = False
        self._why_unwritable: str | None = None
        """Why the ledger cannot be written, while it cannot."""
        self._touched: dict[str, ExecutionState] = {}
        self._unsent: dict[str, Launch] = {}
        """The launches of failed transactions. One that failed as it committed may have landed."""
        self._next_look = self._next_tidy = -math.inf
        self._stop_at: float | None = None
        self._saves_singly = False  # after a save broke, to find out whose did
        self._assets_rest_until = -math.inf
        self.owned.compare_with_ledger()
        # A locked ledger is tried again next turn, so that signals are heard meanwhile.
        self._ledger.database.wait_for_locks(0.5)

    @property
    def is_draining(self) -> bool:
        return self._stop_at is not None

    @property
    def complaints(self) -> list[str]:
        """All that is wrong just now, in words."""
        held = HELD if self.is_held else None
        return list(filter(None, [self._why_unwritable, held, *self.troubles.current.values()]))

    @property
    def has_stopped(self) -> bool:
        if self._stop_at is None:
            return False
        gives_up = bool(self._why_unwritable) and self._clock.monotonic() > self._stop_at
        return not self.owned or gives_up

    def drain(self, grace_seconds: float) -> None:
        """Starts nothing more, and lets go of each execution when its steps or the grace end."""
        stop_at = self._clock.monotonic() + grace_seconds
        if self._stop_at is None:
            self.owned.due |= dict.fromkeys(self.owned.states)
        self._stop_at = min(stop_at, self._stop_at or stop_at)

    def wait(self, at_most_seconds: float = math.inf) -> None:
        """Waits for something to do. Heed signals after this, so that nothing starts late."""
        for receipt in self._runner.wait(min(self._patience(), at_most_seconds)):
            if not (self._bodies.take(receipt) or (self._assets and self._assets.take(receipt))):
                self._receipts[receipt.attempt] = receipt
        if self._bodies:
            self._bodies.listen()
        if self._queue_news.is_set():
            self._queue_news.clear()
            self._has_queue = True
        if self.owned.attempts or self.owned.due:
            self._busy_at = self._clock.monotonic()

    def turn(self) -> bool:
        """Does all that is due. Tells whether it has looked around, or let go of an execution."""
        has_news = self._clock.monotonic() >= self._next_look
        try:
            if has_news:
                self._look()
            if not self.is_held:
                has_news |= self._contained_work()
        except LedgerGone:
            raise
        except PASSING as error:
            self._roll_back(error)
        else:
            if self._why_unwritable and has_news:
                _log.warning("The ledger can be written again.")
                self._why_unwritable = None
        return has_news

    def _contained_work(self) -> bool:
        """Does the work so that an unexpected error costs only the execution that it came from."""
        try:
            if self._decisions and not self.is_draining:
                self._decide()
            return self._work()
        except Broken as broken:
            self._roll_back(None)
            if broken.id is None:
                self._assets_rest_until = self._clock.now() + _ASSETS_REST_SECONDS
                why = f"Assets are not reconciled just now: {in_words(broken.error)}"
                self.troubles.note("assets_failed", why)
            elif broken.id == _SOME:
                self._saves_singly = True
            else:
                fail_broken(self._ledger, broken, self.name, self._receipts, self._clock.now())
                self.owned.distrust(broken.id)
            return True

    def _patience(self) -> float:
        if self._why_unwritable or self.is_held:
            return LOOK_SECONDS
        owned, now = self.owned, self._clock.now()
        if owned.due or (not self.is_draining and (self._decisions or self._can_start())):
            return 0
        timer = math.inf if self.is_draining else owned.timers.first
        until_timer = min(timer, self._assets_due_at()) - now
        return max(0, min(self._next_look - self._clock.monotonic(), until_timer))

    def _assets_due_at(self) -> float:
        if self._assets is None or self.is_draining:
            return math.inf
        return max(self._assets.due_at, self._assets_rest_until)

    def _can_start(self) -> bool:
        owned, limit = self.owned, self._slots
        may_claim = self._has_queue and self._room_for_bodies() > 0
        return owned.slots_in_use() < limit and (may_claim or bool(owned.waiting_for_slot))

    def _room_for_bodies(self) -> int:
        """Flows take no slot, so this is what keeps a long queue of them from starting at once."""
        return _BODIES_PER_SLOT * self._slots - len(self._bodies)

    def _look(self) -> None:
        owned, began = self.owned, self._clock.monotonic()
        is_idle = began > self._busy_at + _IDLE_AFTER_SECONDS
        self._next_look = began + (
            _IDLE_LOOK_SECONDS if is_idle and self._is_server else LOOK_SECONDS
        )
        self._require_same_ledger()
        self._heed_hold()
        owned.compare_with_ledger()
        known = self._receipts.keys() | self._unsent.keys()
        unheard = [attempt for id, attempt in owned.attempts.items() if id not in known]
        self._receipts |= {receipt.attempt: receipt for receipt in self._runner.observe(unheard)}
        if overdue := owned.overdue(self._clock.now()):
            self._runner.stop(overdue)
        if self._orphans.record_after_hold_check(AT_ONCE):
            self._next_look = -math.inf
        if self._stop_at is not None and self._clock.monotonic() >= self._stop_at:
            owned.due |= dict.fromkeys(owned.states)
        if self._assets and not (self.is_draining or self.is_held):
            self._assets.look()
        if not self._decisions:
            self._decisions.line_up(self._source.undecided())
        self._has_queue = bool(self._source.queued(1))
        self._runner.report_waits(owned.attempts, self._tell_of_wait)
        self.troubles.note("keeper_stalled", self._runner.stalled())
        self._outbox.post()
        if self._clock.monotonic() >= self._next_tidy:
            self._next_tidy = self._clock.monotonic() + _TIDY_SECONDS
            self._runner.tidy(self._ledger.executions.keepers_in_use)

    def _require_same_ledger(self) -> None:
        self._ledger.require_same()
        if not self._orphans.engines.is_alive(self.name):
            raise LedgerGone("the state folder was removed or replaced, so this engine stops")

    def _heed_hold(self) -> None:
        hold = self._ledger.check_hold(self._clock.now())
        if hold and (self.owned or not self._is_server):
            raise LedgerGone(hold)  # what it remembers is of a time that the ledger does not know
        if hold and not self.is_held:
            _log.warning("%s", hold)
        self.is_held = bool(hold)

    def _decide(self) -> None:
        self._pools.begin_turn()
        decided = self._decisions.take(self.name)
        if decided:
            with self._ledger.transaction():
                questions = self._save(decided)
            for question in questions:
                del self._unsent[question.attempt]
            if questions:  # no engine owns their executions, so they are answered as orphans
                self._runner.launch(questions)
        for state in decided:
            if state.record.owner:
                self.owned.hold(state)
                self.owned.due[state.record.id] = None

    def _work(self) -> bool:
        """Commits all that is ready, and launches. Returns whether it let go of an execution."""
        owned, now = self.owned, self._clock.now()
        due = owned.due
        due |= {owned.attempts[id].execution: None for id in self._receipts if id in owned.attempts}
        self._pools.begin_turn([id for id, r in self._receipts.items() if not r.is_unconfirmed])
        if not self.is_draining:
            due |= dict.fromkeys(owned.timers.take_due(now, _TIMERS_AT_ONCE))
            for pool in (pool for pool, ids in owned.waiting_for_place.items() if ids):
                owned.call_up(self._pools.called_up(pool))
        if not due and self._assets_due_at() > now and (self.is_draining or not self._can_start()):
            self._receipts.clear()
            return False
        with self._ledger.transaction(is_shared=not (self._assets and self._assets.is_leading)):
            for id in due:
                with blaming(id):
                    self._take_receipts(id, now)
            # If this turn claims the execution of any other, its attempt must not count as taken.
            self._receipts = {id: r for id, r in self._receipts.items() if id in owned.attempts}
            slots = self._slots - owned.slots_in_use(self._receipts)
            self._let_go(now) if self.is_draining else self._start(slots, now)
            launches = self._save(self._touched.values())
            checks = self._reconcile(launches, slots, now)
            if landed := self._landed_unsent(launches):
                self._ledger.note_launch()  # their own commit has not reached the count's file
                launches += landed
        self._unsent.clear()
        if launches or checks:
            self._runner.launch([*launches, *checks])
        return self._after_commit(launches, now)

    def _take_receipts(self, id: str, now: float) -> None:
        if state := self.owned.get(id):
            self._touched[id] = state
            for node, receipt in receipts_for(state, self._receipts).items():
                take_receipt(state, node, receipt, now)

    def _advance(self, state: ExecutionState, now: float, slots: int) -> int:
        """Starts what can start in the execution, and returns how many slots that leaves."""
        self._touched[state.record.id] = state
        is_part = state.is_part
        with blaming(state.record.id):
            bodies = _BODIES_PER_SLOT * self._slots
            self._preparer.run(advance(state, now, 1 if is_part else slots, bodies))
        return slots if is_part else slots - len(state.changes.launches)

    def _save(self, states: Collection[ExecutionState]) -> list[Launch]:
        launches = []
        for state in states:
            if credentials := state.plan.workflow.credentials:
                self._runner.withhold(credentials)
            state.changes.launches[:] = map(self._runner.assign, state.changes.launches)
            launches += state.changes.launches
        self._unsent |= {launch.attempt: launch for launch in launches}
        if self._saves_singly:
            for state in states:
                with blaming(state.record.id):
                    self._ledger.save(state)
        else:
            with blaming(_SOME):
                self._ledger.save(*states)
        self._pools.require_room(launches)
        return launches

    def _landed_unsent(self, launches: list[Launch]) -> list[Launch]:
        """Returns the launches of failed commits that landed after all, and must now be sent."""
        if len(self._unsent) == len(launches):
            return []
        fresh, attempts = {launch.attempt for launch in launches}, self.owned.attempts
        return [
            launch
            for id, launch in self._unsent.items()
            if id not in fresh and id not in self._receipts and attempts.get(id) == launch.record
        ]

    def _reconcile(self, launches: list[Launch], slots: int, now: float) -> list[Launch]:
        """Steps the assets once executions are saved, in the same commit as a sync's end."""
        if self._assets is None or self.is_draining or now < self._assets_rest_until:
            return []
        with blaming(None):
            syncs, checks = self._assets.step(now)
        slots -= len(launches)
        for state in syncs:
            self.owned.hold(state)
            slots = self._advance(state, now, slots)
        launches += self._save(syncs)
        return checks

    def _let_go(self, now: float) -> None:
        is_late = self._clock.monotonic() >= (self._stop_at or 0)
        for state in self._touched.values():
            with blaming(state.record.id):
                note_in_flight(state)
                if is_late or not state.running:
                    lose_engine(state, {}, now, "engine_stopped")

    def _start(self, slots: int, now: float) -> None:
        due = dict(self._touched)
        for state in self._waiting(slots, now):
            due.pop(state.record.id, None)
            if (slots := self._advance(state, now, slots)) <= 0:
                break
        for state in due.values():
            slots = self._advance(state, now, slots)

    def _waiting(self, slots: int, now: float) -> Iterator[ExecutionState]:
        """Yields who gets free slots: the queue while few compete, and then the longest waiting.

        An execution leaves the queue only with a slot, since only there is it safe from a crash.
        """
        owned, limit = self.owned, self._slots
        if slots <= 0:
            return
        if self._has_queue and len(owned.waiting_for_slot) < limit:
            room = min(slots, limit - owned.competing(), self._room_for_bodies())
            queued = self._source.queued(room) if room > 0 else []
            self._has_queue = room <= 0 or len(queued) == room
            limited = set[str]()
            for id in queued:
                if self._assets and self._assets.holds(id):
                    continue
                with blaming(id):
                    state = self._ledger.load(id)
                if state.record.status != Status.QUEUED:  # another host has just claimed it
                    continue
                if state.record.is_limited and not self._may_admit(state.record, limited, now):
                    self._has_queue = True
                    continue
                claim(state, self.name, now)
                self._touched[state.record.id] = state
                owned.hold(state)
                yield state
        yield from filter(None, (owned.states.get(id) for id in owned.waiting_for_slot))

    def _may_admit(self, record: ExecutionRecord, admitted: set[str], now: float) -> bool:
        """Admits one of a workflow in a turn, since the ledger counts only those that are saved."""
        if record.workflow in admitted or not self._ledger.queue.reserve(record.id):
            return False
        admitted.add(record.workflow)
        self._ledger.database.keep_order()
        return self._ledger.queue.may_start(record.id, now)

    def _after_commit(self, launches: list[Launch], now: float) -> bool:
        owned, touched, self._touched = self.owned, self._touched.values(), {}
        for id in self._receipts:
            owned.attempts.pop(id, None)
        for launch in launches:
            owned.attempts[launch.attempt] = launch.record
        self._receipts.clear()
        owned.due.clear()
        self._saves_singly = False
        if self._assets:
            self._assets.committed()
            if self._clock.now() >= self._assets_rest_until + _ASSETS_REST_SECONDS:
                self.troubles.note("assets_failed", None)
        for state in touched:
            owned.refile(state, now)
            self._has_queue |= state.record.is_limited and state.record.owner is None
            if state.record.status == Status.INTERRUPTED:
                # If a shutdown cut the step off, our own signal should come before any decision.
                self._next_look = self._clock.monotonic() + LOOK_SECONDS
        self._bodies.follow([state for state in touched if state.conversations])
        return any(
            s.record.owner != self.name and not (self._assets and s.record.asset) for s in touched
        )

    def _roll_back(self, error: Exception | None) -> None:
        """Drops what the failed commit touched, and keeps its receipts for the next."""
        for id in self._touched:
            self.owned.distrust(id)
        self._touched = {}
        if self._assets:
            self._assets.rolled_back()
        if error and not isinstance(error, Overtaken):
            if not self._why_unwritable:
                _log.warning("%s. Running steps go on; nothing new starts until it clears.", error)
            self._why_unwritable = str(error)
