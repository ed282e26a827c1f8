"""`retry --latest`: giving an execution the definition that its files have now."""

import json
import re
from typing import Any

from onward.definitions.inputs import bind_inputs
from onward.definitions.scalars import texts_in
from onward.definitions.steps.defaults import how_it_runs
from onward.definitions.templates.date_filters import FILTERS
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import is_within
from onward.definitions.workflows.plan import Plan
from onward.errors import Conflict
from onward.rules.executions.reset import reset
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.template_scope import zone_in
from onward.rules.transitions import DONE, StepStatus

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
_DEPENDS_ON_ZONE = re.compile(rf"""(\||map\(\s*["'])\s*({"|".join(FILTERS)})\b|\bscheduledAt\b""")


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
            if _essence(state.plan, old, part in kept) != _essence(latest, part, part in kept):
                raise _stale(part, f"the definition of step '{part.path}' has changed")
            known = {need.path for need in old.needs}
            if new := [need for need in part.needs if not (need in done or need.path in known)]:
                raise _stale(new[0], f"step '{part.path}' now follows '{new[0].path}'")
            if known != {need.path for need in part.needs} and _was_passed_over(state, old):
                raise _stale(part, f"step '{part.path}' was skipped, and now follows other steps")
        if new := [child for child in node.children if child not in kept]:
            raise _stale(new[0], f"step '{node.path}' now includes '{new[0].path}'")


def _was_passed_over(state: ExecutionState, node: Node) -> bool:
    """Tells whether it was skipped because of the steps that it followed."""
    step, needs = state.step(node), [state.step(need) for need in node.needs]
    is_skipped = step.status == StepStatus.SKIPPED and not step.resolved_by
    return is_skipped and bool(needs) and all(need.skips_dependents for need in needs)


def _essence(plan: Plan, node: Node, with_outputs: bool) -> Any:
    """Returns the part of a step's YAML that its result depends on."""
    left_out = _NO_BEARING_ON_A_RESULT
    left_out = left_out | _CHECKED_BY_A_REPLAY if node.is_flow and not with_outputs else left_out
    own = {key: value for key, value in node.tree.items() if key not in left_out}
    module = node.definition.trees[node.module.name] if node.module else {}
    outputs = module.get("outputs") if with_outputs else None
    return (
        _with_zone(own, plan, node.home),
        node.step.uses_zone and zone_in(plan, node.home),
        how_it_runs(node.step),
        _list_of(plan, node),
        module.get("inputs"),
        _with_zone(outputs, plan, node),
    )


def _list_of(plan: Plan, node: Node) -> Any:
    loop = node.step.for_each
    return loop and _with_zone((loop.items, loop.file, loop.key, loop.reading), plan, node.home)


def _with_zone(part: Any, plan: Plan, module: Node | None) -> Any:
    return part, any(map(_DEPENDS_ON_ZONE.search, texts_in(part))) and zone_in(plan, module)


def _source_of_items(plan: Plan, loop: Node) -> Any:
    """Returns all that a loop's list depends on, as the modules around it give it its inputs."""
    return _list_of(plan, loop), [_essence(plan, group, False) for group in loop.ancestors()]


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
        new = plan.nodes.get(node.path) if node.loop else None
        if new and _source_of_items(state.plan, node) != _source_of_items(plan, new):
            state.edit(node).is_listed = False
    state.follow(plan)
