"""The ways to keep an engine turning: for one execution, until all is quiet, or for ever."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onward.engine.engine import Engine, WorkSource
from onward.engine.interventions import commit_cancel
from onward.engine.recovery.orphans import orphans_in
from onward.engine.reload.sources import GraphSource
from onward.engine.reload.watcher import Watcher
from onward.engine.services import LOOK_SECONDS, Services
from onward.engine.signals import Signals
from onward.errors import LedgerUnavailable, Refused
from onward.rules.executions.start import leave
from onward.rules.records import ExecutionRecord
from onward.rules.transitions import FINISHED, Status

if TYPE_CHECKING:  # to drive one execution takes no assets or schedules
    from onward.definitions.assets.graph import Graph
    from onward.rules.assets.reconcile import Limits

_SHARE_FOR_NEWS = 0.03  # of the time, since telling of a long loop costs more the longer it is
_MAX_SILENCE_SECONDS = 5
_IDLE_AFTER_SECONDS = 5
_IDLE_LOOK_SECONDS = 0.4  # looking is nearly all that an idle server spends


@dataclass
class ForegroundRun:
    """Drives one execution if nobody else does, and follows it if somebody does."""

    services: Services
    owner: str
    id: str
    actor: str
    defers_to_server: bool
    waits_for_approval: Callable[[], bool]

    def run(self, signals: Signals, on_news: Callable[[], None]) -> None:
        """Raises KeyboardInterrupt if Ctrl-C only stopped the following."""
        source = WorkSource(
            lambda: self._ours(undecided=True), lambda _: self._ours(undecided=False)
        )
        engine = Engine(self.services, self.owner, source)
        interrupts_heard, next_news = 0, 0.0
        while not engine.has_stopped:
            engine.wait()
            if signals.told_to_stop:
                engine.drain(self.services.settings.termination_grace_period_seconds)
            if signals.interrupts > interrupts_heard:
                try:
                    self._interrupt(is_repeat=interrupts_heard > 0)
                except LedgerUnavailable:
                    continue  # nothing may start before the cancel is committed
                interrupts_heard += 1
            if engine.turn():
                with suppress(LedgerUnavailable):
                    if (began := self.services.monotonic()) >= next_news:
                        on_news()
                        pause = (self.services.monotonic() - began) / _SHARE_FOR_NEWS
                        next_news = self.services.monotonic() + min(pause, _MAX_SILENCE_SECONDS)
                    if self._is_at_rest():
                        return

    def _record(self) -> ExecutionRecord:
        record = self.services.ledger.executions.get(self.id)
        assert record
        return record

    def _is_left_to_server(self) -> bool:
        return self.defers_to_server and bool(self.services.presence.servers())

    def _ours(self, *, undecided: bool) -> list[str]:
        record = self._record()
        is_waiting = record.is_undecided if undecided else record.status == Status.QUEUED
        if record.is_cancelled and self.services.ledger.executions.open_attempts(self.id):
            return []  # its `finally` steps wait until those are gone
        return [self.id] if is_waiting and not self._is_left_to_server() else []

    def _interrupt(self, *, is_repeat: bool) -> None:
        owner = self._record().owner
        if is_repeat or (owner != self.owner and (owner or self._is_left_to_server())):
            raise KeyboardInterrupt
        with suppress(Refused):  # it may have just ended
            commit_cancel(self.services, self.id, self.actor)

    def _is_at_rest(self) -> bool:
        record = self._record()
        if record.status == Status.AWAITING_APPROVAL:
            return not self.waits_for_approval() and _leave(self.services, self.id, self.owner)
        if record.status in FINISHED:
            return not self.services.ledger.executions.open_attempts(self.id)
        return record.status == Status.INTERRUPTED and not record.is_undecided


def recover(
    services: Services, owner: str, signals: Signals, on_news: Callable[[], None]
) -> list[str]:
    """Returns the executions that it decided on or drove."""
    executions = services.ledger.executions
    meant, taken = {*orphans_in(services), *executions.undecided()}, dict[str, None]()

    def taking(ids: list[str]) -> list[str]:
        taken.update(dict.fromkeys(ids))
        return ids

    source = WorkSource(
        undecided=lambda: taking([id for id in executions.undecided() if id in meant]),
        # One that was answered or retried and then lost its driver is in the queue, but has begun.
        queued=lambda limit: taking(executions.queued(limit, only_begun=True)),
    )
    engine = Engine(services, owner, source)
    _until_quiet(services, engine, source, signals, on_news, lambda: not orphans_in(services))
    return list(taken)


def serve(
    services: Services,
    owner: str,
    up_since: float,
    signals: Signals,
    on_news: Callable[[Engine], None],
) -> None:
    from onward.engine.assets.reconciler import Reconciler
    from onward.engine.triggers.scheduler import Scheduler
    from onward.rules.assets.reconcile import Limits

    executions, scheduler = services.ledger.executions, Scheduler(services, up_since)
    watcher = Watcher(GraphSource(services.project, services.settings))
    assets = Reconciler(services, owner, Limits(), watcher)
    engine = Engine(services, owner, WorkSource(executions.undecided, executions.queued), assets)
    busy_at = services.monotonic()
    while not engine.has_stopped:
        engine.wait()
        _heed(signals, engine, services)
        if engine.owned:
            busy_at = services.monotonic()
        is_idle = services.monotonic() > busy_at + _IDLE_AFTER_SECONDS
        engine.look_seconds = _IDLE_LOOK_SECONDS if is_idle else LOOK_SECONDS
        if engine.turn():
            with suppress(LedgerUnavailable):
                on_news(engine)
                if not engine.is_draining:
                    scheduler.look()


def reconcile(
    services: Services,
    owner: str,
    graph: "Graph",
    limits: "Limits",
    to_sync: Collection[str],
    signals: Signals,
    on_news: Callable[[], None],
) -> None:
    """Until nothing can go on without a timer or a person. Take up reconciling first."""
    from onward.engine.assets.reconciler import Reconciler

    def syncs(*, undecided: bool) -> list[str]:
        """A workflow may have effects, so it goes on only for an asset that is to be synced."""
        waiting = services.ledger.executions.waiting_syncs(undecided=undecided)
        return [sync.id for sync in waiting if sync.is_command_sync or sync.asset in to_sync]

    source = WorkSource(lambda: syncs(undecided=True), lambda limit: syncs(undecided=False)[:limit])
    assets = Reconciler(services, owner, limits, graph)
    engine = Engine(services, owner, source, assets)
    _until_quiet(services, engine, source, signals, on_news, lambda: assets.is_quiet)


def _until_quiet(
    services: Services,
    engine: Engine,
    source: WorkSource,
    signals: Signals,
    on_news: Callable[[], None],
    is_quiet: Callable[[], bool] = lambda: True,
) -> None:
    while not engine.has_stopped:
        engine.wait()
        _heed(signals, engine, services)
        if engine.turn():
            with suppress(LedgerUnavailable):
                on_news()
                for id, state in engine.owned.states.items():
                    if state.record.status == Status.AWAITING_APPROVAL:
                        _leave(services, id, engine.name)
                if not (engine.owned or source.undecided() or source.queued(1)) and is_quiet():
                    return


def _heed(signals: Signals, engine: Engine, services: Services) -> None:
    """Ctrl-C drains too, and a second one cuts the grace short."""
    if signals.told_to_stop or signals.interrupts:
        grace_seconds = services.settings.termination_grace_period_seconds
        engine.drain(0 if signals.interrupts > 1 else grace_seconds)


def _leave(services: Services, id: str, owner: str) -> bool:
    """Returns whether it still waits; an answer may have come first."""
    with services.editing(id) as state:
        leave(state, owner)
    return state.record.status == Status.AWAITING_APPROVAL
