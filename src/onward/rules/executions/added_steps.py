"""Adding steps to an execution while it runs. Each has its own record, key, log and recovery."""

from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import UNDOS
from onward.rules.executions.state import ExecutionState
from onward.rules.records import StepRecord
from onward.rules.transitions import StepStatus


def set_items(state: ExecutionState, loop: Node, items: dict[str, str]) -> None:
    """Makes these the steps inside `loop`, in this order. `items` has each one's JSON, by name.

    A step that it had before keeps its record, and so its result. One that it no longer has stays
    in the ledger, so that no number of an attempt is ever used twice. Unfold the loop first.
    """
    for gone in state.window.set_items(loop, items):
        _leave_line(state, gone)
        if gone.is_item:
            state.edit(gone).position = None
    for position, (item, value) in enumerate(zip(loop.children, items.values(), strict=True)):
        step = state.edit(item)
        if step.item not in (None, value) and loop.for_each and loop.for_each.key is None:
            for node in item.with_descendants():  # its number has passed to other work
                state.edit(node).generation += 1
                state.step(node).doubt = None
        if step.status != StepStatus.COMPLETED:
            step.item = value
        step.position = position


def append_items(state: ExecutionState, loop: Node, items: dict[str, str], first: int) -> None:
    """Adds items to a loop that never had any, in the ledger alone. Save before the loop starts."""
    state.window.leave_out_items(loop, len(items))
    for position, (name, value) in enumerate(items.items(), first):
        path = f"{loop.path}[{name}]"
        state.changes.steps[path] = StepRecord(path, item=value, position=position)


def add_round(state: ExecutionState, loop: Node, due_at: float | None) -> None:
    """Adds the next round of a step with `repeat`, which waits until that time."""
    whole = state.edit(loop)
    whole.rounds += 1
    nodes = state.window.append_item(loop, str(whole.rounds), whole.rounds - 1)
    step = state.edit(nodes[0])
    step.item = str(whole.rounds)
    if step.status == StepStatus.PENDING:
        step.due_at = due_at
    state.index.add_last(nodes)


def keep_calls(state: ExecutionState, flow: Node, count: int) -> None:
    """Leaves a flow its first few calls. The records of the others stay, as those of items do."""
    for call in state.plan.keep_calls(flow, count):
        state.edit(call).added_to = None
        for gone in call.with_descendants():
            _leave_line(state, gone)


def set_undos(state: ExecutionState, steps: list[Node]) -> None:
    """Makes these the steps that are undone, in this order. Unfold the execution first."""
    for undo in state.undos:
        state.edit(undo).added_to = None
        _leave_line(state, undo)
    state.window.set_undos(steps)
    for rank, undo in enumerate(state.undos):
        step = state.edit(undo)
        step.added_to, step.rank = UNDOS, rank


def _leave_line(state: ExecutionState, gone: Node) -> None:
    """A step that is gone would never come for its place, and hold up those behind it."""
    if state.step(gone).pool:
        state.edit(gone).pool = None
