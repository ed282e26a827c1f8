"""The calls of a flow: adding one, and what its body is told of each."""

import json
from collections.abc import Mapping
from typing import Any

from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import call_path, name_of_call
from onward.definitions.workflows.plan import Plan
from onward.errors import Refused
from onward.flows.body import COMPLETED, FAILED, Answer, Recorded
from onward.rules.executions.conversation import Conversation
from onward.rules.executions.preparation import MakeCall, Preparing
from onward.rules.executions.reset import reset
from onward.rules.executions.state import ExecutionState
from onward.rules.records import Doubt, StepRecord
from onward.rules.transitions import DONE, StepStatus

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
    plan = yield from _plan_of(state, flow, name, call["step"])
    path = call_path(flow.path, name[:100], talk.calls_of[name[:100]])
    talk.calls_of[name[:100]] += 1
    talk.size += len(arguments)
    nodes = state.window.add_call(flow, path, plan.definition)
    if _is_other_work(state.steps[path], call):
        _begin_anew(state, nodes[0])
        nodes = [*nodes[0].with_descendants()]
    step = state.edit(nodes[0])
    step.added_to, step.rank = flow.path, nodes[0].rank
    step.definition, step.digest, step.item = plan.definition.hash, call["digest"], arguments
    state.index.add_last(nodes)


def take_new_keys(
    state: ExecutionState, call: Node, keys: Mapping[str, Any], arguments: Any, now: float
) -> Preparing[None]:
    """Gives a call that is to run again the keys and any arguments it has now. Raises Refused."""
    assert call.parent
    step = state.step(call)
    if step.status != StepStatus.PENDING or not call.is_process:
        return
    if arguments is not None:
        state.edit(call).item = json.dumps(arguments)
    plan = yield from _plan_of(state, call.parent, name_of_call(call.path), keys)
    like = plan.top[0]
    # Its retry was allowed on the understanding that its verify is asked first.
    drops_question = step.doubt and not like.verify
    if plan.definition.hash == step.definition or not like.is_process or drops_question:
        return
    state.index.remove(call)
    state.plan.replace_call(call, plan.definition)
    state.edit(call).definition = plan.definition.hash
    if like.verify and not call.verify and step.idempotency_key is not None:
        step.doubt = Doubt(StepStatus.FAILED, now, step.idempotency_key, step.resets)


def _plan_of(
    state: ExecutionState, flow: Node, name: str, step: Mapping[str, Any]
) -> Preparing[Plan]:
    try:
        plan = yield from MakeCall(_with_mark(flow, step), flow.definition, state.record)
    except Refused as error:
        raise Refused(f"{name}: {error}") from None
    state.changes.plans.append(plan)  # even one that it has called before may have been pruned
    state.changes.has_moved |= plan.definition.hash not in state.plan.called
    return plan


def _is_other_work(before: StepRecord, call: Mapping[str, Any]) -> bool:
    """Tells whether the call's path was that of another, which a retry has taken off the record."""
    if before.digest is None:
        return False
    return (before.digest, json.loads(before.item or "")) != (call["digest"], call["arguments"])


def history_of(state: ExecutionState, flow: Node) -> list[Recorded]:
    room, sent = _SENT_ALONG_BYTES, []
    for step in map(state.step, filter(state.index.has_ended, flow.children)):
        if (room := room - step.output_size) >= 0:
            sent.append(step)
    outputs = dict(zip((step.path for step in sent), state.window.outputs(sent), strict=True))
    return [
        (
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
    state.window.unfold(call)
    nodes = [*call.with_descendants()]
    for node in nodes:
        state.edit(node).generation += 1
    reset(state, nodes, new_keys=True, keeps_calls_of=call.parent)
