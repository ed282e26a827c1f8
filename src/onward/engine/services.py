"""The parts of an open project, and how each is put together from the others.

This is the only place that knows them all. Each part is handed just those that it uses.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from onward.core.clock import Clock
from onward.definitions.settings.model import Settings
from onward.engine.assets.gate import SyncGate
from onward.engine.assets.leader import Leader
from onward.engine.console_address import ConsoleAddress
from onward.engine.engine import Engine
from onward.engine.interventions import Interventions
from onward.engine.notifications.outbox import Outbox
from onward.engine.pools import Pools
from onward.engine.preparer import Preparer
from onward.engine.recovery.facts import FactFinder
from onward.engine.recovery.orphans import Orphans
from onward.engine.recovery.undecided import Decisions
from onward.engine.reload.sources import WorkflowSource, listed_secrets, webhook_credentials
from onward.engine.reserve import keep_reserve
from onward.engine.submission import Submitter
from onward.engine.work_source import WorkSource
from onward.engine.worker_queues import tell_of_wait
from onward.ledger.ledger import Ledger
from onward.runners.courier_process import Courier
from onward.runners.liveness.engines import LiveEngines
from onward.runners.protocol import Runner

if TYPE_CHECKING:  # to drive one execution on one host takes none of these
    from onward.definitions.assets.graph import Graph
    from onward.engine.assets.mirror.client import MirrorClient
    from onward.engine.assets.outliner import Outliner
    from onward.engine.assets.reconciler import Reconciler
    from onward.engine.hosts.remote_attempts import OtherHosts
    from onward.engine.pruner import Pruner
    from onward.engine.reload.watcher import Watcher
    from onward.engine.triggers.fire import Triggers
    from onward.rules.assets.reconcile import Limits
    from onward.runners.temporal.runner import QueueRunner


@dataclass(frozen=True, kw_only=True)
class Services:
    """Holds what `wiring.py` built from the settings, for one connection and so for one thread."""

    project: Path
    state_dir: str
    settings: Settings
    ledger: Ledger
    runner: Runner
    pools: Pools
    preparer: Preparer
    courier: Courier
    engines: LiveEngines
    leader: Leader
    gate: SyncGate = field(default_factory=SyncGate)
    queue_news: threading.Event = field(default_factory=threading.Event)
    end_wait: Callable[[], None] = lambda: None
    clock: Clock = field(default_factory=Clock)
    other_hosts: "OtherHosts | None" = None
    mirror: "MirrorClient | None" = None
    worker_queues: "QueueRunner | None" = None

    @cached_property
    def address(self) -> ConsoleAddress:
        return ConsoleAddress(self.state_dir, self.settings.public_url)

    @cached_property
    def orphans(self) -> Orphans:
        relay = self.other_hosts.relay if self.other_hosts else lambda now: None
        return Orphans(self.ledger, self.engines, self.runner, self.clock, relay)

    @cached_property
    def outbox(self) -> Outbox:
        notify = self.settings.notify
        return Outbox(self.ledger, notify, self.courier, self.engines, self.address, self.clock)

    @cached_property
    def interventions(self) -> Interventions:
        return Interventions(self.ledger, self.runner, self.orphans, self.settings, self.clock)

    @cached_property
    def submitter(self) -> Submitter:
        return Submitter(self.ledger, self.settings, self.clock)

    @cached_property
    def triggers(self) -> "Triggers":
        from onward.engine.triggers.fire import Triggers

        return Triggers(self.ledger, self.submitter, self.clock)

    @cached_property
    def pruner(self) -> "Pruner":
        from onward.engine.pruner import Pruner

        return Pruner(self.ledger, self.settings, self.state_dir, self.clock)

    def tell_of_queue(self) -> None:
        """Makes the engine look at the queue now. Any thread may call it."""
        self.queue_news.set()
        self.end_wait()

    def queued(self, limit: int, *, only_begun: bool = False) -> list[str]:
        return self.ledger.queue.next(limit, self.clock.now(), only_begun=only_begun)

    def may_start(self, id: str) -> bool:
        return self.ledger.queue.may_start(id, self.clock.now())

    def verify_workers(self, *, are_needed: bool) -> None:
        """Raises Refused if workers are needed, and none could ever get a step."""
        if are_needed and self.worker_queues:
            self.worker_queues.verify_access()

    def fact_finder(self) -> FactFinder:
        return FactFinder(self.project, self.state_dir, self.settings, self.runner)

    @contextmanager
    def as_engine(self, *, is_server: bool) -> Iterator[str]:
        """Yields the name of a new engine, which is alive and may lead until the block ends."""
        self.runner.withhold(webhook_credentials(self.project))
        if self.settings.isolate_secrets:
            self.runner.isolate(listed_secrets(self.project))
        keep_reserve(self.state_dir)
        with (
            self.engines.enter(is_server=is_server) as name,
            self.leader.candidacy(name, is_server=is_server),
        ):
            yield name

    def engine(
        self,
        name: str,
        source: WorkSource,
        assets: "Reconciler | None" = None,
        *,
        is_server: bool = False,
    ) -> Engine:
        ledger, runner, preparer, clock = self.ledger, self.runner, self.preparer, self.clock
        return Engine(
            name,
            self.gate.admitted(source, name),
            assets,
            ledger=ledger,
            runner=runner,
            preparer=preparer,
            pools=self.pools,
            orphans=self.orphans,
            decisions=Decisions(ledger, runner, preparer, self.fact_finder, clock),
            outbox=self.outbox,
            tell_of_wait=partial(tell_of_wait, ledger, clock),
            queue_news=self.queue_news,
            clock=clock,
            slots=self.settings.max_concurrent_steps,
            is_server=is_server,
        )

    def outliner(self, owner: str) -> "Outliner":
        from onward.engine.assets.outliner import Outliner

        return Outliner(owner, self.ledger, self.leader, self.engines)

    def reconciler(
        self, owner: str, source: "Graph | Watcher[Graph]", limits: "Limits"
    ) -> "Reconciler":
        from onward.engine.assets.reconciler import Reconciler
        from onward.engine.assets.syncs import Syncs

        return Reconciler(
            source,
            limits,
            ledger=self.ledger,
            runner=self.runner,
            leader=self.leader,
            syncs=Syncs(self.project, self.ledger, self.submitter, self.gate, owner),
            triggers=self.triggers,
            load_workflows=WorkflowSource(self.project).load,
            settings=self.settings,
        )
