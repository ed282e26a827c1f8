"""The part of an engine that runs the asset loop, inside the engine's own transactions."""

import logging
import math
import os

from onward.core.attempts import Attempt, Launch, Outcome, Receipt
from onward.definitions.assets.graph import Check, Graph, Sync
from onward.definitions.workflows.listing import Listing
from onward.engine.assets.mirror.gate import may_start
from onward.engine.assets.syncs import begin_sync
from onward.engine.reload.sources import WorkflowSource
from onward.engine.reload.watcher import Watcher
from onward.engine.services import Services
from onward.engine.triggers.fire import fire_for_assets
from onward.errors import Refused
from onward.rules.assets.guardrails import sync_facts
from onward.rules.assets.reconcile import Limits, Reconciliation
from onward.rules.assets.records import AssetRecord, SyncEnd, SyncFacts
from onward.rules.executions.start import claim
from onward.rules.executions.state import ExecutionState
from onward.rules.records import ONWARD, Event
from onward.rules.transitions import Status

_log = logging.getLogger("onward")


def facts_of_sync(services: Services, record: AssetRecord) -> SyncFacts | None:
    execution = services.ledger.executions.get(record.sync) if record.sync else None
    if execution is None or execution.claim == record.settled_claim:
        return None
    if execution.is_command_sync and execution.status == Status.COMPLETED:
        return SyncFacts(execution.claim, SyncEnd.COMPLETED)  # the common case needs no steps
    return sync_facts(services.ledger.load(execution.id))


def restore_loop(services: Services, graph: Graph, limits: Limits) -> Reconciliation:
    """The loop as a restart finds it. Nothing is written."""
    assets, now = services.ledger.assets, services.now()
    stored, with_news = assets.all(), {record.name for record in assets.with_news()}
    loop = Reconciliation(graph, stored, services.settings, limits)
    for name, record in loop.board.records.items():
        if name in with_news or record.is_syncing or (record.sync and record.definition is None):
            loop.take_news(record, facts_of_sync(services, record), now)
    return loop


class Reconciler:
    def __init__(
        self, services: Services, owner: str, limits: Limits, source: Graph | Watcher[Graph]
    ) -> None:
        self._services = services
        self._owner = owner
        self._limits = limits
        self._watcher = source if isinstance(source, Watcher) else None
        self._graph = source if isinstance(source, Graph) else None
        self._loop: Reconciliation | None = None
        self._workflows: Listing | None = None  # an edit to one of them brings a new graph too
        self._checks: dict[str, tuple[str, Attempt]] = {}  # by attempt: its asset, and itself
        self._latest_check: dict[str, str] = {}  # by asset
        self._queued: list[str] = []  # its own new syncs, until the mirror knows of them
        self._mirror_writes = 0
        self._has_input = True
        self._is_uncommitted = False

    @property
    def due_at(self) -> float:
        if not self._can_step():
            return math.inf
        if (
            self._queued
            and (mirror := self._services.mirror)
            and mirror.writes != self._mirror_writes
        ):
            return 0
        return 0 if self._has_input or self._loop is None else self._loop.next_timer

    @property
    def is_quiet(self) -> bool:
        is_idle = self._loop is not None and self._loop.is_quiet and not self._has_input
        return is_idle and not self._services.ledger.assets.has_news()

    def take(self, receipt: Receipt) -> bool:
        """Returns whether it is a check's."""
        if receipt.attempt not in self._checks:
            return False
        name, _ = self._checks.pop(receipt.attempt)
        if self._loop and self._latest_check.get(name) == receipt.attempt:
            is_lost = receipt.at is None or receipt.outcome == Outcome.STOPPED
            self._loop.take_receipt(name, None if is_lost else receipt)
        self._has_input = True
        return True

    def look(self) -> None:
        services = self._services
        for receipt in services.runner.observe(attempt for _, attempt in self._checks.values()):
            self.take(receipt)
        if self._watcher and (graph := self._watcher.poll(self._report_invalid)):
            if self._graph:
                _log.warning("The edited resources are in force.")
            for warning in graph.warnings:
                _log.warning("%s", warning)
            self._graph, self._workflows = graph, None
            self._start_over()
        if self._loop and not services.presence.still_reconciles():
            self._start_over()
        if self._graph and services.presence.take_up_reconciling():
            self._has_input |= services.ledger.assets.has_news()

    def step(self, now: float) -> tuple[list[ExecutionState], list[Launch]]:
        """Returns new syncs, for the engine to advance and save, and checks to launch."""
        if not self._can_step() or self._graph is None:
            return [], []
        if not self._services.presence.still_reconciles():
            self._start_over()
            return [], []
        ledger = self._services.ledger
        news = ledger.assets.with_news()
        # A request is about the files as they are now.
        if self._watcher and any(r.request for r in news) and self._watcher.is_behind():
            return [], []
        self._is_uncommitted, self._has_input = True, False
        self._queued = list(filter(self._is_queued, self._queued))
        loop = self._take_news(self._graph, news, now)
        syncs = self._claim_mirrored(now)
        checks: list[Launch] = []
        for name, work in loop.starts(now):
            if isinstance(work, Check):
                checks.append(self._begin_check(name, work))
            elif state := self._begin_sync(loop, name, work, now):
                syncs.append(state)
        board = loop.board
        ledger.save_assets(board.changed.values(), board.events, is_news=False)
        if published := [event.asset for event in board.events if event.type == "asset.ready"]:
            self._workflows = self._workflows or WorkflowSource(self._services.project).load()
            versions = [(name, board.records[name].version) for name in published if name]
            fire_for_assets(self._services, self._workflows, versions)
        board.changed.clear()
        board.events.clear()
        return syncs, checks

    def committed(self) -> None:
        if self._is_uncommitted and self._services.mirror:
            self._services.mirror.wake()
        self._is_uncommitted = False

    def rolled_back(self) -> None:
        if self._is_uncommitted:
            self._is_uncommitted = False
            self._start_over()

    def _report_invalid(self, problems: str) -> None:
        kept = "the last good ones stay in force" if self._graph else "no asset is reconciled"
        message = f"The resources are invalid, so {kept}.\n{problems}"
        event = Event(
            self._services.now(), "resources.invalid", None, None, ONWARD, "invalid", message
        )
        with self._services.ledger.transaction():
            self._services.ledger.audit.add(event, "resources")

    def _start_over(self) -> None:
        """As at a restart, once the checks that still run have let go of their databases."""
        self._loop, self._queued = None, []
        self._services.runner.stop(attempt for _, attempt in self._checks.values())

    def _can_step(self) -> bool:
        if self._graph is None or (self._watcher and self._watcher.is_loading):
            return False
        if self._loop is None:
            return not self._checks and self._services.presence.is_reconciling
        return True

    def _take_news(self, graph: Graph, news: list[AssetRecord], now: float) -> Reconciliation:
        if self._loop is None:
            self._loop = restore_loop(self._services, graph, self._limits)
            news = [record for record in news if record.name not in graph.assets]
        for record in news:
            if record.name in graph.assets:
                is_starting = record.sync in self._queued  # so it keeps its slot
                sync = None if is_starting else facts_of_sync(self._services, record)
                self._loop.take_news(record, sync, now)
            else:
                self._loop.board.changed.setdefault(record.name, record).request = None
        return self._loop

    def _is_queued(self, id: str) -> bool:
        record = self._services.ledger.executions.get(id)
        return record is not None and record.status == Status.QUEUED

    def _claim_mirrored(self, now: float) -> list[ExecutionState]:
        services = self._services
        self._mirror_writes = services.mirror.writes if services.mirror else 0
        syncs = [services.ledger.load(id) for id in self._queued if may_start(services, id)]
        for state in syncs:
            claim(state, self._owner, now)
            self._queued.remove(state.record.id)
        return syncs

    def _begin_check(self, name: str, check: Check) -> Launch:
        launch = Launch.of_check(os.urandom(12).hex(), check.job, check.timeout_seconds, name)
        launch = self._services.runner.assign(launch)
        self._checks[launch.attempt] = (name, launch.record)
        self._latest_check[name] = launch.attempt
        return launch

    def _begin_sync(
        self, loop: Reconciliation, name: str, sync: Sync, now: float
    ) -> ExecutionState | None:
        record, owner = loop.board.records[name], None if self._services.mirror else self._owner
        try:
            begun = begin_sync(self._services, owner, name, sync, record.sync)
        except Refused as error:
            loop.sync_refused(name, "; ".join(str(error).splitlines()), now)
            return None
        loop.sync_began(name, begun.record.id, now)
        if owner:
            return begun
        self._services.ledger.save(begun)
        self._queued.append(begun.record.id)
        return None
