"""The part of an engine that reconciles assets, inside the engine's own transactions."""

import logging
import math
from collections.abc import Callable

from onward.core.attempts import Launch, Receipt
from onward.definitions.assets.graph import Check, Graph, Sync
from onward.definitions.settings.model import Settings
from onward.definitions.workflows.listing import Listing
from onward.engine.assets.checks import Checks
from onward.engine.assets.leader import Leader
from onward.engine.assets.syncs import Syncs, facts_of_sync, withdraw_halted
from onward.engine.reload.watcher import Watcher
from onward.engine.triggers.fire import Triggers
from onward.errors import Refused
from onward.ledger.ledger import Ledger
from onward.rules.assets.next_action import Start
from onward.rules.assets.reconcile import Limits, Reconciliation
from onward.rules.assets.records import AssetRecord
from onward.rules.executions.state import ExecutionState
from onward.runners.protocol import Runner

_log = logging.getLogger("onward")


def restore_reconciliation(
    ledger: Ledger, graph: Graph, settings: Settings, limits: Limits, now: float
) -> Reconciliation:
    """Returns the reconciliation as a restart finds it. Nothing is written."""
    stored, with_news = ledger.assets.all(), {record.name for record in ledger.assets.with_news()}
    restored = Reconciliation(graph, stored, settings, limits, now)
    for name, record in restored.state.records.items():
        if name in with_news or record.is_syncing or (record.sync and record.definition is None):
            restored.take_news(record, facts_of_sync(ledger, record), now)
    return restored


class Reconciler:
    """Starts the checks and syncs that the rules ask for, while its engine is the leader.

    It keeps the assets' state in memory. Whenever that may differ from the ledger, after a failed
    commit, an edit or a lost lead, it starts over as a restart would.
    """

    def __init__(
        self,
        source: Graph | Watcher[Graph],
        limits: Limits,
        *,
        ledger: Ledger,
        runner: Runner,
        leader: Leader,
        syncs: Syncs,
        triggers: Triggers,
        load_workflows: Callable[[], Listing],
        settings: Settings,
    ) -> None:
        self._limits = limits
        self._ledger = ledger
        self._runner = runner
        self._leader = leader
        self._syncs = syncs
        self._triggers = triggers
        self._load_workflows = load_workflows
        self._settings = settings
        self._watcher = source if isinstance(source, Watcher) else None
        self._graph = source if isinstance(source, Graph) else None
        self._rules: Reconciliation | None = None
        self._checks = Checks(runner)
        self._has_input = True
        self._is_uncommitted = False

    @property
    def is_leading(self) -> bool:
        return self._leader.is_leading

    @property
    def due_at(self) -> float:
        if not self._can_step():
            return math.inf
        if self._syncs.may_have_news or self._has_input or self._rules is None:
            return 0
        return self._rules.next_timer

    @property
    def is_quiet(self) -> bool:
        is_idle = self._rules is not None and self._rules.is_quiet and not self._has_input
        return is_idle and not self._ledger.assets.has_news()

    def take(self, receipt: Receipt) -> bool:
        """Takes in a receipt if it is a check's, and tells whether it was."""
        is_check = self._checks.take(receipt, self._rules)
        self._has_input |= is_check
        return is_check

    def holds(self, execution: str) -> bool:
        """Tells whether that is a queued sync which it will start itself."""
        return execution in self._syncs.held

    def look(self) -> None:
        for receipt in self._runner.observe(self._checks.attempts()):
            self.take(receipt)
        if self._watcher and (graph := self._watcher.poll(self._report_invalid)):
            if self._graph:
                _log.warning("The edited resources are in force.")
            for warning in graph.warnings:
                _log.warning("%s", warning)
            self._graph = graph
            self._start_over()
        if self._rules and not self._leader.still_leads():
            self._start_over()
        if self._graph and self._leader.take_lead():
            self._has_input |= self._ledger.assets.has_news()

    def step(self, now: float) -> tuple[list[ExecutionState], list[Launch]]:
        """Returns new syncs, for the engine to advance and save, and checks to launch."""
        if not self._can_step() or self._graph is None:
            return [], []
        if not self._leader.still_leads():
            self._start_over()
            return [], []
        news = self._ledger.assets.with_news()
        # A request is about the files as they are now.
        if self._watcher and any(r.request for r in news) and self._watcher.is_behind():
            return [], []
        self._is_uncommitted, self._has_input = True, False
        self._syncs.drop_unqueued()
        rules = self._take_news(self._graph, news, now)
        released = self._syncs.claim_released(now)
        begun, checks = list[ExecutionState](), list[Launch]()
        for start in rules.starts(now):
            if isinstance(start.work, Check):
                checks += self._checks.begin(start)
            elif sync := self._begin_sync(rules, start, start.work, now):
                begun.append(sync)
        self._ledger.save(*begun)  # before their assets, which refer to them
        syncs = [*released, *(sync for sync in begun if sync.record.owner)]
        checks += self._checks.launch_batches(syncs, self._syncs.held, rules, now)
        state = rules.state
        self._ledger.save_assets(state.changed.values(), state.events, is_news=False)
        if published := [event.asset for event in state.events if event.type == "asset.ready"]:
            versions = [(name, state.records[name].version) for name in published if name]
            self._triggers.fire_for_assets(self._load_workflows(), versions)
        state.changed.clear()
        state.events.clear()
        return syncs, checks

    def committed(self) -> None:
        if self._is_uncommitted:
            self._syncs.committed()
        self._is_uncommitted = False

    def rolled_back(self) -> None:
        if self._is_uncommitted:
            self._is_uncommitted = False
            self._start_over()

    def _report_invalid(self, problems: str) -> None:
        kept = "the last good ones stay in force" if self._graph else "no asset is reconciled"
        message = f"The resources are invalid, so {kept}.\n{problems}"
        with self._ledger.transaction():
            self._triggers.note("resources", "resources.invalid", "invalid", message)

    def _start_over(self) -> None:
        """Drops what is in memory. It is read anew once no check holds a database any more."""
        self._rules = None
        self._syncs.forget()
        self._checks.stop()

    def _can_step(self) -> bool:
        if self._graph is None or (self._watcher and self._watcher.is_loading):
            return False
        return self._rules is not None or (not self._checks and self._leader.is_leading)

    def _take_news(self, graph: Graph, news: list[AssetRecord], now: float) -> Reconciliation:
        ledger = self._ledger
        withdraw_halted(ledger, self._runner, news)
        if self._rules is None:
            self._rules = restore_reconciliation(ledger, graph, self._settings, self._limits, now)
            news = [record for record in news if record.name not in graph.assets]
        for record in news:
            if record.name in graph.assets:
                is_starting = record.sync in self._syncs.held  # so it keeps its slot
                sync = None if is_starting else facts_of_sync(ledger, record)
                self._rules.take_news(record, sync, now)
            else:
                self._rules.state.changed.setdefault(record.name, record).request = None
        return self._rules

    def _begin_sync(
        self, rules: Reconciliation, start: Start, sync: Sync, now: float
    ) -> ExecutionState | None:
        name = start.asset
        try:
            begun = self._syncs.begin(name, sync, start.batch, rules.state.records[name].sync, now)
        except Refused as error:
            rules.sync_refused(name, "; ".join(str(error).splitlines()), now)
            begun = None
        if start.batch is not None:
            self._checks.add_sync(start.batch, begun.record.id if begun else "")
        if begun:
            rules.sync_began(name, begun.record.id, begun.record.workflow, now)
        return begun
