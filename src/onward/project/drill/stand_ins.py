"""What a drill does in place of people, senders of events and the passing of time."""

import json
from collections.abc import Iterator

from onward.definitions.steps.control import Parking
from onward.definitions.workflows.node import Node
from onward.project.drill.consent import Consent, step_of
from onward.rules.executions import answers, events
from onward.rules.executions.end_step import fail_step
from onward.rules.executions.flows import fail_flow
from onward.rules.executions.parking import park
from onward.rules.executions.state import ExecutionState

ACTOR = "drill"
_MAX_HURRIED_ROUNDS = 20


def stand_in(state: ExecutionState, now: float, consent: Consent, failing: str | None) -> None:
    for node in list(state.approvals):
        assert node.control
        by = (*node.control.answerers, ACTOR)[0]
        fields = json.loads(consent.stub_for(node.path) or "{}")
        answers.answer(state, by, now, node.path, True, "a drill", fields)
    if state.parked(Parking.FOR_EVENT):
        _send_one_event(state, now, consent)
    elif not (state.running or state.index.ready):
        _cut_a_wait_short(state, now, failing)


def fail_flows(state: ExecutionState, now: float, why: str) -> None:
    for flow in list(state.index.flows):
        if flow in state.index.flows:  # one inside another ends with it
            fail_flow(state, flow, now, why)


def _send_one_event(state: ExecutionState, now: float, consent: Consent) -> None:
    node = min(state.parked(Parking.FOR_EVENT), key=lambda n: state.step(n).started_at or 0)
    name = json.loads(state.step(node).inputs or "null")
    events.send(state, ACTOR, now, name, consent.stub_for(node.path) or "null", None)
    events.take_events(state, now, state.parked(Parking.FOR_EVENT))


def _cut_a_wait_short(state: ExecutionState, now: float, failing: str | None) -> None:
    waits = _waits(state, failing)
    if not (first := min(waits, key=lambda wait: state.step(wait[0]).due_at or 0, default=None)):
        return
    node, parking = first
    if parking is Parking.BEFORE_START and node.is_round and int(node.name) > _MAX_HURRIED_ROUNDS:
        error = (
            f"repeat.until did not hold in {_MAX_HURRIED_ROUNDS} rounds, and a drill does not "
            "wait between them; make it hold beforehand, or give the step --stub STEP=JSON"
        )
        fail_step(state, node, now, error)
    else:
        park(state, node, parking, now)


def _waits(state: ExecutionState, failing: str | None) -> Iterator[tuple[Node, Parking]]:
    """Yields waits, pauses between rounds, and the delays of a step that is made to fail."""
    for node in state.parked(Parking.FOR_TIME):
        yield node, Parking.FOR_TIME
    for node in state.parked(Parking.BEFORE_START):
        step = state.step(node)
        if step.due_at and ((node.is_round and not step.attempts) or step_of(node.path) == failing):
            yield node, Parking.BEFORE_START
