"""Correcting the output with which a person has resolved a step. Nothing runs because of it."""

from onward.definitions.templates.render import TemplateError
from onward.definitions.workflows.node import Node
from onward.errors import Conflict, Refused
from onward.rules.executions.reset import downstream
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.template_scope import kept, loop_output, outputs_of
from onward.rules.executions.verify import note_inputs
from onward.rules.executions.wording import listed
from onward.rules.transitions import DONE, FINISHED, Status, StepStatus


def correct(state: ExecutionState, actor: str, now: float, node: Node, output: str | None) -> None:
    record, step = state.record, state.step(node)
    if output is None:
        said = f"step '{node.path}' was already resolved by {step.resolved_by}"
        raise Conflict(f"{said}; only its output can be corrected")
    if node.undoes:
        raise Conflict(f"'{node.path}' is an undo, whose output nothing reads")
    is_stopped = record.status in FINISHED or record.status == Status.INTERRUPTED
    if not is_stopped or record.is_undecided or state.running:
        raise Conflict(f"execution {record.id} has yet to stop; correct '{node.path}' once it has")
    # A verify that is asked with the new value cannot speak for an attempt that had the old one.
    note_inputs(state, [n for n in state.plan.nodes.values() if not state.index.is_excused(n)])
    if step.status == StepStatus.SKIPPED:
        state.move_step(node, StepStatus.COMPLETED)
    step = state.edit(node)
    step.output, step.resolved_by, step.skips_dependents = output, actor, False
    state.reindex()
    for group in node.ancestors():
        _work_out_again(state, group)
    message = f"{actor} corrected the output of step '{node.path}'."
    if ended := [later for later in downstream([node]) if state.step(later).status in DONE]:
        message += f" These ended before that, and keep their results: {listed(ended)}."
    state.audit(now, "step.corrected", "requested", message, step=node, actor=actor)


def _work_out_again(state: ExecutionState, group: Node) -> None:
    """Brings the output of a finished module or loop up to date."""
    if state.step(group).status == StepStatus.COMPLETED and (group.loop or group.module):
        try:
            output = loop_output(state, group) if group.loop else kept(outputs_of(state, group))
        except TemplateError as error:
            raise Refused(f"'{group.path}' cannot use that output: {error}") from None
        state.edit(group).output = output
