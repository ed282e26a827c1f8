"""Correcting the output with which a person has resolved a step. Nothing runs because of it."""

from collections.abc import Iterator
from contextlib import contextmanager

from onward.definitions.templates.render import TemplateError
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import FINALLY, ON_FAILURE
from onward.errors import Conflict, Refused
from onward.rules.executions.reset import downstream
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.template_scope import kept, loop_output, outputs_of
from onward.rules.executions.verify import note_inputs
from onward.rules.executions.wording import listed
from onward.rules.transitions import DONE, StepStatus

_PARKED = (StepStatus.RUNNING, StepStatus.AWAITING_APPROVAL)


def correct(state: ExecutionState, actor: str, now: float, node: Node, output: str | None) -> None:
    record, step = state.record, state.step(node)
    if output is None:
        said = f"step '{node.path}' was already resolved by {step.resolved_by}"
        raise Conflict(f"{said}; only its output can be corrected")
    if node.undoes:
        raise Conflict(f"'{node.path}' is an undo, whose output nothing reads")
    if not record.has_stopped or record.is_undecided or state.running:
        raise Conflict(f"execution {record.id} has yet to stop; correct '{node.path}' once it has")
    # A verify that is asked with the new value cannot speak for an attempt that had the old one.
    note_inputs(state, [n for n in state.plan.nodes.values() if not state.index.is_excused(n)])
    if step.status == StepStatus.SKIPPED:
        state.move_step(node, StepStatus.COMPLETED)
    step = state.edit(node)
    step.output, step.resolved_by, step.skips_dependents = output, actor, False
    state.reindex()
    for group in node.ancestors():
        _work_out_again(state, actor, group)
    if record.outputs is not None:
        with _naming("the workflow's outputs"):
            record.outputs = outputs_of(state, None)
    message = f"{actor} corrected the output of step '{node.path}'."
    if kept_on := _went_on_from(state, node):
        message += " These went on from the old one, and keep their results and items"
        message += f" unless you retry from them: {listed(kept_on)}."
    if flows := [n for n in node.ancestors() if n.is_flow and state.step(n).resolved_by]:
        message += (
            f" A flow has made its output from the old one; correct that too: {listed(flows)}."
        )
    state.add_to_message(message)
    state.audit(now, "step.corrected", "requested", message, step=node, actor=actor)


def _work_out_again(state: ExecutionState, actor: str, group: Node) -> None:
    """Brings a finished group's output up to date. That of a flow is left to the person."""
    if state.step(group).status != StepStatus.COMPLETED:
        return
    if group.is_flow:
        state.edit(group).resolved_by = actor
    elif group.loop or group.module:
        with _naming(f"'{group.path}'"):
            output = loop_output(state, group) if group.loop else kept(outputs_of(state, group))
        state.edit(group).output = output


@contextmanager
def _naming(reader: str) -> Iterator[None]:
    try:
        yield
    except TemplateError as error:
        raise Refused(f"{reader} cannot use that output: {error}") from None


def _went_on_from(state: ExecutionState, node: Node) -> list[Node]:
    """Returns the steps that may have used this one's output, and keep what they made of it."""
    around = [node, *node.ancestors()]
    repeats = [loop for loop in around if loop.repeat]
    for loop in repeats:
        state.unfold(loop)
    ended = [loop for loop in repeats if state.step(loop).status in DONE]  # by their `until`
    undos = [undo for undo in state.undos if undo.undoes in around]
    handlers = [
        top
        for top in state.plan.top
        if top.phase in (ON_FAILURE, FINALLY) and top not in around
        if any(used.root == "steps" and used.name == around[-1].step.id for used in top.uses)
    ]
    clean_up = [n for n in (*undos, *handlers) if state.step(n).status == StepStatus.COMPLETED]
    later = (part for one in downstream([node]) for part in _settled_in(state, one))
    return [*dict.fromkeys([*ended, *later, *clean_up])]


def _settled_in(state: ExecutionState, node: Node) -> Iterator[Node]:
    """Yields the step, or those inside it, whose templates a retry would not work out again."""
    step = state.step(node)
    is_parked = not node.is_group and step.status in _PARKED
    if step.status in DONE or step.is_tolerated or is_parked or (node.for_each and step.is_listed):
        yield node
    else:
        for child in node.children:
            yield from _settled_in(state, child)
