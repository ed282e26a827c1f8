"""Running a drill's execution: the real engine, with stand-ins for people, waits and stubs."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from onward.core.attempts import Job, Kind, Launch
from onward.definitions.settings.model import read_settings
from onward.definitions.steps.control import Parking
from onward.definitions.workflows.paths import undone_by
from onward.engine.run_modes import ForegroundRun
from onward.engine.services import Services
from onward.engine.signals import noting_signals
from onward.engine.wiring import open_services
from onward.errors import Refused
from onward.ledger.ledger import Ledger
from onward.project.drill.consent import Consent, step_of
from onward.project.drill.stand_ins import ACTOR, fail_flows, stand_in
from onward.project.step_views import StepViews
from onward.project.views import Step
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
    consent: Consent
    failing: str | None = None  # the step that fails without running, so that the undos do
    step: str | None = None  # whose first attempt is to be killed
    point: str | None = None
    asked: Sequence[str] = ()  # BEFORE is for the first step with a `verify` that is none of these
    only_asks: bool = False  # every attempt fails without running; a `verify` does run

    @property
    def cue(self) -> Path:
        """Holds the path of the step that is to be killed, once it is reached."""
        return Path(self.state, "cue")

    @property
    def killed(self) -> str | None:
        return (self.cue.read_text() or None) if self.cue.exists() else None

    @property
    def halt(self) -> Path:
        """Exists once a flow must go no further, and holds what the drill was refused, if any."""
        return Path(self.state, "halt")

    def raise_refusal(self) -> None:
        if self.halt.exists() and (why := self.halt.read_text()):
            raise Refused(why)

    @contextmanager
    def halting(self) -> Iterator[None]:
        """Notes a refusal, since a flow would catch the mere failure of its call."""
        try:
            yield
        except Refused as error:
            if not self.halt.exists():
                self.halt.write_text(f"{error} (a flow's calls are known only as it makes them)")


@contextmanager
def opened(setup: DrillSetup) -> Iterator[Services]:
    project = Path(setup.project)
    scratch = {
        "state_dir": setup.state,
        "database": None,
        "require_existing_ledger": False,
        "backend": None,
    }
    with open_services(
        project, read_settings(project).model_copy(update=scratch), create=True
    ) as services:
        services.ledger.on_finish = lambda _: None  # no other workflow follows a rehearsal
        runner: Any = _DrillRunner(services.runner, setup, services.ledger)
        yield replace(services, runner=runner, courier=_NoCourier(""))


def drive(services: Services, setup: DrillSetup) -> None:
    """Drives the execution until it ends or stops, with a stand-in for whatever it waits for."""

    def on_news() -> None:
        with suppress(Refused), services.ledger.editing(ID) as state:
            with setup.halting():
                setup.consent.require([*state.approvals, *state.parked(Parking.FOR_EVENT)])
            if setup.halt.exists():
                fail_flows(state, services.clock.now(), "the drill has halted it")
            stand_in(state, services.clock.now(), setup.consent, setup.failing)

    with noting_signals() as signals, services.as_engine(is_server=False) as owner:
        ForegroundRun(services, owner, ID, ACTOR, False, lambda: True).run(signals, on_news)
    if signals.interrupts or signals.told_to_stop:
        raise KeyboardInterrupt
    setup.raise_refusal()


class _NoCourier(Courier):
    def start(self, orders: str) -> None:
        """Sends nothing, since a rehearsal must alarm nobody."""


class _DrillRunner:
    def __init__(self, runner: Runner, setup: DrillSetup, ledger: Ledger) -> None:
        self._ledger = ledger
        self._runner = runner
        self._setup = setup

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def assign(self, launch: Launch) -> Launch:
        return self._runner.assign(launch._replace(queue=None))  # only here can it be killed

    def launch(self, launches: Collection[Launch]) -> None:
        setup = self._setup
        for launch in launches:
            if launch.number.kind is Kind.BODY:
                self._runner.launch([launch])
                continue
            if setup.consent.is_in_flow(launch.step) and not launch.is_question:
                self._vet(launch.step)
            job = self._stand_in_for(launch)
            is_target = job is None and self._is_target(launch)
            if job:
                self._runner.launch([launch._replace(job=job, secrets={})])
            elif not (is_target and setup.point == Point.BEFORE):
                self._runner.launch([launch._replace(freezes_at_end=is_target)])
            if is_target:
                setup.cue.write_text(launch.step)
            while is_target and setup.point == Point.BEFORE:
                time.sleep(1)  # until it is killed

    def _vet(self, path: str) -> None:
        """Halts the flows at a call that may not run, which nobody could know of beforehand."""
        if self._setup.only_asks:
            self._setup.halt.touch()
        elif not self._step(path).idempotent:
            with self._setup.halting():
                self._setup.consent.require_allowed([path])

    def _step(self, path: str) -> Step:
        return StepViews(self._ledger, self._ledger.record_of(ID)).at([path])[0]

    def _is_target(self, launch: Launch) -> bool:
        setup, name = self._setup, step_of(launch.step)
        if setup.point is None or setup.cue.exists():
            return False
        if setup.point != Point.BEFORE:
            return name == setup.step
        is_due = name not in setup.asked and bool(undone_by(name)) == bool(setup.failing)
        return is_due and self._step(launch.step).has_verify

    def _stand_in_for(self, launch: Launch) -> Job | None:
        setup = self._setup
        if setup.halt.exists() and setup.consent.is_in_flow(launch.step):
            return _FAILURE
        if step_of(launch.step) == setup.failing and not launch.is_question:
            return _FAILURE
        if (stub := setup.consent.stub_for(launch.step)) is not None:
            return _FAILURE if launch.is_question else Job(["/bin/sh", "-c", _WRITE_OUTPUT, stub])
        return _FAILURE if setup.only_asks and not launch.is_question else None
