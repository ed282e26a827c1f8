"""A person's answer to an approval."""

import json
from collections.abc import Mapping
from typing import Any

from onward.definitions.inputs import bind_inputs
from onward.definitions.steps.control import Parking
from onward.definitions.workflows.node import Node
from onward.errors import Conflict, Forbidden, Refused
from onward.rules.executions.end_execution import advance_idle
from onward.rules.executions.end_step import end_step, fail_step, stop_awaiting
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.template_scope import kept
from onward.rules.executions.wording import listed
from onward.rules.transitions import Status, StepStatus


def answer(
    state: ExecutionState,
    actor: str,
    now: float,
    path: str | None,
    approved: bool,
    comment: str | None,
    fields: Mapping[str, Any] | None = None,
) -> None:
    node = _approval(state, path, now)
    assert node.control
    if (approvers := node.control.answerers) and actor not in approvers:
        raise Forbidden(f"only {' or '.join(approvers)} may answer '{node.path}', not {actor}")
    output: dict[str, Any] = {"approved": approved, "by": actor, "comment": comment}
    if (declared := node.control.answer_fields) or fields:
        output["fields"] = bind_inputs(declared, fields or {}, "field") if approved else {}
    if (text := kept(json.dumps(output))) is None:
        raise Refused("the answer is over the limit of 1 MiB")
    verdict = "approved" if approved else "rejected"
    said = f"{verdict} by {actor}" + (f": {comment}" if comment else "")
    if approved:
        end_step(state, node, StepStatus.COMPLETED, now)
    else:
        fail_step(state, node, now, said)
    state.edit(node).output = text
    message = f"Step '{node.path}' was {said}"
    state.audit(now, f"approval.{verdict}", comment or verdict, message, step=node, actor=actor)
    record = state.record
    stop_awaiting(state)
    if record.status == Status.INTERRUPTED:
        # Whoever heard that it only waits for this answer has to hear if it still does not resume.
        record.is_expected_to_resume |= record.reason == "awaiting_approval" and not state.approvals
        state.move(Status.INTERRUPTED)  # with no reason, so the decision is taken anew
    if not record.owner:
        advance_idle(state, now)


def _approval(state: ExecutionState, path: str | None, now: float) -> Node:
    meant = list(state.approvals) if path is None else [state.find(path)]
    if path is not None and meant[0].parking is not Parking.FOR_PERSON:
        raise Conflict(f"step '{path}' is not an approval")
    if len(meant) > 1:
        raise Refused(f"several approvals are open; name one of {listed(meant)}")
    if not meant:
        approvals = (n for n in state.plan.nodes.values() if n.parking is Parking.FOR_PERSON)
        closed = [node for node in approvals if state.step(node).finished_at is not None]
        meant = sorted(closed, key=lambda node: state.step(node).finished_at or 0)[-1:]
    if not meant:
        raise Conflict(f"execution {state.record.id} is {state.record.status}; no approval is open")
    node, step = meant[0], state.step(meant[0])
    if step.status != StepStatus.AWAITING_APPROVAL:
        if step.status == StepStatus.COMPLETED:
            raise Conflict(
                f"step '{node.path}' was already approved by {json.loads(step.output_text)['by']}"
            )
        raise Conflict(f"step '{node.path}' is not open: {step.error or f'it is {step.status}'}")
    if step.due_at is not None and step.due_at <= now:
        raise Conflict(f"step '{node.path}' is not open: its deadline has passed")
    return node
