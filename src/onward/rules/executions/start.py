"""Which steps start, and with what."""

from onward.definitions.steps.approval import Approval
from onward.definitions.steps.base import ProcessStep
from onward.definitions.steps.sub_workflow import SubWorkflow
from onward.definitions.steps.wait import Wait
from onward.definitions.templates.render import TemplateError, render
from onward.definitions.times import in_zone
from onward.definitions.workflows.plan import Node
from onward.errors import Refused
from onward.rules.executions.end_execution import conclude
from onward.rules.executions.end_step import close_finished, fail_step, pass_over, settle_steps
from onward.rules.executions.launch import launch
from onward.rules.executions.loop_items import NotYet, ReadRows, list_items
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.template_scope import idempotency_key, module_inputs, scope_of
from onward.rules.executions.verify import ask, doubt_about, settles_at
from onward.rules.transitions import Status, StepStatus

_FETCH_SECONDS = 0.5


def claim(state: ExecutionState, owner: str, now: float) -> None:
    """An engine takes an execution from the queue."""
    state.give_to(owner)
    state.move(Status.RUNNING)
    if state.record.started_at is None:
        state.record.started_at = now
        state.audit(now, "execution.started", state.record.trigger, "Started.")


def leave(state: ExecutionState, owner: str) -> None:
    """An engine lets go of an execution that only waits for a person."""
    if state.record.owner == owner and state.record.status == Status.AWAITING_APPROVAL:
        state.give_to(None)


def advance(state: ExecutionState, now: float, slots: int, read_rows: ReadRows) -> None:
    """Starts what can start in an execution that an engine owns, in up to `slots` processes."""
    phase = None
    while state.record.owner and state.record.phase != phase:
        phase = state.record.phase
        state.pass_time(now)
        settle_steps(state, now)
        while state.ready and not _is_held_back(state):
            node = next(iter(state.ready))
            if not pass_over(state, node, now):
                if node.is_process and len(state.changes.launches) >= slots:
                    break
                try:
                    _start(state, node, now, read_rows)
                except NotYet:
                    state.delay(node, now + _FETCH_SECONDS)
                except (TemplateError, Refused) as error:
                    fail_step(state, node, now, str(error))
            close_finished(state, now)
        conclude(state, now)


def wants_slot(state: ExecutionState) -> bool:
    return bool(state.ready) and not _is_held_back(state)


def _is_held_back(state: ExecutionState) -> bool:
    """After a failure, or with a step in doubt, running steps finish and nothing new starts."""
    return bool(state.having(StepStatus.FAILED) or state.having(StepStatus.INTERRUPTED))


def _start(state: ExecutionState, node: Node, now: float, read_rows: ReadRows) -> None:
    if doubt_about(state, node):
        at = settles_at(state, node)
        state.delay(node, at) if at > now else ask(state, node, now)
        return
    deadline = _deadline(state, node, now)
    definition, step = node.step, state.edit(node)
    scope = {} if step.is_listed else scope_of(state, node, node.uses)
    key = None if node.loop else idempotency_key(state, node, scope)
    status, due_at = StepStatus.RUNNING, deadline
    if node.loop:
        if not step.is_listed:
            list_items(state, node, scope, read_rows)
    elif isinstance(definition, ProcessStep):
        launch(state, node, definition.job(scope), key or "", now, deadline and deadline - now)
        step.artifacts, step.stored_by, due_at = "[]", None, None
    elif isinstance(definition, Approval):
        status = StepStatus.AWAITING_APPROVAL
        step.message = render(definition.message, scope, "message", is_text=True) or ""
        question = f"Step '{node.path}' asks: {step.message}"
        state.audit(now, "approval.requested", "manual_approval", question, step=node)
    elif isinstance(definition, SubWorkflow) and node.module:
        step.inputs = module_inputs(definition, node.module, scope)
    elif isinstance(definition, Wait):
        zone = state.plan.workflow.zone
        due_at = definition.end(scope, now, zone)
        if deadline is not None and due_at > deadline:
            raise Refused(f"it would end at {in_zone(due_at, zone)}, which is past its timeout")
    else:
        raise Refused(f"its type '{node.tree.get('type')}' is no longer installed as it was")
    step.attempts += 1
    step.idempotency_key, step.started_at, step.due_at = key, now, due_at
    step.error = step.finished_at = step.doubt = None
    state.move_step(node, status)


def _deadline(state: ExecutionState, node: Node, now: float) -> float | None:
    """The `timeout` of a loop is that of each item."""
    own = now + node.step.timeout if node.step.timeout and not node.loop else None
    limits = [own, state.step(node.parent).due_at if node.parent else None]
    deadline = min((limit for limit in limits if limit is not None), default=None)
    if deadline is not None and deadline <= now:
        raise Refused("its module had timed out before it could start")
    return deadline
