"""Executions, one after another, each tormented until it completes."""

import logging
import multiprocessing
import os
import random
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onward
from onward.core.clock import Clock
from onward.definitions.settings.model import read_settings
from onward.engine.run_modes import ForegroundRun
from onward.engine.signals import noting_signals
from onward.engine.wiring import open_services
from torture.kills import project
from torture.kills.mishaps import TAG, Mishaps
from torture.verdict import hold

_PATIENCE_SECONDS = 120
_STOPPED_SHORT = ("INTERRUPTED", "FAILED")
_FORK = multiprocessing.get_context("fork")  # an engine then starts in milliseconds


def _engine(folder, id, clock_offset):
    """As `onward run --id` is, but for its clock."""
    os.environ[TAG] = str(folder)
    logging.disable()
    with (
        suppress(onward.LedgerUnavailable),
        open_services(folder, read_settings(folder), create=True) as services,
    ):
        services = replace(services, clock=Clock(now=lambda: time.time() + clock_offset.value))
        with noting_signals() as signals, services.as_engine(is_server=False) as owner:
            ForegroundRun(services, owner, id, "torture", False, bool).run(signals, bool)


class Ordeal:
    def __init__(self, folder, seed):
        self._folder, self._dice = folder, random.Random(seed)
        self._clock_offset = _FORK.RawValue("d")
        self._mishaps = Mishaps(folder, self._dice, self._clock_offset)
        project.write(folder)
        self._api = onward.Project(folder)
        self.tally = Counter()

    def run(self, kills):
        try:
            while count_kills(self.tally) < kills:
                self.tally["executions"] += 1
                self._torment(f"x{self.tally['executions']}")
        finally:
            self._mishaps.kill_all()
        return self.tally

    def _torment(self, id):
        self._api.run(self._dice.choice(list(project.POLICIES)), id=id, detach=True)
        self._start(id)
        self._results, mishaps_left = {}, 15
        while self._wait_for_progress(id):
            if mishaps_left and (name := self._mishaps.choose()):
                self.tally[name] += 1
                mishaps_left -= 1
        self._judge(id)

    def _start(self, id):
        self._mishaps.engine = _FORK.Process(
            target=_engine, args=(self._folder, id, self._clock_offset)
        )
        self._mishaps.engine.start()

    def _wait_for_progress(self, id):
        """Returns False once it has completed. Now and then it waits for no progress at all."""
        log, deadline = self._folder / "log", time.monotonic() + _PATIENCE_SECONDS
        size = log.stat().st_size if self._dice.random() < 0.6 else -1
        while True:
            if not self._mishaps.engine.is_alive():
                hold(self._mishaps.engine.exitcode <= 0, "the engine raised an exception")
                if not self._take_over(id):
                    return False
                self._start(id)
            if log.stat().st_size > size:
                time.sleep(self._dice.random() / 8)
                return True
            hold(time.monotonic() < deadline, f"stuck: {id}")
            time.sleep(0.005)

    def _take_over(self, id):
        """As a careful person does: what had its effect is resolved, and the rest retried."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._mishaps.has_half_started_child() and time.monotonic() < deadline:
            time.sleep(0.005)
        execution = self._api.show(id)
        hold(execution.status != "RUNNING", "4: RUNNING, with nobody")
        for step in (step for step in execution.steps if step.status == "COMPLETED"):
            result = step.attempts, step.output
            hold(self._results.setdefault(step.id, result) == result, f"1: {step.id} was not kept")
        hold(all(execution.step(path).status == "COMPLETED" for path in self._results), "1: lost")
        if execution.status in _STOPPED_SHORT and execution.reason:
            if any(step.status == "RUNNING" and not step.is_group for step in execution.steps):
                return True  # nobody can know yet
            self.tally[f"stopped for a person: {execution.reason}"] += 1
            effects = project.effects_of(self._folder, id)
            for step in execution.steps:
                is_plain = step.id in project.PLAIN
                if is_plain and step.status in _STOPPED_SHORT and step.id in effects:
                    self._api.resolve(id, step.id, output=effects[step.id][0], detach=True)
            if self._api.show(id).status in _STOPPED_SHORT:
                self._api.retry(id, detach=True)
        return execution.status != "COMPLETED"

    def _judge(self, id):
        execution, effects = self._api.show(id), project.effects_of(self._folder, id)
        hold(not project.overlaps(self._folder), f"3: {project.overlaps(self._folder)} overlapped")
        for step in (step for step in execution.steps if not step.is_group):
            values = effects[step.id]
            hold(
                step.id in project.SAFE or len(values) <= 1,
                f"2: {step.id} had {len(values)} effects",
            )
            hold([step.output] == values[-1:], f"1: {step.id} gave {step.output}, not {values}")
            if step.id in project.SAFE:
                hold(Path(*step.artifacts).read_text().strip() == step.output, "1: an artifact")
        self.tally["resumed by itself"] += execution.auto_resumes
        self.tally.update(
            f"verify said {e.reason}" for e in self._api.audit(type="verify.answered", execution=id)
        )


def count_kills(tally):
    return sum(count for name, count in tally.items() if "SIGKILL" in name or "SIGTERM" in name)
