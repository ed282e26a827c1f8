"""Reconciling: told what has happened, it says which checks and syncs start."""

import heapq
import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from onward.core.attempts import Receipt
from onward.core.earliest import earliest
from onward.definitions.assets.graph import Asset, Graph
from onward.definitions.settings.model import Settings
from onward.rules.assets.alerts import alert_if_late
from onward.rules.assets.apply_evaluation import begin_paying, take_evaluation
from onward.rules.assets.batches import Batches
from onward.rules.assets.evaluation import Evaluation
from onward.rules.assets.guardrails import count_failure, follow_sync
from onward.rules.assets.next_action import NextAction, Start, Work, asked_of, next_action
from onward.rules.assets.ready_holds import is_coming, is_taken_up
from onward.rules.assets.records import AssetRecord, Request, SyncEnd, SyncFacts, event
from onward.rules.assets.restart import restart
from onward.rules.assets.slots import Claim, Slots
from onward.rules.assets.state import AssetsState


class Limits(NamedTuple):
    """How far a reconciliation goes by itself. A person's requests are always heard."""

    assets: Collection[str] | None = None  # None for all
    horizon: float = math.inf  # timers later than this are left for the next run


class Reconciliation:
    """Holds the assets' state, the evaluations under way and the timers of one leader.

    An asset has one evaluation or one sync at a time. Only the records are ever stored: all else is
    worked out again from them at a restart.
    """

    def __init__(
        self,
        graph: Graph,
        stored: Mapping[str, AssetRecord],
        settings: Settings,
        limits: Limits,
        now: float,
    ) -> None:
        self.state = AssetsState(graph, stored, settings)
        self._assets = graph.assets
        self._limits = limits
        restart(self.state, stored, now)
        self._evaluations: dict[str, Evaluation] = {}
        self._answered: list[str] = []
        self._put_off: set[str] = set()  # evaluations, until what their tests read is built
        self._timers: list[tuple[float, str]] = []
        self._timer_of: dict[str, float] = {}
        self._slots = Slots(
            {
                Work.EVALUATE: settings.max_evaluate_concurrency,
                Work.SYNC: settings.max_sync_concurrency,
                **{("pool", name): size for name, size in settings.pools.items()},
            }
        )
        self._batches = Batches(self.state, self._slots, self._evaluations)

    @property
    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    @property
    def is_quiet(self) -> bool:
        """Tells whether nothing can go on without a timer or a person."""
        return self._slots.is_idle

    def take_news(self, record: AssetRecord, sync: SyncFacts | None, now: float) -> None:
        """Takes in a record that somebody else has changed, and how its latest sync stands."""
        state, name = self.state, record.name
        state.records[name] = record
        state.edit(name)
        if sync and sync.end == SyncEnd.INTERRUPTED and self._was_not_reached(record):
            sync = sync._replace(end=SyncEnd.LEFT_OUT)
        if sync:
            state.events += follow_sync(record, sync, state.settings, now)
        if record.batch is None and name not in self._evaluations:
            state.answers.drop(name)
        if sync and (sync.awaits_approval or (sync.is_idle and record.request == Request.EVALUATE)):
            record.request = None
        if record.is_syncing:
            state.held_ready.pop(name, None)
            self._evaluations.pop(name, None)  # it would judge what is being rebuilt
        if name not in self._evaluations:
            is_running = record.is_syncing and not (sync and sync.is_idle)
            self._slots.hold(self._assets[name], self._sync_claim(name) if is_running else None)

    def take_receipt(self, name: str, receipt: Receipt | None) -> None:
        """Takes in the result of an asset's latest check. With None, that runs again."""
        if name in self._evaluations:
            if receipt:
                self._evaluations[name].take(receipt)
            self._answered.append(name)

    def take_answer(self, start: Start, receipt: Receipt | None, now: float) -> None:
        """Takes in the result of a check in a batch. With None, it runs again if it is needed."""
        self._batches.end_check(start, receipt, now)
        if self._work_of(start.asset) is Work.AWAIT:
            self._answered.append(start.asset)

    def starts(self, now: float) -> Iterator[Start]:
        """Yields what starts now. Answer each sync with `sync_began` or `sync_refused` at once."""
        answered, self._answered = self._answered, []
        for name in filter(self._evaluations.__contains__, dict.fromkeys(answered)):
            yield from self._go_on(name, now)
        while self.next_timer <= now:
            at, name = heapq.heappop(self._timers)
            if self._timer_of.get(name) == at:
                del self._timer_of[name]
                self.state.mark_stale(name)
        while True:
            self.propagate(now)
            if (chosen := self._slots.next(self._batches.has_gathered)) is None:
                return
            yield from self._begin(*chosen, now)

    def propagate(self, now: float) -> None:
        """Passes changes down the graph and works out what each asset wants. It starts nothing."""
        state = self.state
        while True:
            for name in state.stale():
                self._consider(name, now)
            ended = [
                name
                for name, change in state.held_ready.items()
                if not is_taken_up(state, self._slots, name, change)
            ]
            freed = [name for name in self._put_off if not self._waits_to_test(name)]
            if not (ended or freed):
                return
            for name in ended:
                del state.held_ready[name]
            self._put_off.difference_update(freed)
            for name in (*ended, *freed):
                state.mark_stale(name)

    def sync_began(self, name: str, execution: str, workflow: str, now: float) -> None:
        record = self.state.edit(name)
        reason = "requested" if record.request else "drifted" if record.debt is None else "upstream"
        started = event(record, now, "sync", reason, f"Its sync is execution {execution}.")
        self.state.events.append(started._replace(execution=execution, workflow=workflow))
        asset, entry = self._assets[name], self.state.entry_of(name)
        assert entry is not None
        record.sync_entry, record.unfinished_entries = entry, [*record.unfinished_entries, entry]
        if asset.pays_by_sync and entry != asset.entry_for(None):
            record.owed, record.paying = earliest(record.owed, record.paying), None  # a mere repair
        else:
            begin_paying(record)
        record.covered = self.state.last_change
        record.definition = record.definition or asset.definition
        record.sync, record.settled_claim, record.sync_is_unsafe = execution, None, False
        record.ready, record.cooldown_until, record.sync_end = False, None, None
        record.error, record.errors = None, 0  # it was of what this sync replaces
        self.state.must_evaluate.discard(name)
        record.request = record.request and Request.SYNCING
        self.state.held_ready.pop(name, None)

    def sync_refused(self, name: str, why: str, now: float) -> None:
        record = self.state.edit(name)
        record.request = record.batch = None
        record.definition = record.definition or self._assets[name].definition
        failure = f"its sync could not start: {why}"
        self.state.events += count_failure(record, self.state.settings, now, failure)
        self._slots.hold(self._assets[name], None)

    def _consider(self, name: str, now: float) -> None:
        asset = self._assets[name]
        wanted = self._next_action(asset, now)
        if wanted.action is Work.EVALUATE and self._waits_to_test(name):
            self._put_off.add(name)
            wanted = NextAction()
        elif wanted.action is Work.EVALUATE and self._needs_no_slot(asset):
            self._start_evaluation(asset, now)
            self._go_on(name, now)
            wanted = NextAction()
        if wanted.action is Work.SYNC:
            self._slots.want(asset, self._sync_claim(name))
        elif name not in self._evaluations:
            self._slots.want(asset, Claim.of(asset, Work.EVALUATE) if wanted.action else None)
        at = min(wanted.at if wanted.at > now else math.inf, alert_if_late(self.state, asset, now))
        if at < self._timer_of.get(name, math.inf):
            self._timer_of[name] = at
            heapq.heappush(self._timers, (at, name))

    def _next_action(self, asset: Asset, now: float) -> NextAction:
        state, name = self.state, asset.name
        record = state.records[name]
        if name in self._evaluations or record.is_syncing:
            return NextAction()
        if record.request:
            if state.requests_above[name]:
                return NextAction()
            if not state.blockers[name] and (action := asked_of(record, asset)):
                return NextAction(action)
            state.edit(name).request = None
        if state.blockers[name] or not self._is_in_limits(asset):
            return NextAction()
        return next_action(state, name, now, self._limits.horizon)

    def _is_in_limits(self, asset: Asset) -> bool:
        names = self._limits.assets
        return names is None or asset.name in names or not asset.has_checks

    def _needs_no_slot(self, asset: Asset) -> bool:
        """Tells whether its evaluation may well start no process, and so need not stand in line."""
        is_answered = asset.name in self.state.answers or self.state.records[asset.name].batch
        return bool(is_answered or asset.flaw or not asset.has_checks)

    def _waits_to_test(self, name: str) -> bool:
        others = () if name in self.state.answers else self._assets[name].tested_with
        return any(is_coming(self.state, self._slots, self._put_off, other) for other in others)

    def _was_not_reached(self, record: AssetRecord) -> bool:
        above = (self.state.records[up] for up in self._assets[record.name].upstreams)
        return record.batch is not None and not all(upstream.ready for upstream in above)

    def _work_of(self, name: str) -> Work | None:
        claim = self._slots.holding.get(self._assets[name])
        return claim.work if claim else None

    def _sync_claim(self, name: str) -> Claim:
        sync = self.state.sync_of(name)
        return Claim.of(self._assets[name], Work.SYNC, sync.together if sync else "")

    def _begin(self, asset: Asset, claim: Claim, now: float) -> Iterator[Start]:
        name = asset.name
        if claim.together and claim.work is Work.SYNC:
            yield from self._batches.start_syncs(claim, self._may_start_on, now)
            return
        if claim.together:
            yield from self._batches.start_checks(claim)
            for waiting in self._slots.line(claim):
                self._go_on(waiting.name, now)
            return
        self._slots.hold(asset, claim)
        if claim.work is Work.EVALUATE:
            if name not in self._evaluations:
                self._start_evaluation(asset, now)
            yield from self._go_on(name, now)
        elif sync := self.state.sync_of(name):
            self.state.answers.drop(name)
            self.state.edit(name).batch = None
            yield Start(name, sync)

    def _may_start_on(self, asset: Asset, change: int) -> bool:
        """Tells whether nothing that goes on keeps it from following others in a batch."""
        state, name = self.state, asset.name
        is_mine = self._is_in_limits(asset) or bool(state.records[name].request)
        is_read = state.is_usable(name) and is_taken_up(state, self._slots, name, change - 1)
        return is_mine and not is_read and name not in self._evaluations

    def _start_evaluation(self, asset: Asset, now: float) -> None:
        state, name = self.state, asset.name
        record = state.records[name]
        is_owed = record.debt is not None and not asset.pays_by_sync
        if is_owed and name not in state.held_ready and not state.waits_for_ancestors(name):
            begin_paying(state.edit(name))
        if record.request == Request.SYNC and not asset.has_sync:
            state.edit(name).request = Request.EVALUATE
        state.must_evaluate.discard(name)
        is_fresh = is_owed or bool(record.request)
        self._evaluations[name] = Evaluation(asset, record, now, is_fresh=is_fresh)

    def _go_on(self, name: str, now: float) -> list[Start]:
        """Takes an evaluation as far as it goes. Only one that holds a slot starts a check."""
        asset, evaluation, answers = self._assets[name], self._evaluations[name], self.state.answers
        while (due := evaluation.next_check) and (receipt := answers.take(name, due[0], now)):
            evaluation.take(receipt)
        if due is None:
            self._end_evaluation(asset, now)
        elif answers.has(name, due[0]):
            self._slots.hold(asset, Claim(Work.AWAIT))
        elif self._work_of(name) is Work.EVALUATE and not due[1].together:
            return [Start(name, due[1])]
        else:
            self._slots.hold(asset, None)
            self._slots.want(asset, Claim.of(asset, Work.EVALUATE, due[1].together))
        return []

    def _end_evaluation(self, asset: Asset, now: float) -> None:
        name, evaluation = asset.name, self._evaluations.pop(asset.name)
        self._slots.hold(asset, None)
        self.state.answers.drop(name)
        self._batches.note_evaluated(asset)
        if name in self.state.must_evaluate:  # what its tests read has changed meanwhile
            self.state.mark_stale(name)
        else:
            take_evaluation(self.state, name, evaluation, now)
