"""What the rest of a workflow reads of one step's output."""

from typing import NamedTuple

from onward.definitions.templates.render import Reference, tags_using, templates_in
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.plan import Plan


class Reader(NamedTuple):
    step: str | None  # None for the outputs of the workflow or the module
    tag: str


def readers_of(plan: Plan, node: Node) -> list[Reader]:
    """Returns each tag that reads the output of the step or, for an item, that of its loop."""
    node = node.parent if node.is_item and node.parent else node
    if node.is_call or node.undoes:
        return []
    module, beside = (node.parent.module, node.parent.children) if node.parent else (None, plan.top)
    texts = [(other.path, text) for other in beside for _, text in other.step.templates()]
    outputs = [(None, text) for _, text in templates_in((module or plan.workflow).outputs, ())]
    wanted = Reference("steps", node.step.id, "output")
    found = (Reader(at, tag) for at, text in (*texts, *outputs) for tag in tags_using(text, wanted))
    return list(dict.fromkeys(found))
