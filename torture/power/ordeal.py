"""Executions on one disk, each driven by commands and cut off until it ends."""

import json
import os
import random
import time
from collections import Counter

from harness import Scratch, processes_tagged, until

from torture.power import project
from torture.power.processes import freeze, kill_all
from torture.power.witness import Witness
from torture.verdict import Broken, hold

_MOST_COMMANDS = 40  # for one execution
_EXIT_CODES = (0, 3, 75, 130)  # no step fails, and no command is refused


class Ordeal:
    def __init__(self, folder, disk, seed):
        self._disk, self._dice, self._tag = disk, random.Random(seed), str(folder)
        os.environ["TEST_TAG"] = self._tag
        self._scratch = Scratch(folder)
        project.write(self._scratch, disk.path / "state")
        self._tally = Counter()

    def run(self, cuts):
        try:
            while count_cuts(self._tally) < cuts:
                self._tally["executions"] += 1
                self._see_through(f"x{self._tally['executions']}", cuts)
        finally:
            kill_all(self._tag)
        return self._tally

    def _see_through(self, id, cuts):
        witness = Witness(self._scratch, id)
        run = ("run", self._dice.choice(list(project.POLICIES)), "--id", id)
        self._scratch.cli(*run, "--detach")
        if self._dice.random() < 0.4:
            self._cut("a request was accepted")
        for _ in range(_MOST_COMMANDS):
            witness.judge(execution := witness.show())
            if execution["status"] in ("COMPLETED", "CANCELLED"):
                self._count(execution, witness)
                return
            words = _next_command(execution, witness.values("effect")) or run
            self._drive(words, id, witness, cuts)
            if self._dice.random() < 0.5:  # an engine is then the first to see the disk
                self._drive(run, id, witness, cuts)
        raise Broken(f"stuck: {id}")

    def _drive(self, words, id, witness, cuts):
        """Starts a command. When this returns, nothing runs."""
        mishap = None
        if count_cuts(self._tally) < cuts:
            mishaps = [self._let_steps_run, self._kill_engine, self._start_up, self._cancel]
            mishap = self._dice.choices(mishaps, weights=[10, 6, 2, 1])[0]
        engine = self._scratch.start(*words, "--json")
        if mishap and (moment := mishap(engine, id, witness)):
            self._cut(moment)
            return
        hold(engine.code in _EXIT_CODES, f"{words[0]} said: {engine.stderr.strip()}")
        witness.hear(engine.json)
        if mishap and self._dice.random() < 0.3:
            self._cut("a command had answered")
        self._wait_for_keeper()

    def _let_steps_run(self, engine, id, witness):
        """Like each mishap, it names the moment for a cut, or returns None if the command ended."""
        wanted = len(self._scratch.lines("log")) + self._dice.randint(1, 25)
        look, delay = self._dice.random() < 0.5, self._dice.random() / 30
        if not _while_running(engine, lambda: len(self._scratch.lines("log")) >= wanted):
            return None
        if look:
            witness.hear(witness.show())
        time.sleep(delay)
        return "steps were running"

    def _start_up(self, engine, id, witness):
        time.sleep(self._dice.random() / 3)
        return "a command was starting" if engine.process.poll() is None else None

    def _kill_engine(self, engine, id, witness):
        """Steps end after their engine, and no command runs until the cut."""
        if not self._let_steps_run(engine, id, witness):
            return None
        before = witness.values("held")
        (flag := self._scratch.folder / "hold").touch()
        if is_running := _while_running(engine, lambda: witness.values("held") != before):
            engine.kill_engine()
        ended = witness.values("end")
        flag.unlink()
        if not is_running:
            return None
        self._wait_for_keeper()
        late = {path: v[-1] for path, v in witness.values("end").items() if v != ended.get(path)}
        witness.expect(late)
        self._tally["results that only a receipt held"] += len(late)
        return "the engine had died"

    def _cancel(self, engine, id, witness):
        if not self._let_steps_run(engine, id, witness):
            return None
        if (cancel := self._scratch.start("cancel", id, "--json")).code:
            return None  # it completed first
        witness.hear(cancel.json)
        return "a cancel had answered"

    def _cut(self, moment):
        freeze(self._tag)
        with self._disk.losing_power():
            kill_all(self._tag)
        self._tally[f"cut when {moment}"] += 1

    def _wait_for_keeper(self):
        until(lambda: not processes_tagged(self._tag), "the keeper to end")

    def _count(self, execution, witness):
        self._tally[f"ended {execution['status']}"] += 1
        self._tally["torn artifacts of steps vouched for"] += witness.count_torn(execution)
        told = ("execution.auto_resume", "execution.retried", "step.resolved", "verify.answered")
        self._tally.update(event["type"] for event in witness.audit() if event["type"] in told)


def _next_command(execution, effects):
    """As a careful person does: what had its effect is resolved, and the rest retried."""
    id, steps = execution["id"], execution["steps"]
    if any(step["status"] == "AWAITING_APPROVAL" for step in steps):
        return "approve", id
    if execution["status"] != "INTERRUPTED" or not execution["reason"]:
        return None
    for step in steps:
        is_plain = project.written_as(path := step["id"]) not in project.MARKED + project.CHECKED
        if is_plain and step["status"] == "INTERRUPTED" and path in effects:
            return "resolve", id, path, "--output", json.dumps(effects[path][-1])
    return "retry", id


def _while_running(engine, condition):
    """Waits for the condition, and returns False if the command ends first."""
    until(lambda: engine.process.poll() is not None or condition(), "a step to go on")
    return engine.process.poll() is None


def count_cuts(tally):
    return sum(count for name, count in tally.items() if name.startswith("cut when"))
