"""The rules alone, through seeded random workflows, crashes and requests."""

import json
import random
from contextlib import suppress
from dataclasses import replace

import pytest
from harness import mostly_long

from onward.core.attempts import Outcome, Receipt
from onward.definitions.steps.control import Parking
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.model import Policy
from onward.definitions.workflows.plan import Plan
from onward.definitions.yaml_files import parse_documents
from onward.engine.preparer import Preparer
from onward.errors import Refused
from onward.rules.executions import answers, cancellation, manual_retry, recovery, resolution
from onward.rules.executions.end_execution import advance_idle
from onward.rules.executions.interruption import lose_engine
from onward.rules.executions.receipts import take_receipt
from onward.rules.executions.start import advance, claim
from onward.rules.executions.state import ExecutionState
from onward.rules.records import ExecutionRecord, StepRecord
from onward.rules.transitions import DONE, STOPPED_SHORT


def random_loop(dice):
    loop = {"concurrency": dice.randint(1, 3), "tolerateFailures": dice.choice([0, 1, 2, 9])}
    # A file has other rows each time that it is read.
    loop |= dice.choice([{"items": list(range(dice.randint(0, 3)))}, {"file": "rows.jsonl"}])
    return loop | dice.choice([{}, {"key": "item"}])


def random_steps(dice, level, prefix, count):
    steps = []
    for n in range(count):
        kinds = [{"run": "x"}] * 6 + [{"type": "manual_approval", "timeout": "20s"}]
        kinds += [{"type": "wait", "duration": "4s"}]
        kinds += [{"type": "sub_workflow", "module": f"w{below}"} for below in range(level)] * 2
        step = {
            "id": f"{prefix}{n}",
            "idempotent": dice.choice([None, True, True, False]),
            **dice.choice(kinds),
        }
        if dice.random() < 0.5:
            step["dependsOn"] = [f"{prefix}{m}" for m in range(n) if dice.random() < 0.5]
        if dice.random() < 0.3:
            step["forEach"] = random_loop(dice)
        if dice.random() < 0.1:
            step["when"] = "item != 1" if "forEach" in step and dice.random() < 0.7 else "false"
        if dice.random() < 0.3:
            step["retry"] = {"maxAttempts": 2, "delay": "2s", "on": dice.choice([[], [75]])}
        if "module" in step and dice.random() < 0.1:
            step["timeout"] = dice.choice(["1min", "10min"])
        steps.append(step)
    return steps


def random_plan(dice):
    trees = {}
    for level in range(3):
        settings = {"autoResumeOnRestart": dice.random() < 0.9, "policy": dice.choice(list(Policy))}
        steps = {"steps": random_steps(dice, level, "s", dice.randint(1, 2 + level))}
        for phase in ("onFailure", "finally") if level == 2 else ():
            steps[phase] = random_steps(dice, 1, phase, dice.choice([0, 0, 1, 2]))
        text = json.dumps({"name": f"w{level}", "recovery": settings, **steps})
        trees[f"w{level}"] = parse_documents(text.encode(), "")[0].tree
    return Plan(Definition.from_trees("w2", trees))


class History:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        plan = random_plan(self.dice)
        record = ExecutionRecord(
            "x", "u", "w2", None, plan.definition.hash, None, "manual", "{}", 0
        )
        self.plan, self.state = plan, ExecutionState(record, plan, {}, "")
        self.saved = {path: replace(step) for path, step in self.state.steps.items()}
        self.now = 1.0
        self.goodwill = 0.8
        self.alive = set()
        self.unsafe = set()  # may have had an effect that nobody has allowed again
        self.is_cancelled = False
        self.has_failed = False

    def rows(self, *_):
        return self.dice.sample(range(4), self.dice.randint(0, 3))

    def engine(self):
        state, record = self.state, self.state.record
        if record.status == "QUEUED":
            if not (record.ending and self.alive):
                claim(state, "engine", self.now)
        elif record.is_undecided:
            if skip := recovery.decide(state, recovery.Facts(record.definition, [])):
                recovery.skip(state, skip, self.now)
            elif not recovery.must_stop_first(state):
                recovery.resume(state, "engine", self.now)
        if record.owner:
            Preparer(self.rows, lambda _: True, None).run(
                advance(state, self.now, self.dice.randint(0, 3))
            )
        else:
            advance_idle(state, self.now)

    def end(self, node, outcome, causes=()):
        self.alive.remove(node.path)
        if causes == [75]:
            self.unsafe.discard(node.path)
        return Receipt("", outcome, self.now, "1", "error", causes)

    def receipt(self, endings=None):
        endings = endings or [[Outcome.COMPLETED]] * 6 + [
            [Outcome.FAILED, [1]],
            [Outcome.FAILED, [75]],
            [Outcome.IN_DOUBT],
        ]
        if self.state.running:
            node = self.dice.choice(list(self.state.running))
            take_receipt(self.state, node, self.end(node, *self.dice.choice(endings)), self.now)
            if self.state.record.owner:
                Preparer(self.rows, lambda _: True, None).run(advance(self.state, self.now, 2))
            else:
                advance_idle(self.state, self.now)

    def crash(self):
        if self.state.record.owner:
            ended = [node for node in self.state.running if self.dice.random() < 0.7]
            receipts = {
                n: self.end(n, self.dice.choice([Outcome.COMPLETED, Outcome.IN_DOUBT]))
                for n in ended
            }
            lose_engine(self.state, receipts, self.now, "engine_died")

    def reload(self):
        self.state = self.stored()

    def stored(self):
        steps = {path: replace(step) for path, step in self.saved.items()}
        return ExecutionState(self.state.record, self.plan, steps, "")

    def any_path(self):
        return self.dice.choice(list(self.state.plan.nodes))

    def answer(self):
        for node in list(self.state.approvals)[:1]:
            answers.answer(
                self.state, "p", self.now, node.path, self.dice.random() < self.goodwill, None
            )

    def cancel(self):
        cancellation.cancel(self.state, "p", self.now)
        self.is_cancelled = True

    def resolve(self):
        nodes = self.state.plan.nodes.values()
        stopped = [node for node in nodes if self.state.step(node).status in STOPPED_SHORT]
        node = self.dice.choice(stopped or list(nodes))
        resolution.resolve(self.state, "p", self.now, node.path, "1", False)
        if node.phase == "steps" and self.state.record.status == "QUEUED":
            self.start_afresh()

    def start_afresh(self):
        self.is_cancelled = self.has_failed = False
        self.unsafe = {path for path in self.unsafe if path.startswith("s")}  # less the handlers

    def retry(self, may_reset=True):
        start = self.any_path() if may_reset and self.dice.random() < 0.3 else None
        planned = manual_retry.plan_retry(self.state, start, None)
        if not planned.waits_for:
            manual_retry.retry(self.state, planned, "p", self.now, False)
            self.unsafe -= {*planned.repeats}
            self.start_afresh()

    def play(self, move):
        record = self.state.record
        before = record.status
        self.now += 1
        with suppress(Refused):
            move()
        state = self.state
        changes = state.take_changes()
        self.saved |= {path: replace(step) for path, step in changes.steps.items()}
        untouched = {path: StepRecord(path) for path in state.steps}
        assert untouched | self.saved == state.steps, "a change that is not saved"
        for node in (state.plan.nodes[launch.step] for launch in changes.launches):
            assert node.path not in self.alive, "two attempts at once"
            assert node.idempotent or node.path not in self.unsafe, "an unsafe repeat"
            assert node.phase == "finally" or not self.is_cancelled, "a cancelled one went on"
            assert all(state.plan.nodes[path].phase == node.phase for path in self.alive)
            needs = [need for part in (node, *node.ancestors()) for need in part.needs]
            assert all(state.step(need).status in ("COMPLETED", "SKIPPED") for need in needs)
            self.alive.add(node.path)
            self.unsafe.add(node.path)
        assert {node.path for node in state.running} == self.alive
        self.has_failed |= record.phase == "onFailure"
        self.check_ending()
        assert record.status != "RUNNING" or record.owner
        if record.status != before and {before, record.status} - {
            "QUEUED",
            "RUNNING",
            "AWAITING_APPROVAL",
        }:
            assert changes.events, "a decision that is not in the audit log"
        if record.finished_at is None and move != self.reload and self.dice.random() < 0.3:
            assert due_in(state) == due_in(self.stored())

    def check_ending(self):
        state, status = self.state, self.state.record.status
        for loop in (node for node in state.plan.nodes.values() if node.loop):
            items = [state.step(item) for item in loop.children]
            assert sum(item.is_tolerated for item in items) <= loop.loop.tolerate_failures
        assert status != "AWAITING_APPROVAL" or (state.approvals and not state.index.ready)
        if status == "COMPLETED":
            assert not (self.has_failed or self.is_cancelled), "it turned into a success"
            assert all(state.step(node).status in DONE for node in state.plan.in_order())


def due_in(state):
    return {
        node.path
        for node in (
            *state.index.ready,
            *state.parked(Parking.BEFORE_START),
            *state.parked(Parking.FOR_TIME),
        )
    }


RARE = [
    534,  # an approval expires in a loop that tolerates it
    3545,  # a retry within `finally`, with an approval open
    5086,  # an adopted step fails before its item has started again
]


@pytest.mark.parametrize(
    "seeds", mostly_long([RARE, *(range(n, n + 50) for n in range(0, 500, 50))], 4), ids=str
)
def test_the_promises_hold_and_a_person_can_always_finish(seeds):
    for seed in seeds:
        history = History(seed)
        moves = [history.engine] * 8 + [history.receipt] * 6 + [history.crash, history.answer] * 2
        moves += [history.retry, history.resolve, history.resolve, history.cancel, history.reload]
        for _ in range(60):
            history.play(history.dice.choice(moves))
        history.goodwill = 1
        for _ in range(2000):
            if history.state.record.status == "COMPLETED":
                break
            history.play(lambda h=history: h.receipt([[Outcome.COMPLETED]]))
            for move in (
                lambda h=history: h.retry(may_reset=False),
                history.engine,
                history.answer,
            ):
                history.play(move)
        assert history.state.record.status == "COMPLETED", f"seed {seed} is stuck"
