"""The ways to keep an engine turning: for one execution, until all is quiet, or for ever."""

import logging
import math
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onward.engine.engine import Engine
from onward.engine.reload.sources import WorkflowSource
from onward.engine.reload.watcher import Watcher
from onward.engine.services import Services
from onward.engine.signals import Signals
from onward.engine.work_source import WorkSource
from onward.errors import LedgerUnavailable, Refused
from onward.ledger.ledger import Ledger
from onward.rules.executions.start import leave
from onward.rules.records import ExecutionRecord
from onward.rules.transitions import FINISHED, Status

if TYPE_CHECKING:  # to drive one execution takes no assets or schedules
    from onward.definitions.assets.graph import Graph
    from onward.rules.assets.reconcile import Limits

_SHARE_FOR_NEWS = 0.03  # of the time, since telling of a long loop costs more the longer it is
_MAX_SILENCE_SECONDS = 5
_CLOCK_LOOK_SECONDS = 2
_NO_VALID_RESOURCES = "No asset is reconciled, since the resources are invalid."

_log = logging.getLogger("onward")


@dataclass
class ForegroundRun:
    """Drives one execution if nobody else does, and follows it if somebody does."""

    services: Services
    owner: str
    id: str
    actor: str
    defers_to_server: bool
    waits_for_approval: Callable[[], bool]
    _has_told_of_limit: bool = False

    def run(self, signals: Signals, on_news: Callable[[], None]) -> None:
        """Raises KeyboardInterrupt if Ctrl-C only stopped the following."""
        source = WorkSource(
            lambda: self._ours(undecided=True), lambda _: self._ours(undecided=False)
        )
        engine = self.services.engine(self.owner, source)
        interrupts_heard, next_news = 0, 0.0
        grace_seconds = self.services.settings.termination_grace_period_seconds
        while not engine.has_stopped:
            engine.wait()
            if signals.told_to_stop:
                engine.drain(grace_seconds)
            if signals.interrupts > interrupts_heard:
                try:
                    self._interrupt(is_repeat=interrupts_heard > 0)
                except LedgerUnavailable:
                    continue  # nothing may start before the cancel is committed
                interrupts_heard += 1
            if engine.turn():
                with suppress(LedgerUnavailable):
                    if (began := self.services.clock.monotonic()) >= next_news:
                        on_news()
                        pause = (self.services.clock.monotonic() - began) / _SHARE_FOR_NEWS
                        next_news = self.services.clock.monotonic() + min(
                            pause, _MAX_SILENCE_SECONDS
                        )
                    others = engine.owned.states.keys() - {self.id}
                    _leave_approvals(self.services.ledger, engine, others)
                    if self._is_at_rest():
                        if not others:
                            return
                        _heed(signals, engine, grace_seconds)

    def _record(self) -> ExecutionRecord:
        record = self.services.ledger.executions.get(self.id)
        assert record
        return record

    def _is_left_to_server(self) -> bool:
        return self.defers_to_server and bool(self.services.engines.servers())

    def _ours(self, *, undecided: bool) -> list[str]:
        record = self._record()
        is_queued = record.status == Status.QUEUED and self.services.may_start(self.id)
        if record.status == Status.QUEUED and record.is_limited and not is_queued:
            self._tell_of_limit(record)
            return _in_the_way(self.services, record, undecided=undecided)
        is_waiting = record.is_undecided if undecided else is_queued
        if record.is_cancelled and self.services.ledger.executions.open_attempts(self.id):
            return []  # its `finally` steps wait until those are gone
        return [self.id] if is_waiting and not self._is_left_to_server() else []

    def _tell_of_limit(self, record: ExecutionRecord) -> None:
        if record.concurrency and not (self._has_told_of_limit or record.is_cancelled):
            self._has_told_of_limit = True
            why = f"'{record.workflow}' has a concurrency of {record.concurrency}"
            _log.warning("Execution %s is queued until there is room: %s.", record.id, why)

    def _interrupt(self, *, is_repeat: bool) -> None:
        owner = self._record().owner
        if is_repeat or (owner != self.owner and (owner or self._is_left_to_server())):
            raise KeyboardInterrupt
        with suppress(Refused):  # it may have just ended
            self.services.interventions.commit_cancel(self.id, self.actor)

    def _is_at_rest(self) -> bool:
        record = self._record()
        if record.status == Status.AWAITING_APPROVAL:
            return not self.waits_for_approval() and _leave(
                self.services.ledger, self.id, self.owner
            )
        if record.status in FINISHED:
            return not self.services.ledger.executions.open_attempts(self.id)
        return record.status == Status.INTERRUPTED and not record.is_undecided


def recover(
    services: Services,
    owner: str,
    signals: Signals,
    on_news: Callable[[], None],
    left_out: set[str],
) -> list[str]:
    """Decides on what is interrupted and drives what resumes. Returns those executions."""
    executions = services.ledger.executions
    meant = {*services.orphans.find(), *executions.undecided()} - left_out
    taken: dict[str, None] = {}

    def taking(ids: list[str]) -> list[str]:
        taken.update(dict.fromkeys(ids))
        return ids

    def queued(limit: int) -> list[str]:
        # One that was answered or retried and then lost its driver is in the queue, but has begun.
        begun = services.queued(limit + len(left_out), only_begun=True)
        return taking([id for id in begun if id not in left_out][:limit])

    source = WorkSource(
        lambda: taking([id for id in executions.undecided() if id in meant]), queued
    )
    engine = services.engine(owner, source)
    _until_quiet(services, engine, source, signals, on_news, lambda: not services.orphans.find())
    return list(taken)


def go_on_with(services: Services, owner: str, ids: Collection[str], signals: Signals) -> None:
    """Drives those of these executions that are queued, as far as limits let them start."""

    def queued(limit: int) -> list[str]:
        found = services.queued(limit)
        if any(id not in ids for id in found):  # only then is the whole queue read
            found = services.queued(2**31)
        return [id for id in found if id in ids][:limit]

    source = WorkSource(list, queued)
    _until_quiet(services, services.engine(owner, source), source, signals, lambda: None)


def serve(
    services: Services,
    owner: str,
    resources: "Watcher[Graph]",
    up_since: float,
    signals: Signals,
    on_news: Callable[[Engine], None],
) -> None:
    """Runs the queue, the schedules and the assets, until a signal."""
    from onward.engine.time_repairs import clock_trouble
    from onward.engine.triggers.scheduler import Scheduler
    from onward.rules.assets.reconcile import Limits

    ledger, project = services.ledger, services.project
    isolate = services.runner.isolate if services.settings.isolate_secrets else None
    workflows, withhold = Watcher(WorkflowSource(project, isolate)), services.runner.withhold
    scheduler = Scheduler(ledger, services.triggers, workflows, withhold, services.clock, up_since)
    assets = services.reconciler(owner, resources, Limits())
    outliner = services.outliner(owner)
    source = WorkSource(ledger.executions.undecided, services.queued)
    engine = services.engine(owner, source, assets, is_server=True)
    clock, clock_seen_at = services.clock, -math.inf
    while not engine.has_stopped:
        engine.wait(math.inf if engine.is_draining or engine.is_held else scheduler.patience)
        _heed(signals, engine, services.settings.termination_grace_period_seconds)
        if engine.is_held or engine.is_draining:
            resources.look_ahead()
        if engine.turn():
            with suppress(LedgerUnavailable):
                if clock.monotonic() >= clock_seen_at + _CLOCK_LOOK_SECONDS:
                    clock_seen_at = clock.monotonic()
                    engine.troubles.note("clock_set_back", clock_trouble(ledger, clock.now()))
                outliner.note(resources.in_force, resources.problems)
                problems = None if resources.in_force else resources.problems
                engine.troubles.note("no_valid_resources", problems and _NO_VALID_RESOURCES)
                on_news(engine)
        with suppress(LedgerUnavailable):
            if not (engine.is_draining or engine.is_held) and scheduler.look():
                services.tell_of_queue()


def reconcile(
    services: Services,
    owner: str,
    graph: "Graph",
    limits: "Limits",
    to_sync: Collection[str],
    signals: Signals,
    on_news: Callable[[], None],
) -> None:
    """Reconciles until nothing can go on without a timer or a person. Take the lead first."""

    def waiting(*, undecided: bool) -> list[ExecutionRecord]:
        """A workflow may have effects, so it goes on only for an asset that is to be synced."""
        found = services.ledger.executions.waiting_syncs(undecided=undecided)
        return [sync for sync in found if sync.is_command_sync or sync.asset in to_sync]

    def syncs(*, undecided: bool) -> list[str]:
        queued = waiting(undecided=False)
        if undecided:
            ids = [sync.id for sync in waiting(undecided=True)]
        else:
            ids = [sync.id for sync in queued if services.may_start(sync.id)]
        for sync in {sync.workflow: sync for sync in queued if sync.is_limited}.values():
            ids += _in_the_way(services, sync, undecided=undecided)
        return [*dict.fromkeys(ids)]

    source = WorkSource(lambda: syncs(undecided=True), lambda limit: syncs(undecided=False)[:limit])
    services.outliner(owner).note(graph, None)
    assets = services.reconciler(owner, graph, limits)
    engine = services.engine(owner, source, assets)
    _until_quiet(services, engine, source, signals, on_news, lambda: assets.is_quiet)


def backfill(
    services: Services, owner: str, ids: list[str], signals: Signals, on_news: Callable[[], None]
) -> None:
    """Drives those executions in order, until none can go on without a person."""
    executions, meant, left = services.ledger.executions, set(ids), deque(ids)
    workflow = services.ledger.record_of(ids[-1]).workflow

    def first() -> ExecutionRecord | None:
        while left:
            if (record := executions.get(left[0])) and record.status == Status.QUEUED:
                return record
            left.popleft()
        return None

    def undecided() -> list[str]:
        ours = [id for id in executions.undecided() if id in meant]
        return ours or _in_the_way(services, first(), undecided=True)

    def queued(_: int) -> list[str]:
        if begun := [id for id in services.queued(len(ids), only_begun=True) if id in meant]:
            return begun[:1]
        if (record := first()) and services.may_start(record.id):
            return [record.id]
        return _in_the_way(services, record, undecided=False)[:1]

    def is_quiet() -> bool:
        running, asking = (
            executions.newest(None, status=status, workflow=workflow).items
            for status in (Status.RUNNING, Status.AWAITING_APPROVAL)
        )
        is_left = bool(left) and (bool(running) or not asking)
        return not (is_left or any(record.id in meant for record in running) or queued(1))

    source = WorkSource(undecided, queued)
    _until_quiet(services, services.engine(owner, source), source, signals, on_news, is_quiet)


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
        _heed(signals, engine, services.settings.termination_grace_period_seconds)
        if engine.turn():
            with suppress(LedgerUnavailable):
                on_news()
                _leave_approvals(services.ledger, engine, engine.owned.states)
                if not (engine.owned or source.undecided() or source.queued(1)) and is_quiet():
                    return


def _in_the_way(
    services: Services, waiting: ExecutionRecord | None, *, undecided: bool
) -> list[str]:
    """Returns what has to be recovered before it can start, unless a server sees to that."""
    ids = services.ledger.queue.in_the_way(waiting, undecided=undecided) if waiting else []
    if not (waiting and ids) or services.may_start(waiting.id) or services.engines.servers():
        return []
    return ids if undecided else list(filter(services.may_start, ids))


def _leave_approvals(ledger: Ledger, engine: Engine, ids: Collection[str]) -> None:
    for id in ids:
        if engine.owned.states[id].record.status == Status.AWAITING_APPROVAL:
            _leave(ledger, id, engine.name)


def _heed(signals: Signals, engine: Engine, grace_seconds: float) -> None:
    """Drains the engine on a signal. A second Ctrl-C cuts the grace short."""
    if signals.told_to_stop or signals.interrupts:
        engine.drain(0 if signals.interrupts > 1 else grace_seconds)


def _leave(ledger: Ledger, id: str, owner: str) -> bool:
    """Lets go of an execution that awaits approval. Returns False if an answer came first."""
    with ledger.editing(id) as state:
        leave(state, owner)
    return state.record.status == Status.AWAITING_APPROVAL
