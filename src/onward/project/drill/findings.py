"""What a rehearsal shows, set beside the clean run."""

import hashlib
import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from onward.core.paths import artifacts_folder
from onward.definitions.steps.base import ProcessStep
from onward.definitions.workflows.node import Node
from onward.project.drill.consent import Consent
from onward.project.drill.stubs import Point
from onward.rules.executions.sample import hides_its_calls
from onward.rules.executions.state import ExecutionState
from onward.rules.records import Event
from onward.rules.transitions import Status, StepStatus


class Result(NamedTuple):
    """What one step did in one run."""

    attempts: int
    seconds: float
    output: Any
    artifacts: Mapping[str, str]  # by file, its digest


def results_of(state: ExecutionState, consent: Consent) -> dict[str, Result]:
    """Returns the results of the steps that completed, less whatever names this run."""
    results = {}
    state.unfold()
    for node in state.plan.in_order():
        step = state.step(node)
        if consent.really_runs(node) and step.status == StepStatus.COMPLETED:
            assert isinstance(node.step, ProcessStep)
            text = step.output_text.replace(state.folder, "")
            if node.step.idempotency_key is None and step.idempotency_key:
                text = text.replace(step.idempotency_key, "KEY")
            output = json.loads(text)
            folder = artifacts_folder(state.folder, node.path)
            results[node.path] = Result(
                attempts=step.attempts,
                seconds=(step.finished_at or 0) - (step.started_at or 0),
                output=node.step.answer_part(output) if isinstance(output, dict) else output,
                artifacts={
                    file: _digest(f"{folder}/{file}") for file in json.loads(step.artifacts)
                },
            )
    return results


def _digest(path: str) -> str:
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def about_answer(
    state: ExecutionState, event: Event, point: Point, is_first_run: bool
) -> Iterator[str]:
    if (answer := event.reason) == "no_answer":
        yield f"its verify gave no answer: {event.message.partition('gave no answer: ')[2]}"
    elif answer == "false" and point == Point.AFTER:
        yield "its verify said false, though the step had run to its end"
    elif answer == "true" and point == Point.BEFORE and is_first_run:
        yield "its verify said true before the step ran (or an earlier run left that effect)"
    elif answer == "true" and state.steps[event.step or ""].lacks_output:
        yield "its verify gave no output, and the step's output is used later"


def left_to_judge(answer: str | None, point: Point) -> Iterator[str]:
    """Yields what a person has to confirm, as only they know how far the step had got."""
    if point == Point.DURING and answer == "false":
        yield "check that the killed attempt had no effect, as its verify said"
    elif point == Point.DURING and answer == "true":
        yield "check that its verify saw this attempt's effect, and not an earlier run's"


def about_failures(state: ExecutionState, clean: Collection[str]) -> Iterator[str]:
    if state.record.status == Status.FAILED and state.record.reason != "items_failed":
        yield f"it failed after the crash: {state.record.message}"
        return
    for node in (node for node in state.plan.in_order() if node.path in clean):
        if (step := state.step(node)).status != StepStatus.FAILED:
            continue
        if any(n.continues_on_failure for n in (node, *node.ancestors())):
            yield f"'{node.path}' failed after the crash, behind continueOnFailure: {step.error}"
        elif any(n.is_flow for n in node.ancestors()):
            yield f"'{node.path}' failed after the crash, and its flow went on: {step.error}"


def about_undos(state: ExecutionState) -> Iterator[str]:
    for undo in state.undos:
        if (step := state.step(undo)).status == StepStatus.FAILED:
            yield f"'{undo.path}' failed: {step.error}"


def must_repeat_alike(node: Node) -> bool:
    """Tells whether a second run owes the clean run's result. A round looks for what changes."""
    if node.is_call and not hides_its_calls(node.parent):
        return False  # an agent's turn: a model may well answer otherwise
    return node.idempotent and not any(n.is_round for n in (node, *node.ancestors()))


def about_repeat(path: str, clean: Result, again: Result) -> Iterator[str]:
    marked = f"'{path}' is marked idempotent, but"
    if again.output != clean.output:
        yield f"{marked} its output was {_brief(again.output)}, not {_brief(clean.output)}"
    files = {*clean.artifacts, *again.artifacts}
    if other := sorted(f for f in files if clean.artifacts.get(f) != again.artifacts.get(f)):
        yield f"{marked} these artifacts differ: {', '.join(other[:5])}"


def _brief(value: Any) -> str:
    return repr(value)[:80]
