"""One history: a storm of crashes and requests, then a calm in which everything must finish."""

from collections import Counter

from onward.definitions.workflows.paths import items_in
from onward.rules.transitions import DONE
from torture.simulator.fleet import LEASE_SECONDS
from torture.simulator.person import STOPPED, Person
from torture.simulator.projects import POOL
from torture.simulator.world import World
from torture.verdict import hold

_OUTAGES = 6
_MOVES, _DRIZZLE_ROUNDS, _CALM_ROUNDS, _PATIENCE_ROUNDS = 60, 40, 400, 20


class History:
    def __init__(self, seed):
        self._world = world = World(seed, self._move)
        self._dice, self._fleet, self._ledger = world.dice, world.fleet, world.ledger
        self._plan, self._person = world.project.plan, Person(world)
        self.trace, self.tally = world.trace, world.tally
        self._backup = None
        self._moves = self._choose_moves()

    def play(self):
        world = self._world
        with world.surroundings():
            self._person.submit()
            for _ in range(_OUTAGES * world.project.has_outages):
                self._outage()
            self._storm(_MOVES)
            if self._plan.has_flows:
                self._drizzle()
            self._calm()
            if world.project.graph:
                self._change_once()
            self._check_results()
        world.database.close()
        return self

    def _choose_moves(self):
        """Returns them in groups that are equally likely, and from which one move is then taken."""
        person, plan, has_assets = self._person, self._plan, bool(self._world.project.graph)
        may_go_back = not has_assets and self._dice.random() < 0.15
        weights = {
            (self._turn,): 20,
            (self._world.run_a_process,): 12 + 6 * plan.has_flows,
            (self._disaster,): 2,
            (self._drain,): 1,
            (self._cut_off, self._cut_off, self._reconnect): 4 * self._fleet.is_shared,
            (self._go_back, self._go_back, person.confirm_ledger): 3 * may_go_back,
            (self._let_an_hour_pass,): bool(plan.workflow.timeout) or self._dice.random() < 0.2,
            (self._lose_artifacts,): self._dice.random() < 0.1,
            (self._edit_flows,): plan.has_flows,
            (self._edit_workflow,): self._dice.random() < 0.2,
            (self._change_sources, self._change_sources, self._edit_recipe): 2 * has_assets,
            (self._lose_worker,): 3 * bool(plan.step_on_queue),
            (person.prune,): 2 * (self._dice.random() < 0.2),
            (person.look,): 2,
            (person.answer,): 2,
            (person.retry,): 2,
            (person.resolve,): 1,
            (person.cancel, person.submit): 1,
            (person.send,): 2 * bool(plan.events),
            (person.backfill, person.serve_ticks, person.pause_or_unpause, person.dismiss): 1,
        }
        return [group for group, weight in weights.items() for _ in range(weight)]

    def _storm(self, moves):
        self._world.risk, self._world.work.trouble = self._dice.choice([0.01, 0.03, 0.08]), 0.25
        for _ in range(moves):
            self._move()
        self._reconnect()

    def _outage(self):
        """Loses the host of the second step, which ends unheard. Then the host comes back."""
        world, dice, fleet, person = self._world, self._dice, self._fleet, self._person
        world.risk, world.work.trouble = 0, 0
        for _ in range(_PATIENCE_ROUNDS):
            if busy := [p.keeper.host for p in fleet.processes.values() if p.launch.step == "s1"]:
                break
            if self._ledger.record_of("x0").status == "COMPLETED":
                person.retry("x0", "s0")
            self._calm_round()
            fleet.let_pass(0.5)
        else:
            return
        host, world.work.trouble = busy[0], 0.6
        host.is_cut_off = True
        for name in [name for name, its in fleet.engines.items() if its is host]:
            world.kill(name)
        while fleet.processes_on(host) and dice.random() < 0.9:
            world.work.advance(fleet.processes_on(host)[0])
        fleet.let_pass(LEASE_SECONDS)
        if dice.random() < 0.4:
            person.retry("x0", "s0")
        world.work.trouble = 0.2
        for _ in range(dice.randint(1, 5)):
            world.run_a_process()
            self._turn()
            fleet.let_pass(0.1)
        self._reconnect()
        person.look(host)
        self._turn()

    def _change_once(self):
        """Sends one change through Ready assets. In a storm, the next would hide its loss."""
        self._dice.choice([self._change_sources, self._edit_recipe])()
        self._moves = [(self._turn,), (self._world.run_a_process,)] * 8 + [(self._disaster,)]
        self._storm(_MOVES // 2)
        self._calm()

    def _move(self):
        move = self._dice.choice(self._dice.choice(self._moves))
        self.trace.append(move.__name__)
        self._fleet.let_pass(self._dice.choice([0, 0.1, 0.1, 1]))
        move()

    def _turn(self):
        world, dice = self._world, self._dice
        idle = [name for name in world.engines if name not in world.acting]
        if len(idle) < 3 and dice.random() < 0.9:
            idle = [name for name in idle if not self._fleet.engines[name].is_cut_off]
        if not idle or (world.risk and len(world.engines) < 3 and dice.random() < 0.1):
            idle = [world.start_engine()]
        world.turn(dice.choice(idle))

    def _disaster(self):
        world, dice = self._world, self._dice
        kind, keepers = (
            dice.randrange(3),
            [k for k in self._fleet.keepers.values() if not k.host.is_gone],
        )
        if kind == 0 and world.engines:
            world.kill(dice.choice(list(world.engines)))
        elif kind == 1 and keepers:
            dice.choice(keepers[-2:]).is_alive = False
        else:
            world.lose_power([host := world.any_host()])
            if self._fleet.is_shared and dice.random() < 0.3:
                self.trace.append(f"{host.name} is gone")
                self._fleet.replace(host)

    def _lose_worker(self):
        self._world.workers.lose_one(self._dice)

    def _drain(self):
        for engine, _ in list(self._world.engines.values())[:1]:
            engine.drain(self._dice.choice([0, 1]))

    def _cut_off(self):
        fleet = self._fleet
        busy = [process.keeper.host for process in fleet.processes.values()]
        host = self._dice.choice([*busy, *fleet.engines.values(), self._world.any_host()])
        self.trace.append(f"{host.name} is cut off")
        host.is_cut_off = True
        fleet.let_pass(self._dice.choice([0, LEASE_SECONDS, LEASE_SECONDS]))

    def _reconnect(self):
        for host in self._fleet.hosts:
            host.is_cut_off = False
        self._fleet.renew_leases()

    def _go_back(self):
        """Takes a backup the first time. After that, it puts the backup in place by hand."""
        world, witness = self._world, self._world.witness
        if self._backup is None:
            self._backup = (
                world.database.contents(),
                witness.note_backup(),
                world.controls.note_backup(),
            )
        elif not world.acting:
            world.lose_power(self._fleet.hosts)
            (contents, noted, counted), self._backup, self._person.room = self._backup, None, 0
            world.database.replace(contents)
            world.workers.forget()
            witness.on_going_back(noted)
            world.controls.on_going_back(counted)
            for checker in (world.consent, world.outcomes, world.lost):
                checker.on_going_back()
            for id, path in list(witness.undone):  # nothing could know of the others
                if [step.status for step in self._ledger.steps_of(id).at([path])] != ["COMPLETED"]:
                    del witness.undone[id, path]
            world.ids[:] = filter(self._ledger.executions.get, world.ids)
            self.tally["ledgers put back"] += 1

    def _let_an_hour_pass(self):
        self._fleet.let_pass(3600)

    def _lose_artifacts(self):
        self._fleet.has_artifacts = False

    def _edit_flows(self):
        self._world.work.bodies.edition = self._dice.randrange(2)

    def _edit_workflow(self):
        self._world.files.edits += 1

    def _change_sources(self):
        sources = self._world.warehouse.sources
        self._world.warehouse.granted.clear()
        for name in sources:
            sources[name] += self._dice.randrange(2)
            self._fleet.let_pass(30)

    def _edit_recipe(self):
        """Deploys a model's new SQL, which the next engines read as they start."""
        world = self._world
        if world.warehouse.built:
            world.warehouse.edit_recipe(self._dice.choice(world.warehouse.built))
            for name in list(world.engines):
                world.kill(name)

    def _drizzle(self):
        """Only steps go wrong. In a storm, few flows get far enough to hear of a failure."""
        self._world.risk, self._world.work.trouble = 0, 0.5
        for _ in range(_DRIZZLE_ROUNDS):
            if not self._is_finished():
                self._calm_round()
                self._fleet.let_pass(0.5)

    def _calm(self):
        self._world.risk = self._world.work.trouble = 0
        self.trace.append("calm")
        quiet_rounds = 0
        for _ in range(_CALM_ROUNDS):
            before = len(self.trace)
            self._calm_round()
            if self._is_finished():
                break
            quiet_rounds = quiet_rounds + 1 if len(self.trace) == before else 0
            self._fleet.let_pass(0.1 if quiet_rounds < 2 else 30)
            hold(quiet_rounds < _PATIENCE_ROUNDS, "stuck: nothing happens")
        hold(self._is_finished(), "stuck: it never ends")

    def _calm_round(self):
        world, person, ledger = self._world, self._person, self._ledger
        for process in list(self._fleet.processes.values()):
            world.work.advance(process)
        if ledger.is_behind_or_held():
            person.confirm_ledger()
        if ledger.pauses.current(self._fleet.time):
            person.pause_or_unpause()
        for _ in world.engines.copy() or [None]:
            self._turn()
        self._see_to_lost_attempts()
        world.controls.check_at_rest(world.ids)
        for record in filter(None, map(ledger.executions.get, world.ids)):
            if record.reason == "items_failed" and self._dice.random() < 0.5:
                person.resolve(record.id)
            elif record.status in STOPPED and not record.is_undecided:
                person.retry(record.id)
            elif record.status == "AWAITING_APPROVAL":
                person.answer(record.id)
            elif self._awaits_event(record.id) and not world.controls.has_event(record.id):
                person.send(record.id)
        if any(record.suspension for record in ledger.assets.all().values()):
            person.resume_assets()

    def _see_to_lost_attempts(self):
        """Runs a command on the host of each, and may free the places of those still unheard."""
        for _, host in self._world.lost.unconfirmed():
            if not host.is_gone:
                self._person.look(host)
        for holder in self._ledger.places.holders(POOL):
            if holder.is_unconfirmed and self._dice.random() < 0.5:
                self._person.free_places(holder.step[0])

    def _awaits_event(self, id):
        may_wait = self._plan.grows or self._plan.events
        steps = self._ledger.steps_of(id).within(None) if may_wait else ()
        return any(step.status == "RUNNING" and step.inputs == '"e"' for step in steps)

    def _is_finished(self):
        world, counts = self._world, self._ledger.totals.executions()
        records = filter(None, map(self._ledger.executions.get, world.ids))
        return (
            all(record.status == "COMPLETED" for record in records)
            and not {"QUEUED", "RUNNING"} & counts.keys()
            and world.warehouse.is_up_to_date
            and all(process.launch.asset for process in self._fleet.processes.values())
            and all(host.is_gone for _, host in world.lost.unconfirmed())
        )

    def _is_in_plan(self, id, path):
        items = self._ledger.steps_of(id).at(items_in(path))
        return all(item.position is not None or item.added_to for item in items)

    def _is_process(self, path):
        node = self._plan.like(path)
        return node.is_process if node else path.endswith("]")

    def _check_results(self):
        witness, steps_of = self._world.witness, self._ledger.steps_of
        steps = {(id, s.path): s for id in self._world.ids for s in steps_of(id).within(None)}
        for key, output in witness.results.items():
            if key[0] not in self._world.storage.pruned:
                hold(steps[key].output == output, "1: a result was lost")
        for (id, path), step in steps.items():
            if step.position is not None and not witness.may_be_excused(path):
                hold(step.status in DONE, "it completed without an item")
            owed = step.status == "PENDING" and step.doubt and step.doubt.status
            if "INTERRUPTED" in (step.status, owed) and path.startswith("s"):
                is_passed = self._is_in_plan(id, path) and self._is_process(path)
                hold(not is_passed, "it completed past a step in doubt")


def outcome_of(seed):
    try:
        return seed, None, History(seed).play().tally
    except Exception as error:
        return seed, repr(error), Counter()
