"""A sample run of a workflow: one item in each loop, and one call of each kind in each flow."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from onward.definitions.steps.agent import Agent
from onward.definitions.toposort import order
from onward.definitions.workflows.calls import call_definition
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import ANY_ITEM
from onward.definitions.workflows.plan import Plan

_FUNCTION: dict[str, Any] = {"type": "python", "call": "any:function"}
_IDEMPOTENT = {**_FUNCTION, "idempotent": True}


def sample_run(definition: Definition) -> list[Node]:
    """Returns the steps in an order in which they could run. A group comes after its inside."""
    plan = Plan(definition)
    for node in plan.in_order():
        if node.loop:
            plan.set_items(node, [ANY_ITEM])
        elif node.is_flow:
            _add_calls(plan, node)
    if plan.undos:
        plan.set_undos([node for node in plan.in_order() if node.undo][::-1])

    def walk(nodes: Sequence[Node]) -> Iterator[Node]:
        for path in order({node.path: [need.path for need in node.needs] for node in nodes})[0]:
            yield from walk((node := plan.nodes[path]).children)
            yield node

    phases = dict.fromkeys(node.phase for node in plan.top)
    return [n for phase in phases for n in walk([top for top in plan.top if top.phase == phase])]


def hides_its_calls(node: Node | None) -> bool:
    """Tells whether it is a flow whose calls only its code knows. An agent lists its tools."""
    return bool(node and node.is_flow and not isinstance(node.step, Agent))


def _add_calls(plan: Plan, flow: Node) -> None:
    for name, step in _kinds_of_call(flow).items():
        definition = call_definition(step, lambda _: flow.definition)
        plan.add_call(flow, f"{flow.path}/{name}[{ANY_ITEM}]", definition)


def _kinds_of_call(flow: Node) -> dict[str, dict[str, Any]]:
    if not isinstance(flow.step, Agent):
        others = {"<with verify>": _FUNCTION | {"verify": _FUNCTION}, "<unmarked>": _FUNCTION}
        return {"<idempotent>": _IDEMPOTENT, **({} if flow.idempotent else others)}
    kinds: dict[str, dict[str, Any]] = {"turn": _IDEMPOTENT}
    if any(tool.approve for tool in flow.step.tools):
        kinds["approval"] = {"type": "manual_approval", "message": "May it?"}
    for tool in flow.step.tools:
        mark = {} if tool.idempotent is None else {"idempotent": tool.idempotent}
        name = re.sub(r"[^\w-]", "-", tool.module)[:100]
        kinds[name] = {"type": "sub_workflow", "module": tool.module, **mark}
    return kinds
