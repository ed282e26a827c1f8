"""How steps end, and when the execution goes on past one that ends badly."""

import json
from collections import Counter
from collections.abc import Iterable

from onward.definitions.steps.control import Parking
from onward.definitions.templates.render import TemplateError
from onward.definitions.workflows.node import Node
from onward.errors import Refused
from onward.rules.executions.parking import is_delayed, is_parked_after_start
from onward.rules.executions.rounds import add_round_if_due
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.telling import may_be_told, may_have_effects
from onward.rules.executions.template_scope import is_wanted, kept, loop_output, outputs_of
from onward.rules.executions.wording import listed
from onward.rules.records import StepRecord
from onward.rules.transitions import DONE, Status, StepStatus


def end_step(state: ExecutionState, node: Node, status: StepStatus, at: float) -> StepRecord:
    """Ends a step with that status, or in doubt if no flow may be told of that."""
    step = state.edit(node)
    if status not in DONE and not may_be_told(state, node, at):
        status = StepStatus.INTERRUPTED
        step.doubt = step.doubt and step.doubt._replace(status=status)
    state.move_step(node, status)
    step.finished_at, step.due_at, step.pool = at, None, None
    step.is_unclear &= status not in DONE
    if status == StepStatus.COMPLETED:
        step.key_is_spent = step.owes_undo = False
    if node.undoes and status == StepStatus.COMPLETED:
        message = f"Step '{node.undoes.path}' was undone."
        state.audit(at, "step.undone", "compensated", message, step=node.undoes)
    return step


def fail_step(state: ExecutionState, node: Node, at: float, error: str | None) -> None:
    end_step(state, node, StepStatus.FAILED, at).error = error
    if state.step(node).status == StepStatus.FAILED:
        for outer in tolerable(state, [node]).values():
            give_up(state, outer, node, at)


def tolerable(state: ExecutionState, nodes: Iterable[Node]) -> dict[Node, Node]:
    """Returns the steps that the execution may go on past, each with the step to give up.

    That is the nearest item whose loop has room, or the nearest step with `continueOnFailure`,
    or the nearest call of a flow, whose body may catch the failure. Only an item passes doubt,
    and only outside flows.
    """
    found, taken, items = dict[Node, Node](), Counter[Node](), set[Node]()
    for node in nodes:
        for outer in () if state.index.is_set_aside(node) else (node, *node.ancestors()):
            if (loop := outer.parent) and loop.loop:
                room = loop.loop.tolerate_failures - state.index.tolerated[loop] - taken[loop]
                is_doubt = loop.is_in_flow and state.step(node).status == StepStatus.INTERRUPTED
                if (outer in items or room > 0) and not is_doubt:
                    taken[loop] += outer not in items
                    items.add(outer)
                    found[node] = outer
                    break
            elif (outer.continues_on_failure or outer.is_call) and _may_be_excused(
                state, node, outer
            ):
                found[node] = outer
                break
    return found


def _may_be_excused(state: ExecutionState, node: Node, by: Node) -> bool:
    """Nothing excuses doubt or the workflow's timeout, and only an approval its own rejection."""
    step = state.step(node)
    is_late = state.is_overdue(step.finished_at or 0)
    is_refusal = node.parking is Parking.FOR_PERSON and by.step is not node.step and not by.is_call
    is_open = step.doubt or (step.is_unclear and node.is_unsafe and node.is_in_flow)
    return step.status == StepStatus.FAILED and not (is_open or is_late or is_refusal)


def give_up(state: ExecutionState, outer: Node, cause: Node, now: float) -> None:
    if not state.step(outer).is_tolerated:
        state.tolerate(outer)
        state.edit(outer).is_final = outer.is_call and outer.continues_on_failure
        if state.step(outer).status == StepStatus.PENDING:  # reopened around a step that ran on
            state.move_step(outer, StepStatus.RUNNING)
        step = state.step(cause)
        how = "failed" if step.status == StepStatus.FAILED else "in_doubt"
        said = "failed" if how == "failed" else "is in doubt"
        then = "its loop goes on" if outer.is_item else f"what depends on '{outer.path}' goes on"
        then = "its flow is told" if outer.is_call else then
        message = f"Step '{cause.path}' {said} ({step.error}); {then}."
        state.audit(now, "step.tolerated", how, message, step=cause)
    for node in () if outer.is_item and not outer.is_in_flow else list(outer.with_descendants()):
        step = state.step(node)  # its verify is owed, and will not be asked now
        is_lost = step.doubt and step.doubt.status == StepStatus.INTERRUPTED
        if step.status == StepStatus.PENDING and (is_lost or not may_be_told(state, node, now)):
            end_step(state, node, StepStatus.INTERRUPTED, now)
            step.error = step.error or "may have had its effect"
    close_given_up(state, outer, now)


def close_given_up(state: ExecutionState, node: Node, now: float) -> None:
    """Ends each step around this one that is given up, once nothing in it runs."""
    for outer in (node, *node.ancestors()):
        if (step := state.step(outer)).is_tolerated and step.status == StepStatus.RUNNING:
            inside = list(outer.with_descendants())
            if any(node in state.running for node in inside):
                withdraw(state, inside, now)
            else:
                close(state, inside, now)


def withdraw(state: ExecutionState, nodes: list[Node], now: float) -> None:
    """Ends those of the steps that are parked."""
    if asking := [node for node in nodes if node in state.approvals]:
        message = f"No answer to {listed(asking)} is needed any more."
        state.audit(now, "approval.withdrawn", "ended", message, step=asking[0])
    for node in nodes:
        step = state.step(node)
        if step.pool:
            state.edit(node).pool = None
        if is_delayed(state, node):
            has_failed = not node.loop and step.started_at is not None
            ended = StepStatus.FAILED if has_failed else StepStatus.CANCELLED
            end_step(state, node, step.doubt.status if step.doubt else ended, now)
        elif is_parked_after_start(state, node):
            end_step(state, node, StepStatus.CANCELLED, now)


def close(state: ExecutionState, nodes: list[Node], now: float) -> None:
    """Ends those of the steps that are open and have no process."""
    withdraw(state, nodes, now)
    causes: dict[Node, Node] = {}
    failed = [node for node in nodes if state.step(node).status == StepStatus.FAILED]
    # Doubt inside a call is settled before its body is told, so a failure is what that has to hear.
    for node in (node for node in failed if not state.step(node).is_final):
        causes |= {g: node for g in node.ancestors() if g.is_in_flow and g not in causes}
    for node in nodes:
        step = state.step(node)
        if step.status in (StepStatus.FAILED, StepStatus.INTERRUPTED) and not step.is_final:
            causes |= {group: node for group in node.ancestors() if group not in causes}
    for group in reversed(nodes):
        if group.is_group and state.step(group).status == StepStatus.RUNNING:
            cause = causes.get(group)
            ended = state.step(cause).status if cause else StepStatus.CANCELLED
            error = what_went_wrong(state, cause) if cause else None
            end_step(state, group, ended, now).error = error


def what_went_wrong(state: ExecutionState, node: Node) -> str:
    step = state.step(node)
    how = "failed" if step.status == StepStatus.FAILED else "is in doubt"
    return f"step '{node.path}' {how}: {step.error}"


def skip_if_unwanted(state: ExecutionState, node: Node, now: float) -> bool:
    """Skips a ready step that is ruled out, or fails it if its `when` cannot be worked out."""
    follows_skips = bool(node.needs) and all(state.step(n).skips_dependents for n in node.needs)
    try:
        if not follows_skips and is_wanted(state, node):
            return False
    except TemplateError as error:
        fail_step(state, node, now, str(error))
        return True
    skip_step(state, node, now)
    state.edit(node).skips_dependents = follows_skips or node.skips_dependents
    return True


def skip_step(state: ExecutionState, outer: Node, now: float) -> None:
    """Skips a step and all inside it, but for those that have begun."""
    state.unfold(outer)
    for node in outer.with_descendants():
        if state.step(node).status == StepStatus.PENDING:
            end_step(state, node, StepStatus.SKIPPED, now).output = None


def end_control_steps(state: ExecutionState, now: float) -> None:
    """Ends the steps that no process ends: approvals past their deadline, modules, loops, waits."""
    for node in list(state.approvals):
        deadline = state.step(node).due_at
        if deadline is not None and deadline <= now and node in state.approvals:
            message = f"Nobody answered '{node.path}' before its deadline."
            state.audit(now, "approval.expired", "deadline", message, step=node)
            fail_step(state, node, now, "nobody answered before the deadline")
            stop_awaiting(state)
    close_finished(state, now)


def stop_awaiting(state: ExecutionState) -> None:
    """Wakes an execution whose approval is over. Even a rejection may leave work to do."""
    if state.record.status == Status.AWAITING_APPROVAL:
        state.move(Status.RUNNING if state.record.owner else Status.QUEUED)


def close_finished(state: ExecutionState, now: float) -> None:
    """Ends the groups whose steps are over, and the parked steps whose time has come."""
    while state.index.closable:
        if state.step(node := state.index.closable.pop()).status != StepStatus.RUNNING:
            continue
        try:
            if not node.is_group or state.index.is_all_over(node):
                _close(state, node, now)
        except (TemplateError, Refused) as error:
            fail_step(state, node, now, str(error))


def _close(state: ExecutionState, node: Node, now: float) -> None:
    if node.parking is Parking.FOR_EVENT:
        state.edit(node).message, name = None, json.loads(state.step(node).inputs or "")
        raise Refused(f"the event '{name}' did not come before its timeout")
    if node.repeat and add_round_if_due(state, node, now):
        return
    try:
        output = _output_of(state, node)
    except (TemplateError, Refused) as error:
        if not (node.is_call and may_have_effects(node)):
            raise
        why = f"it ran to its end, but has no result ({error}); resolve it with one"
        end_step(state, node, StepStatus.FAILED, now).error = why  # which nothing may catch
        return
    step = end_step(state, node, StepStatus.COMPLETED, now)
    step.output = output
    if node.for_each:
        bad, all = state.index.tolerated[node], state.window.count(node)
        step.message = f"{bad:,} of its {all:,} items failed or are in doubt" if bad else None


def _output_of(state: ExecutionState, node: Node) -> str | None:
    if node.loop:
        output = loop_output(state, node)
    else:
        output = kept(outputs_of(state, node)) if node.module else "null"
    if output is None and node.is_call:
        raise Refused("its output is over the limit of 1 MiB")
    return output
