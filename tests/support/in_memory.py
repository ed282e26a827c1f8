"""An execution that only the rules work on: no ledger, no process and no clock."""

import json
import math

from onward.core.attempts import Outcome, Receipt
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.plan import Plan
from onward.definitions.yaml_files import parse_documents
from onward.engine.preparer import Preparer
from onward.rules.executions import manual_retry, recovery
from onward.rules.executions.interruption import lose_engine
from onward.rules.executions.receipts import take_receipt
from onward.rules.executions.start import advance, claim
from onward.rules.executions.state import ExecutionState
from onward.rules.records import ExecutionRecord


def plan_of(*steps, modules=None, **keys):
    """A module is a list of steps, or all the keys of a workflow."""
    flows = {n: m if isinstance(m, dict) else {"steps": m} for n, m in (modules or {}).items()}
    flows["flow"] = {"steps": steps, **keys}
    texts = {name: json.dumps({"name": name, **flow}) for name, flow in flows.items()}
    trees = {name: parse_documents(text.encode(), "")[0].tree for name, text in texts.items()}
    return Plan(Definition.from_trees("flow", trees))


class Run:
    """It has started its first steps by the time it is made."""

    plan_call, bodies = None, math.inf

    def __init__(self, *steps, trigger="manual", slots=16, modules=None, **keys):
        plan = plan_of(*steps, modules=modules, **keys)
        self.modules = plan.definition
        record = ExecutionRecord("x", "uid", "flow", None, "hash", None, trigger, "{}", 0)
        self.state, self.record = ExecutionState(record, plan, {}, "/folder"), record
        self.now, self.slots, self.launched, self.events = 1000.0, slots, [], []
        self.has_place, self.launches = lambda _: True, {}
        claim(self.state, "engine", self.now)
        self.advance()

    def advance(self, seconds=0):
        self.now += seconds
        room = self.slots - len(self.state.running)
        self.preparer.run(advance(self.state, self.now, room, self.bodies))
        changes = self.state.take_changes()
        self.launched += [launch.step for launch in changes.launches]
        self.launches |= {launch.step: launch for launch in changes.launches}
        self.events += [(event.type, event.reason) for event in changes.events]

    def end(self, path, outcome=Outcome.COMPLETED, output="null", **fields):
        self.now += 0.001
        receipt = Receipt("", outcome, self.now, output, **fields)
        take_receipt(self.state, self.state.plan.find(path), receipt, self.now)
        self.advance()

    def fail(self, path, **fields):
        self.end(path, Outcome.FAILED, None, error="exit code 1", **fields)

    def crash(self, **outcomes):
        """Its engine dies. The steps that are not named are lost with it."""
        receipts = {
            node: Receipt("", outcomes.get(node.path, Outcome.IN_DOUBT), self.now, "null")
            for node in self.state.running
            if outcomes.get(node.path) != "runs on"
        }
        lose_engine(self.state, receipts, self.now, "engine_died")
        return self

    def decide(self, definition="hash", missing=()):
        facts = recovery.Facts(definition, list(missing))
        return recovery.decide(self.state, facts)

    def retry(self, start=None, force=False):
        planned = manual_retry.plan_retry(self.state, start, None)
        manual_retry.retry(self.state, planned, "ann", self.now, force)
        self.take_up()
        return planned

    def take_up(self):
        """An engine takes it from the queue."""
        claim(self.state, "engine", self.now)
        self.advance()

    def resume(self):
        recovery.resume(self.state, "engine", self.now)
        self.advance()

    @property
    def preparer(self):
        return Preparer(lambda _: [], self.has_place, self.plan_call)

    @property
    def statuses(self):
        return {path: step.status for path, step in self.state.steps.items()}
