"""Parking a step: it holds no process and no slot, until a time or an answer.

Waits, approvals and the delay before a retry or a `verify` all come through here. The record of a
parked step holds only a status and a time, so a restart finds it as it was.
"""

from onward.definitions.steps.control import Parking
from onward.definitions.workflows.plan import Node
from onward.rules.executions.state import ExecutionState
from onward.rules.transitions import StepStatus

STATUS_WHILE_PARKED = {
    Parking.BEFORE_START: StepStatus.PENDING,
    Parking.FOR_TIME: StepStatus.RUNNING,
    Parking.FOR_PERSON: StepStatus.AWAITING_APPROVAL,
}


def park(state: ExecutionState, node: Node, parking: Parking, until: float | None) -> None:
    status = STATUS_WHILE_PARKED[parking]
    state.index.remove(node)
    step = state.edit(node)
    step.due_at = until
    if step.status == status:
        state.index.add([node])
    else:
        state.move_step(node, status)


def is_delayed(state: ExecutionState, node: Node) -> bool:
    """Tells whether it is parked before its start, or was and now waits for a slot."""
    step = state.step(node)
    return step.status == StepStatus.PENDING and step.due_at is not None


def is_parked_after_start(state: ExecutionState, node: Node) -> bool:
    return node.parking is not None and node in state.parked(node.parking)
