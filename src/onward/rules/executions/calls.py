"""The calls of a flow: adding one, and what its body is told of each."""

import json
from collections.abc import Mapping
from typing import Any

from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import call_path, name_of_call
from onward.errors import Refused
from onward.flows.body import COMPLETED, FAILED, Answer, Recorded
from onward.rules.executions.conversation import Conversation
from onward.rules.executions.preparation import MakeCall, Preparing
from onward.rules.executions.reset import reset
from onward.rules.executions.state import ExecutionState
from onward.rules.transitions import DONE

MAX_CALLS = 10_000
_MAX_ARGUMENT_BYTES = 100_000_000  # of all calls of one flow
_MAX_LEVELS = 32
_SENT_ALONG_BYTES = 8_000_000  # of outputs; a body asks for the others one by one


def add_call(
    state: ExecutionState, flow: Node, talk: Conversation, call: Mapping[str, Any]
) -> Preparing[None]:
    """Adds the step that the body asks for. Raises Refused, having changed nothing."""
    name, arguments = call["name"], json.dumps(call["arguments"])
    if len(flow.children) >= MAX_CALLS:
        raise Refused(f"it is over the limit of {MAX_CALLS:,} calls in one flow")
    if talk.size + len(arguments) > _MAX_ARGUMENT_BYTES:
        raise Refused("the arguments of its calls are over the limit of 100 MB in all")
    if flow.path.count("/") >= _MAX_LEVELS:
        raise Refused(f"flows and modules nest deeper than the limit of {_MAX_LEVELS}")
    try:
        plan = yield from MakeCall(_with_mark(flow, call["step"]), flow.definition, state.record)
    except Refused as error:
        raise Refused(f"{name}: {error}") from None
    if plan.definition.hash not in state.plan.called:
        state.changes.plans.append(plan)
        state.changes.has_moved = True
    path = call_path(flow.path, name[:100], talk.calls_of[name[:100]])
    talk.calls_of[name[:100]] += 1
    talk.size += len(arguments)
    nodes = state.window.add_call(flow, path, plan.definition)
    if state.steps[path].digest not in (None, call["digest"]):  # its number passes to other work
        _begin_anew(state, nodes[0])
        nodes = [*nodes[0].with_descendants()]
    step = state.edit(nodes[0])
    step.added_to, step.rank = flow.path, nodes[0].rank
    step.definition, step.digest, step.item = plan.definition.hash, call["digest"], arguments
    state.index.add_last(nodes)


def history_of(state: ExecutionState, flow: Node) -> list[Recorded]:
    room, sent = _SENT_ALONG_BYTES, []
    for step in map(state.step, filter(state.index.has_ended, flow.children)):
        if (room := room - step.output_size) >= 0:
            sent.append(step)
    outputs = dict(zip((step.path for step in sent), state.window.outputs(sent), strict=True))
    return [
        (
            name_of_call(call.path),
            state.step(call).digest or "",
            answer_to(state, call, outputs[call.path]) if call.path in outputs else None,
        )
        for call in flow.children
    ]


def answer_to(state: ExecutionState, call: Node, output: str) -> Answer:
    """Returns what the body is told of a call that has ended, and has that output."""
    step = state.step(call)
    if step.status in DONE or call.continues_on_failure:
        return COMPLETED, output
    return FAILED, f"step '{call.path}' failed: {step.error}"


def _with_mark(flow: Node, step: Mapping[str, Any]) -> Mapping[str, Any]:
    """Gives the step its flow's `idempotent`, as a module's steps get their caller's."""
    is_passed = flow.control and flow.control.marks_its_steps and flow.marked is not None
    if not is_passed or step["type"] not in ("python", "sub_workflow"):
        return step
    return {**step, "idempotent": flow.idempotent and step.get("idempotent") is not False}


def _begin_anew(state: ExecutionState, call: Node) -> None:
    nodes = [*call.with_descendants()]
    for node in nodes:
        state.edit(node).generation += 1
    reset(state, nodes, new_keys=True, keeps_calls_of=call.parent)
