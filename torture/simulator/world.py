"""All that one history runs on: its hosts, its ledger, its engines, and the witnesses of them."""

import logging
import random
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

from onward.core.clock import Clock
from onward.engine.call_plans import plan_of_call
from onward.engine.hosts.leader import RoleLeader
from onward.engine.hosts.remote_attempts import OtherHosts
from onward.engine.pools import Pools
from onward.engine.preparer import Preparer
from onward.engine.services import Services
from onward.engine.triggers.after import start_followers
from onward.engine.work_source import WorkSource
from onward.errors import LedgerGone, LedgerUnavailable, Refused
from onward.ledger.hold import Count
from onward.ledger.ledger import Ledger
from onward.ledger.notifications import Routing
from onward.rules.assets.reconcile import Limits
from onward.runners.router import Router
from torture.simulator.consent import Consent
from torture.simulator.controls import Controls
from torture.simulator.database import WatchedDatabase
from torture.simulator.fleet import Fleet
from torture.simulator.lost_attempts import LostAttempts
from torture.simulator.outcomes import Outcomes
from torture.simulator.projects import Files, project_of
from torture.simulator.runner import Leader, LiveEngines, Runner
from torture.simulator.storage import Storage
from torture.simulator.warehouse import Warehouse
from torture.simulator.witness import Witness
from torture.simulator.work import Work
from torture.simulator.workers import Queues, Workers

HISTORIES_PER_PROJECT = 20


class Death(BaseException):
    """Unwinds a process that has been killed."""


class _CountInMemory:
    def __init__(self, _id):
        self._count = Count("host", 0)

    def read(self):
        return self._count

    def write(self, count):
        self._count = count


class World:
    def __init__(self, seed, move):
        """`move` gives somebody else a turn, in the middle of what an engine or a command does."""
        self.dice = dice = random.Random(seed)
        self.project = project = project_of(seed // HISTORIES_PER_PROJECT)
        self.risk, self.trace, self.tally = 0, [], Counter()
        self.engines, self.acting, self.ids = {}, [], []
        self._move, self._names = move, 0
        self.files, self.warehouse = Files(project), Warehouse(project.graph)
        self.witness = Witness(project.plan, project.modules)
        self.fleet = fleet = Fleet(
            dice.choice([2, 3]) if seed % 3 == 2 or project.has_outages else 1,
            self._gap,
            self._on_start,
            lambda process: self.work.on_kill(process),
            lambda: dice.random() < self.risk / 2,
        )
        self.clock = Clock(lambda: fleet.time, lambda: fleet.time, self._pause)
        self.database = WatchedDatabase(self._gap, self._mishap, self._on_commit)
        routing = Routing(has_quiet_restarts=dice.random() < 0.5)
        self.ledger = ledger = Ledger(
            self.database,
            "/{}".format,
            routing,
            _CountInMemory,
            keeps_folders=project.settings.has_bucket,
        )
        ledger.definitions._plans = project.plans
        ledger.on_finish = partial(start_followers, Path(), project.settings, ledger, self.clock)
        self.controls = Controls(project, self.witness, ledger)
        self.consent = Consent(self.files, fleet, ledger)
        self.outcomes = Outcomes(fleet, self.witness, ledger)
        self.storage, self.workers = Storage(self), Workers(fleet)
        self.work = Work(dice, fleet, self.witness, self.outcomes, self.warehouse, self.storage)
        self.lost = LostAttempts(fleet, self.witness, ledger)

    @contextmanager
    def surroundings(self):
        with (
            # So small that loops of two or three items move their window, and pause their list.
            patch("onward.rules.executions.window.SIZE", self.dice.choice([1, 1, 2, 250])),
            patch("onward.rules.executions.loop_items.SLICE", self.dice.choice([1, 2, 1000])),
            patch("onward.ledger.ledger.SHORT_OUTPUT", 0),
            patch("onward.ledger.hosts.Leases.live_hosts", self.fleet.live_hosts),
            patch("os.urandom", self.dice.randbytes),
            patch("onward.definitions.workflows.live_catalog._kept_for", lambda _: self.files),
            patch("onward.runners.router.has_lapsed", lambda _: False),  # `fence_for` has said
            patch("onward.engine.recovery.facts.ExecutionObjects", lambda *_: self.storage),
            patch.multiple(
                "onward.engine.pruner",
                ExecutionObjects=lambda *_: self.storage,
                remove_tree=self.storage.remove_folder,
                keep_reserve=str,
            ),
            patch.object(logging.getLogger("onward"), "disabled", True),
        ):
            yield

    def new_number(self):
        self._names += 1
        return self._names

    def any_host(self):
        hosts = self.fleet.hosts_left()
        return self.dice.choices(hosts, [1 if host.is_cut_off else 9 for host in hosts])[0]

    def start_engine(self):
        name, services = self._services("engine", self.any_host())
        graph = self.warehouse.graph
        reconciler = graph and services.reconciler(name, graph, Limits())
        source = WorkSource(self.ledger.executions.undecided, services.queued)
        engine = services.engine(name, source, reconciler, is_server=self._names % 2 == 0)
        self.engines[name] = engine, services
        return name

    def turn(self, name):
        engine, _ = self.engines[name]
        with self._as(name):
            engine.wait()
            engine.turn()
        if engine.has_stopped:
            self.kill(name)

    @contextmanager
    def command(self, host=None):
        name, services = self._services("command", host or self.any_host())
        with self._as(name), suppress(Refused, LedgerUnavailable):
            yield services
        self.fleet.engines.pop(name, None)

    def run_a_process(self):
        """Those on a host that is cut off are slow, so that others have time to give them up."""
        if self.fleet.processes:
            process = self.dice.choice(list(self.fleet.processes.values()))
            if not process.keeper.host.is_cut_off or self.dice.random() < 0.1:
                self.work.advance(process)

    def kill(self, name):
        self.trace.append(f"{name} dies")
        self.fleet.engines.pop(name, None)
        if name in self.engines:
            self.tally["engines killed"] += 1
            self.engines.pop(name)[1].runner.close()

    def lose_power(self, hosts):
        for host in hosts:
            self.fleet.lose_power(host)
        for name in sorted(name for name, host in self.fleet.engines.items() if host in hosts):
            self.kill(name)

    def _services(self, kind, host):
        fleet, ledger, settings = self.fleet, self.ledger, self.project.settings
        fleet.engines[name := f"{kind}-{self.new_number()}{host.name}"] = host
        fleet.renew_leases()
        local, engines = Runner(fleet, host), LiveEngines(fleet, host, name)
        leader, elsewhere = Leader(fleet, host, name), []
        if fleet.is_shared:
            leader = RoleLeader(self.database, engines)
            elsewhere = [OtherHosts(ledger, local, engines, host.name)]
        queues = Queues(fleet, self.workers)
        return name, Services(
            project=Path(),
            state_dir="",
            settings=settings,
            ledger=ledger,
            runner=Router(local, queues, elsewhere, local.fence_for, settings.bucket_values),
            pools=(pools := Pools(ledger, settings.pools, self.clock)),
            preparer=Preparer(self._rows, pools.take, partial(plan_of_call, Path(), settings)),
            courier=None,
            engines=engines,
            leader=leader,
            other_hosts=next(iter(elsewhere), None),
            clock=self.clock,
        )

    def _rows(self, _file):
        return self.dice.sample(range(3), self.dice.randint(0, 3))

    @contextmanager
    def _as(self, name):
        self.acting.append(name)
        try:
            yield
        except (Death, LedgerGone):
            self.kill(name)
        finally:
            self.acting.pop()

    def _on_start(self, launch):
        if launch.is_recorded:
            self.trace.append(f"start {launch.execution} {launch.step} {launch.number.stored}")
            running = [process.launch for process in self.fleet.processes.values()]
            running = [other for other in running if other.is_recorded]
            self.witness.on_start(launch, running, self.fleet.time)
            self.controls.on_start(launch, running)
            self.consent.on_start(launch)
            self.outcomes.on_start(launch)
            self.storage.on_start(launch)

    def _on_commit(self, rows):
        self.trace += rows
        self.tally.update(row[3] for row in rows if row[0] == "event")
        checkers = self.witness, self.controls, self.consent, self.outcomes, self.lost, self.storage
        for checker in checkers:
            checker.on_commit(rows)

    def _gap(self):
        if self.database.is_in_transaction:
            self._mishap()
            return
        if len(self.acting) == 1 and self.dice.random() < 4 * self.risk:
            self._move()
        if self.acting and self.dice.random() < self.risk:
            self.kill(self.acting[-1])
        if self.acting and self.acting[-1] not in self.fleet.engines:
            raise Death

    def _mishap(self):
        if self.acting and self.dice.random() < self.risk:
            raise self.dice.choice([Death(), LedgerUnavailable("the disk is full")])

    def _pause(self, seconds):
        self.fleet.let_pass(seconds)
        self.run_a_process()
        self._gap()
        if self.dice.random() < 0.05:
            raise Death  # the person gives up; whoever could help may be the one paused above
