"""A drill: one clean run, and a run for each point at which a step is killed."""

import json
import math
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from onward.definitions.steps.control import Parking
from onward.definitions.workflows.node import Node
from onward.engine.services import Services
from onward.engine.signals import noting_signals
from onward.engine.submission import Submission
from onward.errors import OnwardError, Refused, did_you_mean
from onward.project.drill.findings import (
    Result,
    about_answer,
    about_repeat,
    left_to_judge,
    results_of,
)
from onward.project.drill.stubs import ACTOR, ID, DrillSetup, Point, drive, opened, step_of
from onward.project.views import Rehearsal
from onward.rules.executions.explain import innermost_in_order
from onward.rules.executions.manual_retry import plan_retry
from onward.rules.executions.state import ExecutionState
from onward.rules.transitions import Status
from onward.runners.kill_tree import crashable, has_frozen_child


class Drill:
    def __init__(
        self, project: Path, wanted: Submission, allowed: Collection[str], stubs: Mapping[str, str]
    ) -> None:
        """Raises Refused unless every step is idempotent, allowed or stubbed."""
        self._project, self._wanted, self._stubs = project, wanted, stubs
        nodes = innermost_in_order(wanted.plan.definition)
        steps = {step_of(node.path): node for node in nodes}
        _validate_consent(steps, allowed, stubs)
        self._steps = {
            name: node for name, node in steps.items() if node.is_process and name not in stubs
        }
        self._have_run: set[str] = set()
        self._clean: dict[str, Result] = {}

    def rehearsals(self) -> Iterator[Rehearsal]:
        # These come first, while the effects that they ask about have yet to happen.
        for name in (name for name, node in self._steps.items() if node.verify):
            yield from self._rehearse(name, Point.BEFORE)
        with self._staged() as (_, services):
            drive(services)
            state = services.ledger.load(ID)
            self._clean = results_of(state, self._stubs)
        if state.record.status != Status.COMPLETED and state.record.reason != "items_failed":
            raise OnwardError(
                f"with no crash it ends {state.record.status}: {state.record.message}"
            )
        reached = set(map(step_of, self._clean))
        for name in self._steps:
            if name in reached:
                yield from self._rehearse(name, Point.DURING)
                yield from self._rehearse(name, Point.AFTER)
            else:
                yield Rehearsal(name, None, "not_reached")

    @contextmanager
    def _staged(self) -> Iterator[tuple[DrillSetup, Services]]:
        with tempfile.TemporaryDirectory(prefix="onward-drill-") as state:
            stage = DrillSetup(str(self._project), state, self._stubs)
            with opened(stage) as services:
                services.submitter.submit(self._wanted, ID, None, ACTOR)
                yield stage, services

    def _rehearse(self, name: str, point: Point) -> Iterator[Rehearsal]:
        is_first_run, clean = name not in self._have_run, self._clean
        with self._staged() as (stage, services):
            path = _crash(stage._replace(step=name, point=point), clean)
            services.orphans.record()
            self._have_run |= {step_of(a.step) for a in services.ledger.executions.attempts(ID)}
            if path is None:
                return
            with opened(stage._replace(only_asks=point == Point.BEFORE)) as recovering:
                reason = _recover(recovering)
            state = services.ledger.load(ID)
            answers = services.ledger.audit.events(type="verify.answered", execution=ID).items
            results = results_of(state, self._stubs)
        said = next((event for event in answers if event.step == path), None)
        answer = said.reason if said else None
        twice = [p for p in results if p in clean and results[p].attempts > clean[p].attempts]
        findings = list(about_answer(state, said, point, is_first_run)) if said else []
        for repeated in (p for p in twice if state.plan.nodes[p].idempotent):
            findings += about_repeat(repeated, clean[repeated], results[repeated])
        if point != Point.BEFORE and _has_failed(state):
            findings.append(f"it failed after the crash: {state.record.message}")
        outcome = "stopped" if reason else "resumed"
        remarks = tuple(findings), tuple(left_to_judge(answer, point))
        yield Rehearsal(path, point.value, outcome, reason, answer, tuple(twice), *remarks)


def _has_failed(state: ExecutionState) -> bool:
    return state.record.status == Status.FAILED and state.record.reason != "items_failed"


def _validate_consent(
    steps: Mapping[str, Node], allowed: Collection[str], stubs: Collection[str]
) -> None:
    def is_within(name: str, outer: str) -> bool:
        return f"{name}/".startswith(f"{outer}/")

    for name in (name for name in allowed if not any(is_within(step, name) for step in steps)):
        raise Refused(f"no step is named '{name}'{did_you_mean(name, steps)}")
    processes = {name for name, node in steps.items() if node.is_process}
    for name in (name for name in stubs if name not in processes):
        hint = did_you_mean(name, processes)
        raise Refused(f"no step that runs a process is named '{name}'{hint}")
    unsafe = [
        name
        for name, node in steps.items()
        if (node.is_unsafe or node.parking is Parking.FOR_PERSON) and name not in stubs
    ]
    if left := [name for name in unsafe if not any(is_within(name, outer) for outer in allowed)]:
        raise Refused(
            "a drill really runs steps and gives approvals, many times over, and these are not "
            f"marked idempotent: {', '.join(left[:20])}; give each --allow STEP or --stub STEP=JSON"
        )


def _crash(stage: DrillSetup, clean: Mapping[str, Result]) -> str | None:
    """Returns the path of the step that it killed, if that was reached."""
    argv = [sys.executable, "-P", "-m", "onward.project.drill", json.dumps(stage)]
    with noting_signals() as signals, crashable(argv, Path(stage.project)) as engine:

        def wait_for(condition: Callable[[], object]) -> None:
            while not condition() and engine.poll() is None:
                if signals.interrupts or signals.told_to_stop:
                    raise KeyboardInterrupt
                time.sleep(0.002)

        wait_for(lambda: stage.killed)
        if engine.poll():
            raise OnwardError(f"the drill's engine exited with {engine.returncode}")
        if (path := stage.killed) and stage.point != Point.BEFORE:
            half = clean[path].seconds / 2 if path in clean else 0
            kill_at = time.monotonic() + (half if stage.point == Point.DURING else math.inf)
            wait_for(lambda: time.monotonic() >= kill_at or has_frozen_child(engine))
    return path


def _recover(services: Services) -> str | None:
    """Returns why it stopped. A retry that repeats nothing unsafe then tests the marks."""
    drive(services)
    state = services.ledger.load(ID)
    if state.record.auto_resumes or state.record.status != Status.INTERRUPTED:
        return None
    if not plan_retry(state, None, None).repeats:
        services.interventions.retry(ID, None, None, ACTOR, force=False, revision=None)
        drive(services)
    return state.record.reason
