"""The commands that a person runs. Each takes an execution at random, unless it is given one."""

import re
from functools import partial
from unittest.mock import patch

from onward.engine import submission, time_repairs
from onward.engine.triggers.ticks import serve_ticks
from onward.project import assets, backfill, pausing
from onward.rules.assets import guardrails
from onward.rules.executions import answers, resolution
from onward.rules.records import TriggerInfo
from torture.verdict import hold

STOPPED = ("INTERRUPTED", "FAILED", "CANCELLED")
_ACTOR = "person"


class Person:
    def __init__(self, world):
        self._world, self._dice, self._ledger = world, world.dice, world.ledger
        self._command, self._follower = world.command, world.project.follower
        self.room = 2  # for executions

    def look(self, host=None):
        with self._command(host) as services:
            before = self._orphans_seen_by(services)
            services.orphans.record()
            hold(before.isdisjoint(self._orphans_seen_by(services)), "4: RUNNING, with nobody")

    def submit(self):
        if len(ids := self._world.ids) < self.room:
            with self._command() as services:
                plan = self._world.files.plan("w2")
                trigger = TriggerInfo(self._dice.choice(["manual"] * 6 + ["schedule", "webhook"]))
                wanted = submission.bind(plan, {}, trigger, services.clock.now())
                ids.append(id := f"x{len(ids)}")
                services.submitter.submit(wanted, id, None, _ACTOR)

    def send(self, id=None):
        with self._command() as services:
            data = str(self._world.new_number())
            services.interventions.send(id or self._any_id(), "e", data, None, _ACTOR)

    def backfill(self):
        with self._command() as services:
            request = backfill.BackfillRequest(self._follower.plan, "", "", 1, _ACTOR)
            backfill.queue(services, request, self._dice.sample([900, 960, 1020], 2), yes=True)

    def serve_ticks(self):
        with self._command() as services, self._ledger.transaction():
            serve_ticks(services.triggers, self._follower, 1019, 1020, 0)

    def pause_or_unpause(self):
        with self._command() as services:
            if self._ledger.pauses.current(now := services.clock.now()):
                pausing.unpause(self._ledger, "next", _ACTOR, now)
            else:
                pausing.pause(self._ledger, self._follower.workflow, "", None, _ACTOR, now)

    def cancel(self):
        with self._command() as services:
            services.orphans.record()
            services.interventions.cancel(self._any_id(), _ACTOR)

    def free_places(self, id):
        with self._command() as services:
            services.interventions.commit_cancel(id, _ACTOR, force=True)

    def dismiss(self):
        with self._command() as services:
            services.interventions.dismiss(self._any_id(), None, _ACTOR, None)

    def retry(self, id=None, start=None):
        world, dice = self._world, self._dice
        with self._command() as services:
            services.orphans.record()
            paths = [*world.project.plan.nodes, "s0[1]", "s0/plain[0]"]
            start = dice.choice(paths) if world.risk and dice.random() < 0.3 else start
            if id and (record := self._ledger.record_of(id)).reason == "flow_changed":
                start = re.search("its call '(.*?)'", record.message)[1]
            is_lost = not start and any(its == id for its, _ in world.lost.unconfirmed())
            force, new_key = dice.random() < (0.8 if is_lost else 0.3), dice.random() < 0.25
            id, latest = id or self._any_id(), None
            if world.files.edits and dice.random() < 0.5:
                latest = services.fact_finder().latest_plan(self._ledger.load(id))
            with patch.multiple(world.witness, is_forcing=force, is_renewing=new_key):
                services.interventions.retry(
                    id, start, latest, _ACTOR, force=force, revision=None, new_key=new_key
                )

    def answer(self, id=None):
        approved = not self._world.risk or self._dice.random() < 0.8
        rule = partial(answers.answer, approved=approved, comment=None)
        self._decide_step(id, ["AWAITING_APPROVAL"], rule)

    def resolve(self, id=None):
        skip = self._dice.random() < 0.25
        rule = partial(resolution.resolve, output=None if skip else "1", skip=skip)
        self._decide_step(id, STOPPED, rule)

    def prune(self):
        with self._command() as services:
            services.pruner.prune(self._dice.choice([0, 5]), _ACTOR)

    def confirm_ledger(self):
        with self._command() as services:
            services.orphans.record()
            time_repairs.confirm(self._ledger, [], _ACTOR, services.clock.now())

    def resume_assets(self):
        with self._command() as services:
            names = list(self._world.project.graph.assets)
            assets._edit(services, names, lambda _, r, at: guardrails.resume(r, at, _ACTOR))

    def _orphans_seen_by(self, services):
        sql = "SELECT owner, id, claim FROM executions WHERE owner IS NOT NULL"
        return {
            row for row in self._ledger.database.rows(sql) if not services.engines.is_alive(row[0])
        }

    def _any_id(self):
        return self._dice.choice(self._world.ids or ["x0"])  # a backup may have none, if pruned

    def _decide_step(self, id, statuses, rule):
        with self._command() as services:
            services.orphans.record()
            stored = self._ledger.steps_of(id := id or self._any_id()).within(None)
            if steps := [s for s in stored if s.status in statuses or s.resolved_by]:
                path = self._dice.choice(steps).path
                services.interventions.decide_step(id, path, partial(rule, path=path), _ACTOR, None)
