"""Parking a step: it holds no process and no slot, until a time or an answer.

Waits, approvals, events, the line for a pool, and the delay before a retry, a round or a `verify`
all come through here. Its record holds all that it waits for, so a restart finds it as it was.
"""

from onward.definitions.steps.control import Parking
from onward.definitions.workflows.node import Node
from onward.rules.executions.preparation import Preparing, TakePlace
from onward.rules.executions.state import ExecutionState
from onward.rules.transitions import StepStatus

STATUS_WHILE_PARKED = {
    Parking.BEFORE_START: StepStatus.PENDING,
    Parking.FOR_TIME: StepStatus.RUNNING,
    Parking.FOR_EVENT: StepStatus.RUNNING,
    Parking.FOR_PERSON: StepStatus.AWAITING_APPROVAL,
}


def park(state: ExecutionState, node: Node, parking: Parking, until: float | None) -> None:
    status = STATUS_WHILE_PARKED[parking]
    state.index.remove(node)
    step = state.edit(node)
    step.due_at, step.pool = until, None
    if step.status == status:
        state.index.add([node])
    else:
        state.move_step(node, status)


def take_place(state: ExecutionState, node: Node, now: float) -> Preparing[bool]:
    """Tells whether the step may have a process now. If not, it waits in its pool's line."""
    pool = state.pool_of(node)
    if pool is None or (yield from TakePlace(pool, state.record.id, node.path)):
        return True
    if state.step(node).pool != pool:
        step = state.edit(node)
        step.pool, step.waits_since = pool, now
    state.index.remove(node)
    state.index.add([node])
    return False


def leave_lines(state: ExecutionState) -> None:
    """Takes its steps out of the pools' lines, as none of them may start."""
    for node in (*state.parked(Parking.BEFORE_START), *state.index.ready):
        if state.step(node).pool:
            state.edit(node).pool = None


def awaited_pools(state: ExecutionState) -> set[str]:
    """Returns the pools that its steps wait for. It stops early, as a line may hold thousands."""
    known, found = {*state.plan.pools, state.record.pool} - {None}, set[str]()
    for node in state.parked(Parking.BEFORE_START):
        if found >= known:
            break
        found.update(filter(None, [state.step(node).pool]))
    return found


def is_delayed(state: ExecutionState, node: Node) -> bool:
    """Tells whether it is parked before its start, or was and now waits for a slot."""
    step = state.step(node)
    return step.status == StepStatus.PENDING and step.due_at is not None


def is_parked_after_start(state: ExecutionState, node: Node) -> bool:
    return node.parking is not None and node in state.parked(node.parking)
