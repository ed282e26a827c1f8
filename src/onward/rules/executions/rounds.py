"""A step with `repeat`: whether another round is due, and when."""

from onward.definitions.durations import format_duration
from onward.definitions.steps.repeat import MAX_ROUNDS
from onward.definitions.workflows.node import Node
from onward.errors import Refused
from onward.rules.executions.added_steps import add_round
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.template_scope import last_round, until_holds


def add_round_if_due(state: ExecutionState, loop: Node, now: float) -> bool:
    """Adds a round unless `until` holds, and tells whether it did. Call it between rounds.

    Raises Refused at the step's bound, or TemplateError.
    """
    repeat, step, last = loop.repeat, state.edit(loop), last_round(state, loop)
    assert repeat
    if last and until_holds(state, loop, last):
        return False
    # A manual retry starts both counts again.
    rounds, end = step.failures, (step.started_at or now) + (repeat.for_ or float("inf"))
    if rounds >= (repeat.max or MAX_ROUNDS):
        raise Refused(f"repeat.until did not hold in {rounds:,} round{'s' * (rounds > 1)}")
    if last and (last.finished_at or now) >= end:
        raise Refused(f"repeat.until did not hold within {format_duration(repeat.for_ or 0)}")
    step.failures += 1
    due_at = min((last.finished_at or now) + repeat.every, end) if last else now
    add_round(state, loop, due_at if due_at > now else None)
    return True
