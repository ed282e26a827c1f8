"""`retry --latest`: giving an execution the definition that its files have now."""

import json
from typing import Any

from onward.definitions.inputs import bind_inputs
from onward.definitions.steps.defaults import how_it_runs
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import is_within
from onward.definitions.workflows.plan import Plan
from onward.errors import Conflict
from onward.rules.executions.reset import reset
from onward.rules.executions.state import ExecutionState
from onward.rules.transitions import DONE

_NO_BEARING_ON_A_RESULT = {
    "description",
    "idempotent",
    "verify",
    "retry",
    "timeout",
    "forEach",
    "continueOnFailure",
    "compensate",
    "pool",
    "maxTurns",
}
_CHECKED_BY_A_REPLAY = {"call", "with"}  # of a flow


def newer_calls(state: ExecutionState, start: str | None, latest: Plan) -> dict[str, Definition]:
    """Returns the latest definitions of the modules that flows have called, and that go on."""
    return {
        call.path: plan.definition
        for call in state.plan.nodes.values()
        if call.is_call and (plan := latest.newer.get(call.definition.hash))
        if is_within(start or "", call.path)
        or not (state.step(call).status in DONE or state.index.is_excused(call))
    }


def refuse_stale_results(state: ExecutionState, latest: Plan, kept: dict[Node, None]) -> None:
    """Raises Conflict if a result that the retry would keep is not what `latest` would give."""
    _inputs_for(state, latest)
    done = {
        n for n in kept if state.steps[n.path].status in DONE or state.steps[n.path].is_tolerated
    }
    for node in kept:
        for part in (*reversed(list(node.ancestors())), node):
            old = state.plan.nodes[part.path]
            if _essence(old, part in kept) != _essence(part, part in kept):
                raise _stale(part, f"the definition of step '{part.path}' has changed")
            known = {need.path for need in old.needs}
            if new := [need for need in part.needs if not (need in done or need.path in known)]:
                raise _stale(new[0], f"step '{part.path}' now follows '{new[0].path}'")
        if new := [child for child in node.children if child not in kept]:
            raise _stale(new[0], f"step '{node.path}' now includes '{new[0].path}'")


def _essence(node: Node, with_outputs: bool) -> Any:
    """Returns the part of a step's YAML that its result depends on."""
    left_out = _NO_BEARING_ON_A_RESULT
    left_out = left_out | _CHECKED_BY_A_REPLAY if node.is_flow and not with_outputs else left_out
    own = {key: value for key, value in node.tree.items() if key not in left_out}
    module = node.definition.trees[node.module.name] if node.module else {}
    return (
        own,
        how_it_runs(node.step),
        _list_of(node),
        module.get("inputs"),
        module.get("outputs") if with_outputs else None,
    )


def _list_of(node: Node) -> Any:
    loop = node.step.for_each
    return loop and (loop.items, loop.file, loop.key, loop.reading)


def _stale(node: Node, change: str) -> Conflict:
    return Conflict(
        f"{change}, so --latest cannot reuse its result; "
        f"add --from {node.path} to run from there, or leave out --latest"
    )


def _inputs_for(state: ExecutionState, plan: Plan) -> str:
    """Returns the execution's inputs, with the defaults of any that are new in the plan."""
    given, declared = json.loads(state.record.inputs), plan.workflow.inputs
    bound = bind_inputs(declared, {name: given[name] for name in declared if name in given})
    return json.dumps(given | bound)


def redefined_calls(state: ExecutionState, plan: Plan) -> list[Node]:
    calls = (node for node in plan.nodes.values() if node.is_call)
    return [call for call in calls if call.definition.hash != state.step(call).definition]


def change_plan(state: ExecutionState, plan: Plan) -> None:
    for call in redefined_calls(state, plan):
        state.edit(call).definition = call.definition.hash
        state.changes.plans.append(Plan(call.definition))
    state.record.inputs = _inputs_for(state, plan)
    state.record.definition = plan.definition.hash
    state.record.concurrency = plan.workflow.concurrency
    gone = [node for node in state.plan.nodes.values() if node.path not in plan.nodes]
    reset(state, gone, new_keys=True)  # their records stay, so that no attempt's number is reused
    for node in state.plan.nodes.values():
        if (
            node.loop
            and node.path in plan.nodes
            and _list_of(node) != _list_of(plan.nodes[node.path])
        ):
            state.edit(node).is_listed = False
    state.follow(plan)
