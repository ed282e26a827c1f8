"""The shape of a workflow: which steps it has, what is inside each, and what each waits for."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from onward.definitions.steps.control import Parking
from onward.definitions.workflows.plan import Node, Plan


class PlannedStep(NamedTuple):
    """What the definition says of a step, whether or not it has run."""

    path: str
    type: str
    phase: str
    idempotent: bool
    has_verify: bool
    is_module: bool
    is_loop: bool
    is_wait: bool
    is_process: bool
    output_is_used: bool
    approvers: tuple[str, ...]


class Outline:
    """Describes a plan by the paths of its steps.

    A loop can have 500,000 items, so a step is described only when it is asked for.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.paths: Collection[str] = plan.nodes.keys()
        self.top = [node.path for node in plan.top]

    def step(self, path: str) -> PlannedStep:
        """Raises NotFound, with a suggestion, if there is no such step."""
        node = self._plan.find(path)
        return PlannedStep(
            path=node.path,
            type=node.step.type,
            phase=node.phase,
            idempotent=node.idempotent,
            has_verify=bool(node.step.verify),
            is_module=bool(node.module),
            is_loop=bool(node.loop),
            is_wait=node.parking is Parking.FOR_TIME,
            is_process=node.is_process,
            output_is_used=node.output_is_used,
            approvers=tuple(node.control.answerers) if node.control else (),
        )

    def inside(self, path: str) -> list[str]:
        """Returns the steps of a module, or the items of a loop."""
        return [child.path for child in self._plan.nodes[path].children]

    def in_order(self) -> Iterator[PlannedStep]:
        return (self.step(node.path) for node in self._plan.in_order())

    def edges(self) -> Iterator[tuple[str, str]]:
        """Pairs each step with one that waits for it. A module is replaced by its own steps."""
        for node in self._plan.nodes.values():
            for need in node.needs:
                yield from ((a, b) for a in _rim(need, "dependants") for b in _rim(node, "needs"))


def _rim(node: Node, side: str) -> Iterator[str]:
    """Yields the steps within a module that have nothing on that side: its first, or its last."""
    if not node.module:
        yield node.path
    for child in node.children:
        if not getattr(child, side):
            yield from _rim(child, side)
