"""Adding steps to an execution while it runs. Each has its own record, key, log and recovery."""

from onward.definitions.workflows.plan import Node
from onward.rules.executions.state import ExecutionState
from onward.rules.transitions import StepStatus


def set_items(state: ExecutionState, loop: Node, items: dict[str, str]) -> None:
    """Makes these the steps inside `loop`, in this order. `items` has each one's JSON, by name.

    A step that it had before keeps its record, and so its result. One that it no longer has stays
    in the ledger, so that no number of an attempt is ever used twice.
    """
    for gone in state.plan.set_items(loop, items):
        state.edit(gone).position = None
    state.add_records(loop.with_descendants())
    for position, (item, value) in enumerate(zip(loop.children, items.values(), strict=True)):
        step = state.edit(item)
        if step.item not in (None, value) and loop.loop and loop.loop.key is None:
            for node in item.with_descendants():  # its number has passed to other work
                state.edit(node).generation += 1
                state.step(node).doubt = None
        if step.status != StepStatus.COMPLETED:
            step.item = value
        step.position = position
