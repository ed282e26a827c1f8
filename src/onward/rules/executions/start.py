"""Which steps start, and with what."""

import json
import math
from functools import partial
from typing import Any

from onward.core.earliest import earliest
from onward.definitions.inputs import bind_inputs, described
from onward.definitions.steps.base import ProcessStep
from onward.definitions.steps.control import (
    AddItems,
    AddRounds,
    AddUndos,
    EnterModule,
    Park,
    Parking,
    RunBody,
    StartContext,
)
from onward.definitions.templates.render import TemplateError
from onward.definitions.workflows.node import Node
from onward.errors import Refused
from onward.rules.executions.end_execution import conclude, time_out
from onward.rules.executions.end_step import (
    close_finished,
    end_control_steps,
    fail_step,
    skip_if_unwanted,
)
from onward.rules.executions.events import take_events, take_kept_event
from onward.rules.executions.flows import hear_bodies, tend_bodies
from onward.rules.executions.launch import launch
from onward.rules.executions.loop_items import go_on_listing, list_items
from onward.rules.executions.manual_retry import go_on_with_retry
from onward.rules.executions.parking import leave_lines, park, take_place
from onward.rules.executions.preparation import MakeJob, NotYet, Preparing
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.template_scope import Scope, idempotency_key, scope_of, zone_in
from onward.rules.executions.undo import line_up_undos
from onward.rules.executions.verify import ask, doubt_about, settles_at
from onward.rules.transitions import Status, StepStatus

_STEPS_PER_TURN = 500  # those that need no slot could otherwise take a whole loop at once


def claim(state: ExecutionState, owner: str, now: float) -> None:
    """Takes an execution from the queue, for that engine."""
    state.give_to(owner)
    state.move(Status.RUNNING)
    state.record.is_admitted = state.record.is_limited
    if state.record.deadline is None and (timeout := state.plan.workflow.timeout):
        state.record.deadline = now + timeout
    if state.record.started_at is None:
        state.record.started_at = now
        state.audit(now, "execution.started", state.record.trigger, "Started.")


def leave(state: ExecutionState, owner: str) -> None:
    """Lets go of an execution that this engine owns, if it only waits for a person."""
    if state.record.owner == owner and state.record.status == Status.AWAITING_APPROVAL:
        state.give_to(None)


def advance(
    state: ExecutionState, now: float, slots: int, bodies: float = math.inf
) -> Preparing[None]:
    """Starts what can start in an execution that an engine owns, in up to `slots` processes.

    Beside those, that many of its flows may have their `bodies` alive at once.
    """
    phase, left = None, _STEPS_PER_TURN
    while state.record.owner and state.record.phase != phase:
        phase = state.record.phase
        state.index.wake(now)
        if not state.having(StepStatus.INTERRUPTED) and time_out(state, now):
            continue
        if state.conversations and not _is_held_back(state):
            yield from hear_bodies(state, now)
            if not state.record.owner:
                return
        take_events(state, now, state.parked(Parking.FOR_EVENT))
        end_control_steps(state, now)
        while state.index.ready and not _is_held_back(state) and left:
            node, left = next(iter(state.index.ready)), left - 1
            if not skip_if_unwanted(state, node, now):
                if node.is_process and len(state.changes.launches) >= slots:
                    break
                try:
                    yield from _start(state, node, now)
                except NotYet as delay:
                    park(state, node, Parking.BEFORE_START, now + delay.seconds)
                except (TemplateError, Refused) as error:
                    fail_step(state, node, now, str(error))
            if node.parking is Parking.FOR_EVENT:
                take_kept_event(state, now, node)
                take_events(state, now, [node])
            close_finished(state, now)
        if _is_held_back(state):
            leave_lines(state)
        elif state.plan.has_flows and tend_bodies(state, now, bodies):
            phase = None  # go round again, for the loop, module or body that waited for that flow
            continue
        conclude(state, now)
        go_on_with_retry(state, now)


def wants_slot(state: ExecutionState, now: float) -> bool:
    return bool(state.index.ready) and not state.is_overdue(now) and not _is_held_back(state)


def _is_held_back(state: ExecutionState) -> bool:
    """Tells whether a failure or a step in doubt keeps new steps from starting."""
    has_failed = state.having(StepStatus.FAILED) and state.plan.workflow.fail_fast
    return bool(has_failed or state.having(StepStatus.INTERRUPTED))


def _start(state: ExecutionState, node: Node, now: float) -> Preparing[None]:
    if (doubt := doubt_about(state, node)) and (at := settles_at(state, node)) > now:
        park(state, node, Parking.BEFORE_START, at)
        return
    if not (yield from take_place(state, node, now)):
        return
    if doubt:
        yield from ask(state, node, now)
        return
    deadline, step = _deadline(state, node, now), state.edit(node)
    scope = {} if step.is_listed or node in state.listings else scope_of(state, node, node.uses)
    key = None if node.loop or node is state.plan.undos else idempotency_key(state, node, scope)
    due_at = None
    if node.control:
        due_at = yield from _start_control(state, node, scope, now, deadline)
    elif isinstance(node.step, ProcessStep):
        job = yield from MakeJob(node.step, scope)
        launch(state, node, job, key or "", now, deadline and deadline - now)
        step.artifacts, step.sizes, step.stored_by = "[]", None, None
    else:
        raise Refused(f"its type '{node.tree.get('type')}' is no longer installed as it was")
    step.attempts += 1
    step.idempotency_key, step.started_at = key, now
    step.error = step.finished_at = step.doubt = None
    if node.parking:
        park(state, node, node.parking, due_at)
    else:
        step.due_at = due_at
        state.move_step(node, StepStatus.RUNNING)


def _start_control(
    state: ExecutionState, node: Node, scope: Scope, now: float, deadline: float | None
) -> Preparing[float | None]:
    """Does what the step's type asks for. Returns the time at which the step is due to end."""
    step = state.edit(node)
    assert node.control
    if node in state.listings:
        yield from go_on_listing(state, node)
    if step.is_listed:  # a loop that starts again keeps the items that it has
        return deadline
    zone, describe = zone_in(state.plan, node.home), partial(_describe_module, node)
    match node.control.start(StartContext(scope, now, deadline, zone, describe)):
        case Park(until, message, event):
            step.message = f"waits for the event '{event}'" if event else message
            kept_for, step.inputs = step.inputs, event and json.dumps(event)
            step.output = step.output if event and kept_for == step.inputs else None
            if node.parking is Parking.FOR_PERSON:
                asks = f"Step '{node.path}' asks: {message}"
                state.audit(now, "approval.requested", "manual_approval", asks, step=node)
            return until
        case EnterModule(inputs):
            assert node.module
            inputs = scope["inputs"] if node.is_call else inputs
            step.inputs = json.dumps(bind_inputs(node.module.inputs, inputs))
        case AddItems() as source:
            yield from list_items(state, node, source, scope)
        case AddRounds():
            step.is_listed = True
        case RunBody(job):
            step.inputs = json.dumps(job)
        case AddUndos():
            line_up_undos(state)
    return deadline


def _describe_module(user: Node, name: str) -> dict[str, Any]:
    module = user.definition.workflows[name]
    return {"description": module.description, "inputs": described(module.inputs)}


def _deadline(state: ExecutionState, node: Node, now: float) -> float | None:
    """Returns when the step times out. The `timeout` of a loop is that of each item."""
    own = now + node.step.timeout if node.step.timeout and not node.loop else None
    limits = [own, state.step(node.parent).due_at if node.parent else None]
    limits.append(state.deadline if node.is_process else None)  # `time_out` ends the others
    deadline = earliest(*limits)
    if deadline is not None and deadline <= now:
        raise Refused("its module had timed out before it could start")
    return deadline
