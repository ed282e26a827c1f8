"""Which endings a flow's body may be told of.

A body, or the model behind it, is free to make a failed call again. So to tell it of a failure is
to allow a repeat, and a step that may have had its effect has to stay in doubt instead.
"""

from onward.definitions.workflows.node import Node
from onward.rules.executions.state import ExecutionState
from onward.rules.transitions import FINISHED, StepStatus


def may_be_told(state: ExecutionState, node: Node, at: float) -> bool:
    """Tells whether a step that stops short now may count as failed. If not, it is in doubt."""
    step = state.step(node)
    is_open = step.doubt is not None or (step.is_unclear and step.failures > 0)
    return not (is_open and is_guarded(state, node, at))


def is_guarded(state: ExecutionState, node: Node, at: float) -> bool:
    """Tells whether the step is unsafe to repeat, and a body may yet hear how it ends."""
    if not (node.is_unsafe and node.is_in_flow):
        return False
    is_late = state.is_overdue(at)
    return not (is_late or state.record.status in FINISHED) and node.phase == state.record.phase


def may_have_effects(call: Node) -> bool:
    """Tells whether any step in it is unsafe. A loop stands for items that are not in memory."""
    return any(n.is_unsafe or (n.loop and not n.idempotent) for n in call.with_descendants())


def has_no_result(state: ExecutionState, node: Node) -> bool:
    """Tells whether it is a call whose steps are all over, and whose output could not be made."""
    step = state.step(node)
    is_kept_back = node.is_call and step.status == StepStatus.FAILED and not step.is_tolerated
    return is_kept_back and node.is_group and all(map(state.index.has_ended, node.children))
