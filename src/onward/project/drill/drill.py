"""A drill: one clean run, and a run for each point at which a step is killed."""

import json
import math
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import MAIN, UNDO, UNDOS, undo_of, undone_by
from onward.engine.services import Services
from onward.engine.signals import noting_signals
from onward.engine.submission import Submission
from onward.errors import OnwardError
from onward.project.drill.consent import agree, step_of
from onward.project.drill.findings import (
    Result,
    about_answer,
    about_failures,
    about_repeat,
    about_undos,
    left_to_judge,
    must_repeat_alike,
    results_of,
)
from onward.project.drill.stand_ins import ACTOR
from onward.project.drill.stubs import ID, DrillSetup, Point, drive, opened
from onward.project.rare_views import Rehearsal
from onward.rules.executions.manual_retry import plan_retry
from onward.rules.executions.sample import hides_its_calls, sample_run
from onward.rules.executions.state import ExecutionState
from onward.rules.transitions import Status, StepStatus
from onward.runners.kill_tree import crashable, has_frozen_child


class Drill:
    def __init__(
        self, project: Path, wanted: Submission, allowed: Collection[str], stubs: Mapping[str, str]
    ) -> None:
        """Raises Refused unless every step is idempotent, allowed or stubbed."""
        self._project, self._wanted = project, wanted
        nodes = [n for n in sample_run(wanted.plan.definition) if not hides_its_calls(n.parent)]
        steps = {step_of(node.path): node for node in nodes if not node.is_group}
        flows = [step_of(node.path) for node in nodes if node.is_flow]
        self._hides_calls = any(map(hides_its_calls, nodes))
        self._consent = agree(steps, flows, self._hides_calls, allowed, stubs)
        self._steps = {
            name: node for name, node in steps.items() if self._consent.really_runs(node)
        }
        self._have_run: set[str] = set()
        self._clean: dict[str, Result] = {}

    def rehearsals(self) -> Iterator[Rehearsal]:
        yield from self._ask_before(None)
        state = self._run_clean(None)
        if state.record.status != Status.COMPLETED and state.record.reason != "items_failed":
            raise OnwardError(
                f"with no crash it ends {state.record.status}: {state.record.message}"
            )
        made = [node for node in state.plan.in_order() if self._consent.is_in_flow(node.path)]
        calls = [step_of(node.path) for node in made if self._consent.really_runs(node)]
        yield from self._kill_in([*(n for n in self._steps if not undone_by(n)), *calls], None)
        paths = [node.path for node in made] + [undo_of(node.path) for node in made if node.undo]
        undos = [name for name in self._steps if undone_by(name)]
        undos += (step_of(p) for p in paths if undone_by(p) and not self._consent.stub_for(p))
        failing = _last_that_can_fail(state)
        if undos and failing:
            yield from self._ask_before(failing)
            for finding in about_undos(self._run_clean(failing)):
                raise OnwardError(f"with no crash {finding}")
        yield from self._kill_in(undos, failing)
        for name in self._consent.of_calls:  # it may be mistyped, or on a branch not taken
            if not any(self._consent.covers(name, path) for path in (*paths, *self._steps)):
                yield Rehearsal(name, None, "not_reached")

    def _ask_before(self, failing: str | None) -> Iterator[Rehearsal]:
        """Asks each verify before its step has run, while the effect has yet to happen."""
        known = {n for n, node in self._steps.items() if node.verify}
        known, asked = {n for n in known if bool(undone_by(n)) == bool(failing)}, list[str]()
        while self._hides_calls or known.difference(asked):
            if not (rehearsal := self._rehearse(None, Point.BEFORE, failing, asked)):
                return
            asked.append(step_of(rehearsal.step))
            yield rehearsal

    def _run_clean(self, failing: str | None) -> ExecutionState:
        with self._scratch_run(failing) as (setup, services):
            drive(services, setup)
            state = services.ledger.load(ID)
            self._clean = results_of(state, self._consent)
        return state

    def _kill_in(self, names: list[str], failing: str | None) -> Iterator[Rehearsal]:
        reached = set(map(step_of, self._clean))
        for name in dict.fromkeys(names):
            for point in (Point.DURING, Point.AFTER):
                if not (rehearsal := name in reached and self._rehearse(name, point, failing)):
                    yield Rehearsal(name, None, "not_reached")
                    break
                yield rehearsal

    @contextmanager
    def _scratch_run(self, failing: str | None) -> Iterator[tuple[DrillSetup, Services]]:
        with tempfile.TemporaryDirectory(prefix="onward-drill-") as state:
            setup = DrillSetup(str(self._project), state, self._consent, failing)
            with opened(setup) as services:
                services.submitter.submit(self._wanted, ID, None, ACTOR)
                yield setup, services

    def _rehearse(
        self, name: str | None, point: Point, failing: str | None, asked: Sequence[str] = ()
    ) -> Rehearsal | None:
        had_run, clean = set(self._have_run), self._clean
        with self._scratch_run(failing) as (setup, services):
            path = _crash(setup._replace(step=name, point=point, asked=asked), clean)
            setup.raise_refusal()
            services.orphans.record()
            self._have_run |= {step_of(a.step) for a in services.ledger.executions.attempts(ID)}
            if path is None:
                return None
            with opened(setup._replace(only_asks=point == Point.BEFORE)) as recovering:
                reason = _recover(recovering, setup)
            state = services.ledger.load(ID)
            answers = services.ledger.audit.events(type="verify.answered", execution=ID).items
            results = results_of(state, self._consent)
        said = next((event for event in answers if event.step == path), None)
        answer = said.reason if said else None
        twice = [p for p in results if p in clean and results[p].attempts > clean[p].attempts]
        is_first_run = step_of(path) not in had_run
        findings = list(about_answer(state, said, point, is_first_run)) if said else []
        for repeated in (p for p in twice if must_repeat_alike(state.plan.nodes[p])):
            findings += about_repeat(repeated, clean[repeated], results[repeated])
        if point != Point.BEFORE and failing:
            findings += (f"after the crash {finding}" for finding in about_undos(state))
        elif point != Point.BEFORE:
            findings += about_failures(state, clean)
        outcome = "stopped" if reason else "resumed"
        remarks = tuple(findings), tuple(left_to_judge(answer, point))
        return Rehearsal(path, point.value, outcome, reason, answer, tuple(twice), *remarks)


def _last_that_can_fail(state: ExecutionState) -> str | None:
    """Returns the step whose failure would have the most steps undone."""
    fatal = [
        node
        for node in state.plan.in_order()
        if node.phase == MAIN and node.is_process
        if state.step(node).status == StepStatus.COMPLETED
        if not any(map(_goes_on_past_failures, (node, *node.ancestors())))
    ]
    last = max(fatal, key=lambda node: state.step(node).finished_at or 0, default=None)
    return step_of(last.path) if last else None


def _goes_on_past_failures(node: Node) -> bool:
    return node.continues_on_failure or bool(node.loop and node.loop.tolerate_failures)


def _crash(setup: DrillSetup, clean: Mapping[str, Result]) -> str | None:
    """Returns the path of the step that it killed, if that was reached."""
    argv = [sys.executable, "-P", "-m", "onward.project.drill", json.dumps(setup)]
    with noting_signals() as signals, crashable(argv, Path(setup.project)) as engine:

        def wait_for(condition: Callable[[], object]) -> None:
            while not condition() and engine.poll() is None:
                if signals.interrupts or signals.told_to_stop:
                    raise KeyboardInterrupt
                time.sleep(0.002)

        wait_for(lambda: setup.killed)
        if engine.poll():
            raise OnwardError(f"the drill's engine exited with {engine.returncode}")
        if (path := setup.killed) and setup.point != Point.BEFORE:
            half = clean[path].seconds / 2 if path in clean else 0
            kill_at = time.monotonic() + (half if setup.point == Point.DURING else math.inf)
            wait_for(lambda: time.monotonic() >= kill_at or has_frozen_child(engine))
    return path


def _recover(services: Services, setup: DrillSetup) -> str | None:
    """Returns why it stopped. A retry that repeats nothing unsafe then tests the marks."""
    drive(services, setup)
    state = services.ledger.load(ID)
    if state.record.auto_resumes or state.record.status != Status.INTERRUPTED:
        return None
    start = UNDOS if state.record.phase == UNDO else None
    if not plan_retry(state, start, None).repeats:
        services.interventions.retry(ID, start, None, ACTOR, force=False, revision=None)
        drive(services, setup)
    return state.record.reason
