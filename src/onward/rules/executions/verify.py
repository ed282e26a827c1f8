"""Asking a step's `verify` whether the attempt that stopped short had its effect.

A step that owes the question has a `doubt`. It is RUNNING while it is asked, and no attempt of it
starts until the doubt is gone.
"""

import hashlib
import json
from collections.abc import Iterable

from onward.core.attempts import Outcome, Receipt
from onward.core.outputs import decode_output, encode_output
from onward.definitions.steps.base import ProcessStep
from onward.definitions.steps.verify import TIMEOUT_SECONDS, Answer
from onward.definitions.templates.render import TemplateError
from onward.definitions.workflows.node import Node
from onward.errors import Refused
from onward.rules.executions.end_step import end_step, fail_step, give_up, tolerable
from onward.rules.executions.launch import launch
from onward.rules.executions.preparation import MakeQuestion, Preparing
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.template_scope import Scope, idempotency_key, scope_of
from onward.rules.records import Doubt
from onward.rules.transitions import STOPPED_SHORT, Status, StepStatus

_MAX_CUT_OFF = 3  # questions about one attempt, so that a verify which kills its host is given up


def doubt_about(state: ExecutionState, node: Node) -> Doubt | None:
    """Returns the attempt that the step's `verify` must clear before it runs again, if any."""
    step = state.steps.get(node.path)
    if not (step and node.verify):
        return None
    if step.doubt is None and step.status in STOPPED_SHORT and step.idempotency_key is not None:
        return Doubt(step.status, step.finished_at or 0, step.idempotency_key, step.resets)
    return step.doubt


def note_inputs(state: ExecutionState, nodes: Iterable[Node]) -> None:
    """Notes what the steps ran with, so that after a reset no answer is taken for other work."""
    for node in nodes:
        if (doubt := doubt_about(state, node)) and doubt.inputs is None:
            state.edit(node).doubt = doubt._replace(inputs=_digest_of_inputs(state, node))


def _digest_of_inputs(state: ExecutionState, node: Node) -> str:
    try:
        text = json.dumps(scope_of(state, node, node.uses), sort_keys=True, default=dict)
    except TemplateError:
        return ""
    text += (node.call and state.step(node.call).digest) or ""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def may_ask(state: ExecutionState, node: Node) -> bool:
    doubt = doubt_about(state, node)
    return doubt is not None and not doubt.is_unanswered


def settles_at(state: ExecutionState, node: Node) -> float:
    doubt = doubt_about(state, node)
    assert doubt and node.verify
    # With no `settle`, a clock that was set back must not make one.
    return doubt.since + node.verify.settle if node.verify.settle else 0


def ask(state: ExecutionState, node: Node, now: float) -> Preparing[None]:
    """Launches a question to the step's `verify`, or leaves it in doubt if none can be made."""
    doubt, verify, step = doubt_about(state, node), node.verify, state.edit(node)
    assert doubt and verify and isinstance(node.step, ProcessStep)
    if step.status != StepStatus.PENDING:
        state.move_step(node, StepStatus.PENDING)
    step.doubt, step.due_at, step.finished_at = doubt, None, None
    step.started_at = step.started_at or doubt.since  # a reset forgets that it ever ran
    state.move_step(node, StepStatus.RUNNING)
    message = f"Asked the verify of '{node.path}' whether attempt {step.attempts} had its effect."
    state.audit(now, "verify.asked", doubt.status.lower(), message, step=node)
    try:
        if doubt.inputs is not None and doubt.inputs != _digest_of_inputs(state, node):
            raise Refused("it cannot speak for that attempt, as the step's inputs have changed")
        if not doubt.key:  # the ledger has forgotten the attempt
            key = idempotency_key(state, node, scope_of(state, node, node.uses))
            step.doubt = doubt = doubt._replace(key=key)
        job, spends_key = yield from MakeQuestion(node.step, _scope(state, node))
    except (TemplateError, Refused) as error:
        _leave_in_doubt(state, node, str(error), now)
        return
    step.questions += 1
    key = f"{doubt.key}-verify-{step.questions}" if spends_key else doubt.key
    launch(state, node, job, key, now, verify.body.timeout or TIMEOUT_SECONDS)


def take_answer(state: ExecutionState, node: Node, receipt: Receipt, now: float) -> None:
    step = state.edit(node)
    assert step.doubt
    is_cut_off = receipt.outcome == Outcome.IN_DOUBT or receipt.never_started
    if is_cut_off and step.doubt.cut_off + 1 < _MAX_CUT_OFF:
        step.doubt = step.doubt._replace(cut_off=step.doubt.cut_off + 1)
        _ask_later(state, node, now)
        return
    try:
        answer = _answer_in(state, node, receipt)
    except (TemplateError, Refused) as error:
        _leave_in_doubt(state, node, str(error), now, may_go_on=receipt.outcome != Outcome.STOPPED)
        return
    said = "had its effect" if answer.is_done else "did not have its effect"
    message = f"Step '{node.path}' {said}, says its verify."
    state.audit(now, "verify.answered", json.dumps(answer.is_done), message, step=node)
    step.renewals += step.doubt.renews_key and not answer.is_done
    question, is_last, failure = step.number, step.doubt.is_last, step.error
    step.doubt, step.error, step.is_unclear = None, None, False
    if answer.is_done:
        end_step(state, node, StepStatus.COMPLETED, now)
        step.output = answer.output
        step.artifacts = json.dumps(receipt.artifacts)
        step.sizes = json.dumps(receipt.sizes) if receipt.sizes else None
        step.stored_by = question if receipt.is_stored else None
        step.lacks_output = node.output_is_used and answer.output == "null"
    elif is_last:
        fail_step(state, node, now, failure)
    elif state.is_abandoned(node):
        end_step(state, node, StepStatus.CANCELLED, now)
    else:
        state.move_step(node, StepStatus.PENDING)


def _answer_in(state: ExecutionState, node: Node, receipt: Receipt) -> Answer:
    """Returns the answer, with its output as JSON."""
    if receipt.outcome != Outcome.COMPLETED or receipt.output is None:
        raise Refused(receipt.error or "its output is over the limit of 1 MiB")
    assert node.verify
    answer = node.verify.answer_in(decode_output(receipt.output), _scope(state, node))
    try:
        return answer._replace(output=encode_output(answer.output))
    except ValueError as error:
        raise Refused(f"its output is not JSON: {error}") from None


def _scope(state: ExecutionState, node: Node) -> Scope:
    doubt = state.step(node).doubt
    assert node.verify and doubt
    return scope_of(state, node, node.uses | node.verify_uses) | {"idempotencyKey": doubt.key}


def _ask_later(state: ExecutionState, node: Node, now: float) -> None:
    doubt = state.step(node).doubt
    assert doubt
    is_for_decision = (
        state.record.status == Status.INTERRUPTED and doubt.status != StepStatus.FAILED
    )
    if state.is_abandoned(node) or is_for_decision:
        end_step(state, node, StepStatus.INTERRUPTED if is_for_decision else doubt.status, now)
    else:
        state.move_step(node, StepStatus.PENDING)


def _leave_in_doubt(
    state: ExecutionState, node: Node, why: str, now: float, *, may_go_on: bool = True
) -> None:
    step = state.edit(node)
    doubt = step.doubt
    assert doubt
    goes_on = may_go_on and (node.idempotent or doubt.is_forced) and not state.is_abandoned(node)
    message = f"The verify of '{node.path}' gave no answer: {why}"
    if goes_on:
        message += f". It runs again, {'as it is idempotent' if node.idempotent else 'by force'}."
        message += " It keeps its key." if doubt.renews_key and not doubt.is_forced else ""
    state.audit(now, "verify.answered", "no_answer", message, step=node)
    if goes_on:
        step.renewals += doubt.renews_key and doubt.is_forced  # a mark holds only for the old key
        step.doubt = None
        state.move_step(node, StepStatus.PENDING)
        return
    step.doubt = doubt._replace(is_unanswered=True)
    error = f"{step.error or 'may have had its effect'}; its verify gave no answer: {why}"
    if doubt.status == StepStatus.FAILED:
        fail_step(state, node, now, error)
        return
    end_step(state, node, StepStatus.INTERRUPTED, now).error = error
    if state.record.status == Status.RUNNING:  # otherwise the decision does this
        for item in tolerable(state, [node]).values():
            give_up(state, item, node, now)
