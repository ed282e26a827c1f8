"""Which steps are undone when an execution fails or is cancelled, and where that stops.

A step is undone if its undo is COMPLETED. Nothing else records it.
"""

import math

from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import MAIN, UNDO, undo_of
from onward.rules.executions.added_steps import set_undos
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.wording import listed, listed_paths
from onward.rules.records import Ending, StepRecord
from onward.rules.transitions import DONE, Status, StepStatus

_UNDOING_REASONS = ("step_failed", "timed_out", "requested")


def calls_for_undos(state: ExecutionState, ending: Ending) -> bool:
    """Tells whether there may be anything to undo, as the steps end in that way."""
    if state.plan.undos is None or ending.reason not in _UNDOING_REASONS:
        return False
    state.unfold()
    may_complete = any(n.undo for node in state.running for n in (node, *node.ancestors()))
    return bool(may_complete or state.undos or _not_lined_up(state) or past_undoing(state))


def line_up_undos(state: ExecutionState, *, past_doubt: bool = False) -> None:
    """Adds an undo for each completed step, latest first, as far back as that is safe."""
    state.unfold()
    ends = (_ended_at(state.step(node)) for node in unclear(state) if not past_doubt)
    since = max(ends, default=-math.inf)
    safe = [node for node in _not_lined_up(state) if _ended_at(state.step(node)) > since]
    set_undos(state, [*(undo.undoes for undo in state.undos if undo.undoes), *safe])


def has_begun_undoing(state: ExecutionState) -> bool:
    group = state.plan.undos
    return state.record.phase == UNDO or bool(group and state.step(group).started_at is not None)


def unclear(state: ExecutionState) -> list[Node]:
    """Returns the steps that may have had their effect. No step before one of them is undone."""
    steps = ((node, state.step(node)) for node in state.plan.in_order() if node.phase == MAIN)
    return [
        node
        for node, step in steps
        if step.is_unclear and (not node.idempotent or step.status == StepStatus.INTERRUPTED)
    ]


def left_standing(state: ExecutionState) -> list[Node]:
    """Returns the steps whose undo a person has given up, so that their effects stand."""
    skipped = (undo for undo in state.undos if state.step(undo).status == StepStatus.SKIPPED)
    return [undo.undoes for undo in skipped if undo.undoes]


def unfinished_undos(state: ExecutionState) -> list[Node]:
    return [undo for undo in state.undos if state.step(undo).status not in DONE]


def undone(state: ExecutionState, *, or_due: bool = False) -> list[Node]:
    """Returns the steps that have been undone and, with `or_due`, those that are yet to be."""
    statuses = ((undo.undoes, state.step(undo).status) for undo in state.undos)
    return [
        node
        for node, status in statuses
        if node and (status == StepStatus.COMPLETED or (or_due and status not in DONE))
    ]


def with_word_of_undos(state: ExecutionState, ending: Ending, now: float) -> Ending:
    """Says in the ending how far the undoing got, and notifies if that was not all the way."""
    state.unfold()
    unfinished = unfinished_undos(state)
    said = f"\nUndone: {listed(done)}." if (done := undone(state)) else ""
    if standing := left_standing(state):
        said += f"\nNot undone, as that was given up: {listed(standing)}."
    if left := [*(undo.undoes for undo in unfinished if undo.undoes), *_not_lined_up(state)]:
        step = state.step(at := next(iter(unfinished or unclear(state) or left)))
        reason, why = "cut_short", "it was cut short"
        if step.is_unclear:
            reason, why = "may_have_had_effect", f"'{at.path}' may have had its effect"
        elif step.status == StepStatus.FAILED:
            reason, why = "undo_failed", f"'{at.path}' failed"
        message = f"Undoing stopped, as {why}. It needs a person. Not undone: {listed(left)}."
        state.audit(now, "undo.stopped", reason, message, step=at)
        said += f"\n{message}"
    if forgotten := past_undoing(state):
        why = "Undoing left out steps that were due to run again, as their results are gone"
        message = f"{why}. It needs a person. Not undone: {listed_paths(forgotten)}."
        state.audit(now, "undo.stopped", "result_gone", message)
        said += f"\n{message}"
    return ending._replace(message=ending.message + said)


def ending_to_go_back_to(state: ExecutionState) -> Ending:
    """Returns how an execution ends, once the undoing that a person takes up again is over."""
    record = state.record
    ending = record.ending or Ending(Status.FAILED, "step_failed", "Its undos were retried.")
    if record.status in (Status.FAILED, Status.CANCELLED):
        ending = Ending(record.status, record.reason or "", record.message or "", ending.actor)
    return ending._replace(message=ending.message.partition("\n")[0])


def past_undoing(state: ExecutionState) -> list[str]:
    """Returns the steps that had their effect, but lost the result which their undo would need."""
    return sorted(step.path for step in state.window.records_within(None) if step.owes_undo)


def _not_lined_up(state: ExecutionState) -> list[Node]:
    """Returns the completed steps that have a `compensate` and no undo yet, latest first."""

    def inner_first(nodes: list[Node]) -> list[Node]:
        return [n for node in nodes for n in (*inner_first([*node.children]), node)]

    nodes = [
        node
        for node in inner_first([top for top in state.plan.top if top.phase == MAIN])
        if node.undo and state.step(node).status == StepStatus.COMPLETED
        if undo_of(node.path) not in state.plan.nodes
    ]
    return sorted(nodes, key=lambda node: _ended_at(state.step(node)))[::-1]


def _ended_at(step: StepRecord) -> float:
    return math.inf if step.finished_at is None else step.finished_at
