"""Reconciling: told what has happened, it says which checks and syncs start."""

import heapq
import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from onward.core.attempts import Receipt
from onward.definitions.assets.graph import Asset, Check, Graph, Sync
from onward.definitions.durations import format_duration
from onward.definitions.settings.model import Settings
from onward.rules.assets.apply_evaluation import begin_paying, pays_by_sync, take_evaluation
from onward.rules.assets.evaluation import Evaluation
from onward.rules.assets.explain import why_not_ready
from onward.rules.assets.guardrails import count_failure, follow_sync
from onward.rules.assets.next_action import NextAction, Work, asked_of, next_action
from onward.rules.assets.ready_holds import is_taken_up
from onward.rules.assets.records import AssetRecord, Request, SyncFacts, event
from onward.rules.assets.restart import restart
from onward.rules.assets.slots import Slots
from onward.rules.assets.state import AssetsState


class Limits(NamedTuple):
    """How far a reconciliation goes by itself. A person's requests are always heard."""

    assets: Collection[str] | None = None  # None for all
    horizon: float = math.inf  # timers later than this are left for the next run


class Start(NamedTuple):
    asset: str
    work: Check | Sync


class Reconciliation:
    """Holds the assets' state, the evaluations under way and the timers of one leader.

    An asset has one evaluation or one sync at a time. Only the records are ever stored: all else is
    worked out again from them at a restart.
    """

    def __init__(
        self, graph: Graph, stored: Mapping[str, AssetRecord], settings: Settings, limits: Limits
    ) -> None:
        self.state = AssetsState(graph, stored, settings)
        self._assets = graph.assets
        self._limits = limits
        self._must_evaluate = restart(self.state, stored)
        self._evaluations: dict[str, Evaluation] = {}
        self._answered: list[str] = []
        self._timers: list[tuple[float, str]] = []
        self._timer_of: dict[str, float] = {}
        self._slots = Slots(
            {
                Work.EVALUATE: settings.max_evaluate_concurrency,
                Work.SYNC: settings.max_sync_concurrency,
                **{("pool", name): size for name, size in settings.pools.items()},
            }
        )

    @property
    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    @property
    def is_quiet(self) -> bool:
        """Tells whether nothing can go on without a timer or a person."""
        return not (self._slots.holding or self._slots.waiting)

    def take_news(self, record: AssetRecord, sync: SyncFacts | None, now: float) -> None:
        """Takes in a record that somebody else has changed, and how its latest sync stands."""
        state, name = self.state, record.name
        state.records[name] = record
        state.edit(name)
        if sync:
            state.events += follow_sync(record, sync, state.settings, now)
        if sync and (sync.awaits_approval or (sync.is_idle and record.request == Request.EVALUATE)):
            record.request = None
        if record.is_syncing:
            state.held_ready.pop(name, None)
            self._evaluations.pop(name, None)  # it would judge what is being rebuilt
        if name not in self._evaluations:
            is_running = record.is_syncing and not (sync and sync.is_idle)
            self._slots.hold(self._assets[name], Work.SYNC if is_running else None)

    def take_receipt(self, name: str, receipt: Receipt | None) -> None:
        """Takes in the result of an asset's latest check. With None, that runs again."""
        if name in self._evaluations:
            if receipt:
                self._evaluations[name].take(receipt)
            self._answered.append(name)

    def starts(self, now: float) -> Iterator[Start]:
        """Yields what starts now. Answer each sync with `sync_began` or `sync_refused` at once."""
        answered, self._answered = self._answered, []
        for name in filter(self._evaluations.__contains__, answered):
            yield from self._go_on(name, now)
        while self.next_timer <= now:
            at, name = heapq.heappop(self._timers)
            if self._timer_of.get(name) == at:
                del self._timer_of[name]
                self.state.mark_stale(name)
        while True:
            self.propagate(now)
            if (chosen := self._slots.next()) is None:
                return
            self._slots.hold(*chosen)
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
            if not ended:
                return
            for name in ended:
                del state.held_ready[name]
                state.mark_stale(name)

    def sync_began(self, name: str, execution: str, now: float) -> None:
        record = self.state.edit(name)
        reason = "requested" if record.request else "drifted" if record.debt is None else "upstream"
        started = event(record, now, "sync", reason, f"Its sync is execution {execution}.")
        self.state.events.append(started._replace(execution=execution))
        begin_paying(record)
        record.sync, record.settled_claim, record.sync_is_unsafe = execution, None, False
        record.ready, record.cooldown_until = False, None
        record.request = record.request and Request.SYNCING
        self.state.held_ready.pop(name, None)

    def sync_refused(self, name: str, why: str, now: float) -> None:
        record = self.state.edit(name)
        record.request = None
        failure = f"its sync could not start: {why}"
        self.state.events += count_failure(record, self.state.settings, now, failure)
        self._slots.hold(self._assets[name], None)

    def _consider(self, name: str, now: float) -> None:
        asset = self._assets[name]
        wanted = self._next_action(asset, now)
        if wanted.action and not asset.has_checks:
            self._start_evaluation(asset, now)
            self._end_evaluation(name, now)
            wanted = NextAction()
        self._slots.want(asset, wanted.action)
        at = min(wanted.at if wanted.at > now else math.inf, self._alert(asset, now))
        if at < self._timer_of.get(name, math.inf):
            self._timer_of[name] = at
            heapq.heappush(self._timers, (at, name))

    def _next_action(self, asset: Asset, now: float) -> NextAction:
        state, name, limits = self.state, asset.name, self._limits
        record = state.records[name]
        if name in self._evaluations or record.is_syncing:
            return NextAction()
        if record.request:
            if state.requests_above[name]:
                return NextAction()
            if not state.blockers[name] and (action := asked_of(record, asset)):
                return NextAction(action)
            state.edit(name).request = None
        is_in_limits = limits.assets is None or name in limits.assets or not asset.has_checks
        if state.blockers[name] or not is_in_limits:
            return NextAction()
        return next_action(state, name, name in self._must_evaluate, now, limits.horizon)

    def _alert(self, asset: Asset, now: float) -> float:
        """Notifies once when an asset is not Ready for too long. Returns when that will be."""
        state, name, limit = self.state, asset.name, asset.alert_after_seconds
        record = state.records[name]
        if limit is None or state.is_usable(name):
            if record.unready_since is not None:
                state.edit(name).unready_since, record.alerted = None, False
            return math.inf
        if record.unready_since is None:
            state.edit(name).unready_since = now
        if record.alerted or now < (at := (record.unready_since or now) + limit):
            return math.inf if record.alerted else at
        state.edit(name).alerted = True
        message = f"Not Ready for {format_duration(limit)}: {why_not_ready(state, name)}."
        state.events.append(event(record, now, "alert", "alert_after", message))
        return math.inf

    def _begin(self, asset: Asset, action: Work, now: float) -> Iterator[Start]:
        if action == Work.EVALUATE:
            self._start_evaluation(asset, now)
            yield from self._go_on(asset.name, now)
        elif sync := asset.sync_for(self.state.records[asset.name].drifted_entry):
            yield Start(asset.name, sync)

    def _start_evaluation(self, asset: Asset, now: float) -> None:
        state, name = self.state, asset.name
        record = state.records[name]
        is_owed = record.debt is not None and not pays_by_sync(state, name)
        if is_owed and name not in state.held_ready and not state.waits_for_ancestors(name):
            begin_paying(state.edit(name))
        if record.request == Request.SYNC and not asset.has_sync:
            state.edit(name).request = Request.EVALUATE
        passes = None if is_owed or record.request else record.passes
        self._evaluations[name] = Evaluation(asset, passes, record.request, now)

    def _go_on(self, name: str, now: float) -> Iterator[Start]:
        if check := self._evaluations[name].next_check:
            yield Start(name, check)
        else:
            self._end_evaluation(name, now)

    def _end_evaluation(self, name: str, now: float) -> None:
        self._slots.hold(self._assets[name], None)
        self._must_evaluate.discard(name)
        # A sync that is owed starts directly, with no evaluation first.
        self._must_evaluate.difference_update(
            take_evaluation(self.state, name, self._evaluations.pop(name), now)
        )
