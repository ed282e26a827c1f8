"""One history: a storm of crashes and requests, then a calm in which everything must finish."""

import logging
import random
import re
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

from onward.core.clock import Clock
from onward.definitions.workflows.paths import items_in
from onward.engine import submission, time_repairs
from onward.engine.call_plans import plan_of_call
from onward.engine.pools import Pools
from onward.engine.preparer import Preparer
from onward.engine.services import Services
from onward.engine.triggers.after import start_followers
from onward.engine.triggers.ticks import serve_ticks
from onward.engine.work_source import WorkSource
from onward.errors import LedgerGone, LedgerUnavailable, Refused
from onward.ledger.hold import Count
from onward.ledger.ledger import Ledger
from onward.ledger.notifications import Routing
from onward.project import assets, backfill, pausing
from onward.rules.assets import guardrails
from onward.rules.assets.reconcile import Limits
from onward.rules.executions import answers, resolution
from onward.rules.records import TriggerInfo
from onward.rules.transitions import DONE
from torture.simulator.controls import Controls
from torture.simulator.database import WatchedDatabase
from torture.simulator.host import Host, Leader, LiveEngines, Runner
from torture.simulator.projects import project_of
from torture.simulator.witness import Witness
from torture.simulator.work import Warehouse, Work
from torture.verdict import hold

HISTORIES_PER_PROJECT = 20
_MOVES, _DRIZZLE_ROUNDS, _CALM_ROUNDS, _PATIENCE_ROUNDS = 60, 40, 400, 20
_STOPPED = ("INTERRUPTED", "FAILED", "CANCELLED")


class Death(BaseException):
    """Unwinds a process that has been killed."""


class _CountInMemory:
    def __init__(self, _id):
        self._count = Count("host", 0)

    def read(self):
        return self._count

    def write(self, count):
        self._count = count


class History:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.project = project_of(seed // HISTORIES_PER_PROJECT)
        self.witness, self.warehouse = (
            Witness(self.project.plan, self.project.modules),
            Warehouse(self.project.graph),
        )
        self.host = Host(self._gap, self._on_start, lambda: dice.random() < self.risk / 2)
        self.work = Work(dice, self.host, self.witness, self.warehouse)
        self.risk, self.trace, self.tally = 0, [], Counter()
        self.engines, self.ids, self._acting, self._names = {}, [], [], 0
        self.database = WatchedDatabase(self._gap, self._mishap, self._on_commit)
        self.ledger = Ledger(
            self.database, str, Routing(has_quiet_restarts=dice.random() < 0.5), _CountInMemory
        )
        self._may_go_back = not self.project.graph and dice.random() < 0.15
        self._backup, self._room = None, 2
        self.ledger.definitions._plans = self.project.plans
        self.clock = Clock(lambda: self.host.time, lambda: self.host.time, self._pause)
        self.ledger.on_finish = partial(
            start_followers, Path(), self.project.settings, self.ledger, self.clock
        )
        self.controls = Controls(self.project, self.witness, self.ledger)

    def play(self):
        with self._surroundings():
            self._submit()
            self.risk = self.dice.choice([0.01, 0.03, 0.08])
            for _ in range(_MOVES):
                self._move()
            if self.project.plan.has_flows:
                self._drizzle()
            self._calm()
        self.database.close()
        return self

    @contextmanager
    def _surroundings(self):
        workflows = self.project.workflows
        with (
            # So small that loops of two or three items move their window, and pause their list.
            patch("onward.rules.executions.window.SIZE", self.dice.choice([1, 1, 2, 250])),
            patch("onward.rules.executions.loop_items.SLICE", self.dice.choice([1, 2, 1000])),
            patch("onward.ledger.ledger.SHORT_OUTPUT", 0),
            patch("os.urandom", self.dice.randbytes),
            patch("onward.definitions.workflows.live_catalog._kept_for", lambda _: workflows),
            patch.object(logging.getLogger("onward"), "disabled", True),
        ):
            yield

    def _on_start(self, launch):
        if launch.is_recorded:
            self.trace.append(f"start {launch.execution} {launch.step} {launch.number.stored}")
            running = [process.launch for process in self.host.processes.values()]
            running = [other for other in running if other.is_recorded]
            self.witness.on_start(launch, running, self.host.time)
            self.controls.on_start(launch, running)

    def _on_commit(self, rows):
        self.trace += rows
        self.tally.update(row[3] for row in rows if row[0] == "event")
        self.witness.on_commit(rows)
        self.controls.on_commit(rows)

    def _gap(self):
        if self.database.is_in_transaction:
            self._mishap()
            return
        if len(self._acting) == 1 and self.dice.random() < 4 * self.risk:
            self._move()
        if self._acting and self.dice.random() < self.risk:
            self._kill(self._acting[-1])
        if self._acting and self._acting[-1] not in self.host.engines:
            raise Death

    def _mishap(self):
        if self._acting and self.dice.random() < self.risk:
            raise self.dice.choice([Death(), LedgerUnavailable("the disk is full")])

    def _services(self, kind):
        self._names += 1
        name, host = f"{kind}-{self._names}", self.host
        host.engines.add(name)
        return name, Services(
            project=Path(),
            state_dir="",
            settings=self.project.settings,
            ledger=self.ledger,
            runner=Runner(host),
            pools=(pools := Pools(self.ledger, self.project.settings.pools, self.clock)),
            preparer=Preparer(
                self._rows, pools.take, partial(plan_of_call, Path(), self.project.settings)
            ),
            courier=None,
            engines=LiveEngines(host),
            leader=Leader(host, name),
            clock=self.clock,
        )

    def _rows(self, _file):
        return self.dice.sample(range(3), self.dice.randint(0, 3))

    @contextmanager
    def _as(self, name):
        self._acting.append(name)
        try:
            yield
        except (Death, LedgerGone):
            self._kill(name)
        finally:
            self._acting.pop()

    def _pause(self, seconds):
        self.host.time += seconds
        self._run_a_process()
        self._gap()
        if self.dice.random() < 0.05:
            raise Death  # the person gives up; whoever could help may be the one paused above

    def _move(self):
        moves = [self._turn] * 20 + [self._run_a_process] * 12 + [self._look, self._disaster] * 2
        moves += [self._answer, self._retry] * 2 + [self._resolve, self._drain, self._change]
        moves += [self.dice.choice([self._cancel, self._submit])]
        moves += [self._go_back, self._go_back, self._confirm] * self._may_go_back
        moves += [self._let_an_hour_pass] * bool(self.project.plan.workflow.timeout)
        moves += [self._run_a_process] * 6 * self.project.plan.has_flows
        moves += [self._edit_flows] * self.project.plan.has_flows
        moves += [self._send] * 2 * bool(self.project.plan.events)
        moves += [self.dice.choice([self._backfill, self._serve_ticks, self._pause_or_unpause])]
        move = self.dice.choice(moves)
        self.trace.append(move.__name__)
        self.host.time += self.dice.choice([0, 0.1, 0.1, 1])
        move()

    def _turn(self):
        idle = [name for name in self.engines if name not in self._acting]
        if not idle or (self.risk and len(self.engines) < 3 and self.dice.random() < 0.1):
            idle = [self._start_engine()]
        engine, _ = self.engines[name := self.dice.choice(idle)]
        with self._as(name):
            engine.wait()
            engine.turn()
        if engine.has_stopped:
            self._kill(name)

    def _start_engine(self):
        name, services = self._services("engine")
        executions, graph = self.ledger.executions, self.project.graph
        reconciler = graph and services.reconciler(name, graph, Limits())
        source = WorkSource(executions.undecided, services.queued)
        self.engines[name] = (
            services.engine(name, source, reconciler, is_server=self._names % 2 == 0),
            services,
        )
        return name

    def _kill(self, name):
        self.trace.append(f"{name} dies")
        self.host.engines.discard(name)
        if name in self.engines:
            self.tally["engines killed"] += 1
            self.engines.pop(name)[1].runner.close()

    def _disaster(self):
        kind, keepers = self.dice.randrange(3), list(self.host.keepers.values())
        if kind == 0 and self.engines:
            self._kill(self.dice.choice(list(self.engines)))
        elif kind == 1 and keepers:
            self.dice.choice(keepers[-2:]).is_alive = False
        else:
            self.host.lose_power()
            for name in sorted(self.host.engines):
                self._kill(name)

    def _go_back(self):
        """Takes a backup the first time. After that, it puts the backup in place by hand."""
        if self._backup is None:
            self._backup = (
                self.database.contents(),
                self.witness.note_backup(),
                self.controls.note_backup(),
            )
        elif not self._acting:
            self.host.lose_power()
            for name in sorted(self.host.engines):
                self._kill(name)
            (contents, noted, counted), self._backup, self._room = self._backup, None, 0
            self.database.replace(contents)
            self.witness.on_going_back(noted)
            self.controls.on_going_back(counted)
            for id, path in list(self.witness.undone):  # nothing could know of the others
                if [step.status for step in self.ledger.steps_of(id).at([path])] != ["COMPLETED"]:
                    del self.witness.undone[id, path]
            self.ids = [id for id in self.ids if self.ledger.executions.get(id)]
            self.tally["ledgers put back"] += 1

    def _confirm(self):
        with self._command() as services:
            services.orphans.record()
            time_repairs.confirm(self.ledger, [], "person", services.clock.now())

    def _edit_flows(self):
        self.work.bodies.edition = self.dice.randrange(2)

    def _let_an_hour_pass(self):
        self.host.time += 3600

    def _drain(self):
        for engine, _ in list(self.engines.values())[:1]:
            engine.drain(self.dice.choice([0, 1]))

    def _run_a_process(self):
        if self.host.processes:
            self.work.advance(self.dice.choice(list(self.host.processes.values())))

    def _change(self):
        for name in list(self.warehouse.sources):
            self.warehouse.sources[name] += self.dice.randrange(2)
            self.host.time += 30

    @contextmanager
    def _command(self):
        name, services = self._services("command")
        with self._as(name), suppress(Refused, LedgerUnavailable):
            yield services
        self.host.engines.discard(name)

    def _look(self):
        with self._command() as services:
            dead = set(self.ledger.executions.owners()) - self.host.engines
            services.orphans.record()
            hold(dead.isdisjoint(self.ledger.executions.owners()), "4: RUNNING, with nobody")

    def _submit(self):
        if len(self.ids) < self._room:
            with self._command() as services:
                wanted = submission.bind(
                    self.project.plan, {}, TriggerInfo("manual"), services.clock.now()
                )
                self.ids.append(id := f"x{len(self.ids)}")
                services.submitter.submit(wanted, id, None, "person")

    def _send(self, id=None):
        with self._command() as services:
            self._names += 1
            id = id or self.dice.choice(self.ids)
            services.interventions.send(id, "e", str(self._names), None, "person")

    def _backfill(self):
        with self._command() as services:
            request = backfill.BackfillRequest(self.project.follower.plan, "", "", 1, "person")
            backfill.queue(services, request, self.dice.sample([900, 960, 1020], 2), yes=True)

    def _serve_ticks(self):
        with self._command() as services, self.ledger.transaction():
            serve_ticks(services.triggers, self.project.follower, 1019, 1020, 0)

    def _pause_or_unpause(self):
        with self._command():
            if self.ledger.pauses.current(now := self.host.time):
                pausing.unpause(self.ledger, "next", "person", now)
            else:
                pausing.pause(self.ledger, self.project.follower.workflow, "", None, "person", now)

    def _cancel(self):
        with self._command() as services:
            services.orphans.record()
            services.interventions.cancel(self.dice.choice(self.ids), "person")

    def _retry(self, id=None):
        with self._command() as services:
            services.orphans.record()
            paths = [*self.project.plan.nodes, "s0[1]", "s0/plain[0]"]
            start = self.dice.choice(paths) if self.risk and self.dice.random() < 0.3 else None
            if id and (record := self.ledger.record_of(id)).reason == "flow_changed":
                start = re.search("its call '(.*?)'", record.message)[1]
            force = self.dice.random() < 0.3
            new_key = self.dice.random() < 0.25
            with patch.multiple(self.witness, is_forcing=force, is_renewing=new_key):
                id = id or self.dice.choice(self.ids)
                services.interventions.retry(
                    id, start, None, "person", force=force, revision=None, new_key=new_key
                )

    def _answer(self, id=None):
        approved = not self.risk or self.dice.random() < 0.8
        rule = partial(answers.answer, approved=approved, comment=None)
        self._decide_step(id, ["AWAITING_APPROVAL"], rule)

    def _resolve(self, id=None):
        self._decide_step(id, _STOPPED, partial(resolution.resolve, output="1", skip=False))

    def _decide_step(self, id, statuses, rule):
        with self._command() as services:
            services.orphans.record()
            id = id or self.dice.choice(self.ids)
            stored = self.ledger.steps_of(id).within(None)
            if steps := [s for s in stored if s.status in statuses or s.resolved_by]:
                path = self.dice.choice(steps).path
                services.interventions.decide_step(
                    id, path, partial(rule, path=path), "person", None
                )

    def _drizzle(self):
        """Only steps go wrong. In a storm, few flows get far enough to hear of a failure."""
        self.risk, self.work.trouble = 0, 0.5
        for _ in range(_DRIZZLE_ROUNDS):
            if not self._is_finished():
                self._calm_round()
                self.host.time += 0.5

    def _calm(self):
        self.risk = self.work.trouble = 0
        self.trace.append("calm")
        quiet_rounds = 0
        for _ in range(_CALM_ROUNDS):
            before = len(self.trace)
            self._calm_round()
            if self._is_finished():
                break
            quiet_rounds = quiet_rounds + 1 if len(self.trace) == before else 0
            self.host.time += 0.1 if quiet_rounds < 2 else 30
            hold(quiet_rounds < _PATIENCE_ROUNDS, "stuck: nothing happens")
        hold(self._is_finished(), "stuck: it never ends")
        self._check_results()

    def _calm_round(self):
        for process in list(self.host.processes.values()):
            self.work.advance(process)
        if self.ledger.is_behind_or_held():
            self._confirm()
        if self.ledger.pauses.current(self.host.time):
            self._pause_or_unpause()
        for _ in self.engines.copy() or [None]:
            self._turn()
        self.controls.check_at_rest(self.ids)
        for record in filter(None, map(self.ledger.executions.get, self.ids)):
            if record.reason == "items_failed" and self.dice.random() < 0.5:
                self._resolve(record.id)
            elif record.status in _STOPPED and not record.is_undecided:
                self._retry(record.id)
            elif record.status == "AWAITING_APPROVAL":
                self._answer(record.id)
            elif self._awaits_event(record.id) and not self.controls.has_event(record.id):
                self._send(record.id)
        if any(record.suspension for record in self.ledger.assets.all().values()):
            with self._command() as services:
                names = list(self.project.graph.assets)
                assets._edit(services, names, lambda _, r, at: guardrails.resume(r, at, "person"))

    def _awaits_event(self, id):
        steps = (
            self.ledger.steps_of(id).within(None)
            if self.project.plan.grows or self.project.plan.events
            else ()
        )
        return any(step.status == "RUNNING" and step.inputs == '"e"' for step in steps)

    def _is_finished(self):
        counts = self.ledger.totals.executions()
        records = filter(None, map(self.ledger.executions.get, self.ids))
        return (
            all(record.status == "COMPLETED" for record in records)
            and not {"QUEUED", "RUNNING"} & counts.keys()
            and self.warehouse.is_up_to_date
        )

    def _is_in_plan(self, id, path):
        items = self.ledger.steps_of(id).at(items_in(path))
        return all(item.position is not None or item.added_to for item in items)

    def _is_process(self, path):
        node = self.project.plan.like(path)
        return node.is_process if node else path.endswith("]")

    def _check_results(self):
        steps = {(id, s.path): s for id in self.ids for s in self.ledger.steps_of(id).within(None)}
        for key, output in self.witness.results.items():
            hold(steps[key].output == output, "1: a result was lost")
        for (id, path), step in steps.items():
            if step.position is not None and not self.witness.may_be_excused(path):
                hold(step.status in DONE, "it completed without an item")
            if (
                "INTERRUPTED"
                in (step.status, step.status == "PENDING" and step.doubt and step.doubt.status)
                and self._is_in_plan(id, path)
                and self._is_process(path)
                and path.startswith("s")
            ):
                hold(False, "it completed past a step in doubt")
        hold(all(p.launch.asset for p in self.host.processes.values()), "a process is left over")
