"""A flow's body: hearing it, answering it, and starting and letting go of its process.

The body has no effects, so nothing of it is committed but its calls and its end. It is started
whenever the flow can go on and has none.
"""

import json
from collections import Counter
from itertools import chain
from typing import Any

from onward.core.attempts import AttemptNumber, Job, Kind, Launch, Outcome, Receipt
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import is_within, name_of_call
from onward.errors import Refused
from onward.flows.current import IN_BODY
from onward.rules.executions.calls import add_call, answer_to, history_of, take_new_keys
from onward.rules.executions.conversation import Conversation
from onward.rules.executions.end_execution import stop_for_a_person
from onward.rules.executions.end_step import close_given_up, end_step, fail_step, withdraw
from onward.rules.executions.preparation import Preparing
from onward.rules.executions.state import ExecutionState, mark_of
from onward.rules.executions.template_scope import stand_ins
from onward.rules.transitions import StepStatus

CHANGED = "flow_changed"

_MAX_DEATHS = 3
_LINGER_SECONDS = 0.5  # a replay for each short wait would cost more with every call
_SHOWN_CHARACTERS = 250
# The seed gives a set's members the same order in every run of the body.
_VARIABLES = {"PYTHONHASHSEED": "0", IN_BODY: "1"}


def hear_bodies(state: ExecutionState, now: float) -> Preparing[None]:
    """Adds the calls that bodies have made, and ends the flows whose bodies have ended."""
    for flow, talk in list(state.conversations.items()):
        try:
            while talk.heard and state.record.owner and flow in state.index.flows:
                yield from _hear(state, flow, talk, talk.heard.popleft(), now)
        except Refused as error:
            fail_flow(state, flow, now, str(error))
        if talk.receipt and state.record.owner and flow in state.index.flows:
            del state.conversations[flow]
            _take_receipt(state, flow, talk.receipt, now)


def tend_bodies(state: ExecutionState, now: float, most: float) -> bool:
    """Answers the bodies whose calls have ended, lets go of idle ones, and starts up to `most`.

    A body that waits for a flow which has none is idle, so flows within flows get their turn.
    Returns whether it has failed a flow that was too late for a body.
    """
    for flow, talk in list(state.conversations.items()):
        if flow not in state.index.flows:
            del state.conversations[flow]
        elif talk.awaited is not None:
            _answer_or_let_go(state, flow, talk, flow.children[talk.awaited], now)
    has_failed = False
    for flow in list(state.index.flows):
        if len(state.conversations) >= most:
            break
        if flow not in state.index.flows or flow in state.conversations or state.is_waiting(flow):
            continue
        if (deadline := state.step(flow).due_at) is not None and deadline <= now:
            fail_flow(state, flow, now, "timed out")
            has_failed = True
        else:
            _start_body(state, flow, now)
    return has_failed


def _hear(
    state: ExecutionState, flow: Node, talk: Conversation, said: dict[str, Any], now: float
) -> Preparing[None]:
    first = state.step(flow).unmatched_from
    for number, keys, arguments in said["again"]:
        if first is not None and number >= first:
            yield from take_new_keys(state, flow.children[number], keys, arguments, now)
    _note_matched(state, flow, said["matched"])
    if "changed" in said:
        call = flow.children[said["matched"]]
        arguments = (state.step(call).item or "")[:_SHOWN_CHARACTERS]
        function = f", to {call.tree['call']}," if "call" in call.tree else ""
        why = (
            f"the flow '{flow.path}' has changed: its call '{call.path}' with {arguments}"
            f"{function} is on record, but now {said['changed'][:_SHOWN_CHARACTERS]}"
        )
        stop_for_a_person(state, now, CHANGED, why, call)
        return
    if "call" in said:
        assert said["matched"] == len(flow.children), "a call is out of sequence"
        yield from add_call(state, flow, talk, said["call"])
        for number in said["caught"]:
            state.edit(flow.children[number]).is_final = True
        if state.step(flow).failures:
            state.edit(flow).failures = 0
    talk.awaited, talk.let_go_at = said["awaits"], None


def _note_matched(state: ExecutionState, flow: Node, matched: int) -> None:
    """Lets the calls on record start again, now that the body has made them once more."""
    if (first := state.step(flow).unmatched_from) is not None and matched > first:
        state.edit(flow).unmatched_from = matched if matched < len(flow.children) else None
        calls = flow.children[first:matched]
        state.index.add(call for call in calls if state.step(call).status == StepStatus.PENDING)


def _answer_or_let_go(
    state: ExecutionState, flow: Node, talk: Conversation, call: Node, now: float
) -> None:
    if state.index.has_ended(call):
        talk.unsent.append(json.dumps(answer_to(state, call, state.step(call).output_text)))
        talk.awaited = talk.let_go_at = None
        return
    active = (state.running, state.index.ready, state.conversations)
    inside = (node is not flow and is_within(node.path, flow.path) for node in chain(*active))
    if any(call in nodes for nodes in active) or any(inside):
        talk.let_go_at = None
        return
    talk.let_go_at = talk.let_go_at or now + _LINGER_SECONDS
    if now >= talk.let_go_at or any(is_within(node.path, flow.path) for node in state.approvals):
        state.edit(flow).awaits = talk.awaited
        del state.conversations[flow]


def _start_body(state: ExecutionState, flow: Node, now: float) -> None:
    record, step = state.record, state.edit(flow)
    step.awaits, step.bodies = None, step.bodies + 1
    job, history = Job(*json.loads(step.inputs or "")), history_of(state, flow)
    given = {"arguments": job.arguments, "history": history}
    launch = Launch(
        execution=record.id,
        uid=record.uid,
        step=flow.path,
        number=AttemptNumber(Kind.BODY, step.attempts),
        mark=mark_of(record.uid, f"{flow.path}#{step.bodies}"),
        job=job._replace(arguments=given, env={**_VARIABLES, **job.env}),
        idempotency_key="",
        timeout_seconds=step.due_at and step.due_at - now,
        secrets=stand_ins(state),
        folder=state.folder,
    )
    size = sum(len(state.step(call).item or "") for call in flow.children)
    calls_of = Counter(name_of_call(call.path) for call in flow.children)
    state.conversations[flow] = Conversation(launch, calls_of, size)


def _take_receipt(state: ExecutionState, flow: Node, receipt: Receipt, now: float) -> None:
    step = state.edit(flow)
    if receipt.outcome == Outcome.COMPLETED:
        for call in (call for call in flow.children if state.step(call).is_tolerated):
            state.edit(call).is_final = True
        end_step(state, flow, StepStatus.COMPLETED, now).output = receipt.output
    elif receipt.could_not_start and flow.children:  # to fail it would leave its work half done
        why = f"the flow '{flow.path}' has changed: its body no longer starts ({receipt.error})"
        stop_for_a_person(state, now, CHANGED, why, None)
    elif receipt.outcome == Outcome.FAILED:
        fail_flow(state, flow, now, receipt.error)
    elif receipt.outcome == Outcome.IN_DOUBT:
        step.failures += 1
        message = f"The body of '{flow.path}' died: {receipt.error}."
        state.audit(now, "flow.died", "process_lost", message, step=flow)
        if step.failures >= _MAX_DEATHS:
            fail_flow(
                state, flow, now, f"its body died {_MAX_DEATHS} times in a row: {receipt.error}"
            )


def fail_flow(state: ExecutionState, flow: Node, now: float, why: str | None) -> None:
    """Fails a flow. Its calls that still run go on to their ends, and no other starts."""
    inside = [*flow.with_descendants()][1:]
    withdraw(state, inside, now)
    for node in (node for node in inside if state.step(node).status == StepStatus.PENDING):
        state.index.remove(node)
    fail_step(state, flow, now, why)
    close_given_up(state, flow, now)
