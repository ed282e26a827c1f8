"""Running a drill's execution: the real engine, with stand-ins for people, waits and stubs."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from onward.core.attempts import Job, Launch
from onward.definitions.settings.model import read_settings
from onward.engine.run_modes import ForegroundRun
from onward.engine.services import Services
from onward.engine.signals import noting_signals
from onward.engine.wiring import open_services
from onward.errors import Refused
from onward.project.drill.stand_ins import ACTOR, stand_in, step_of
from onward.runners.courier_process import Courier
from onward.runners.protocol import Runner

ID = "drill"
_WRITE_OUTPUT = 'printf %s "$0" > "$ONWARD_OUTPUT"'
_FAILURE = Job(["/bin/sh", "-c", "exit 1"])


class Point(StrEnum):
    BEFORE = "before"  # its attempt is committed, and has not started
    DURING = "during"
    AFTER = "after"  # it has ended, and left no receipt


class DrillSetup(NamedTuple):
    project: str
    state: str
    stubs: Mapping[str, str]  # by step, its output as JSON
    failing: str | None = None  # the step that fails without running, so that the undos do
    step: str | None = None  # whose first attempt is to be killed
    point: str | None = None
    only_asks: bool = False  # every attempt fails without running; a `verify` does run

    @property
    def cue(self) -> Path:
        """Holds the path of the step that is to be killed, once it is reached."""
        return Path(self.state, "cue")

    @property
    def killed(self) -> str | None:
        return (self.cue.read_text() or None) if self.cue.exists() else None


@contextmanager
def opened(stage: DrillSetup) -> Iterator[Services]:
    project = Path(stage.project)
    scratch = {
        "state_dir": stage.state,
        "database": None,
        "require_existing_ledger": False,
        "backend": None,
    }
    with open_services(
        project, read_settings(project).model_copy(update=scratch), create=True
    ) as services:
        services.ledger.on_finish = lambda _: None  # no other workflow follows a rehearsal
        runner: Any = _StagedRunner(services.runner, stage)
        yield replace(services, runner=runner, courier=_NoCourier(""))


def drive(services: Services, stage: DrillSetup) -> None:
    """Drives the execution until it ends or stops, with a stand-in for whatever it waits for."""

    def on_news() -> None:
        with suppress(Refused), services.ledger.editing(ID) as state:
            stand_in(state, services.clock.now(), stage.stubs, stage.failing)

    with noting_signals() as signals, services.as_engine(is_server=False) as owner:
        ForegroundRun(services, owner, ID, ACTOR, False, lambda: True).run(signals, on_news)
    if signals.interrupts or signals.told_to_stop:
        raise KeyboardInterrupt


class _NoCourier(Courier):
    def start(self, orders: str) -> None:
        """Sends nothing, since a rehearsal must alarm nobody."""


class _StagedRunner:
    def __init__(self, runner: Runner, stage: DrillSetup) -> None:
        self._runner = runner
        self._stage = stage

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def assign(self, launch: Launch) -> Launch:
        return self._runner.assign(launch._replace(queue=None))  # only here can it be killed

    def launch(self, launches: Collection[Launch]) -> None:
        for launch in map(self._with_stub, launches):
            stage = self._stage
            is_target = step_of(launch.step) == stage.step and not stage.cue.exists()
            if not (is_target and stage.point == Point.BEFORE):
                self._runner.launch([launch._replace(freezes_at_end=is_target)])
            if is_target:
                stage.cue.write_text(launch.step)
            while is_target and stage.point == Point.BEFORE:
                time.sleep(1)  # until it is killed

    def _with_stub(self, launch: Launch) -> Launch:
        if step_of(launch.step) == self._stage.failing and not launch.is_question:
            job = _FAILURE
        elif (stub := self._stage.stubs.get(step_of(launch.step))) is not None:
            job = _FAILURE if launch.is_question else Job(["/bin/sh", "-c", _WRITE_OUTPUT, stub])
        elif self._stage.only_asks and not launch.is_question:
            job = _FAILURE
        else:
            return launch
        return launch._replace(job=job, secrets={})
