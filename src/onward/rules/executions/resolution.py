"""Resolving a step that stopped short: a person says that it had its effect, or gives it up."""

from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import MAIN, ON_FAILURE, UNDO
from onward.errors import Conflict, Refused
from onward.rules.executions.correction import correct
from onward.rules.executions.end_step import end_step
from onward.rules.executions.reset import (
    downstream,
    handlers_in,
    outdated,
    requeue,
    take_up_undoing,
    tolerant_loops,
)
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.telling import has_no_result
from onward.rules.executions.undo import has_begun_undoing, undone, unfinished_undos
from onward.rules.executions.went_back import may_be_forgotten_finally, may_repeat
from onward.rules.executions.wording import listed
from onward.rules.records import STILL_TO_RESOLVE
from onward.rules.transitions import FINISHED, STOPPED_SHORT, Status, StepStatus


def resolve(
    state: ExecutionState, actor: str, now: float, path: str, output: str | None, skip: bool
) -> None:
    """Completes a step with that output (JSON) on a person's word or, with `skip`, gives it up."""
    record, node = state.record, state.find(path)
    if state.step(node).resolved_by:
        correct(state, actor, now, node, output)
        return
    if not (node.is_process or has_no_result(state, node)):
        instead = "name a step inside it" if node.is_group else "use approve, reject or retry"
        if node.repeat:
            instead = "name one of its rounds, or retry for more"
        elif node.is_flow:
            instead = "name one of its calls, or retry"
        elif node.loop and not state.step(node).is_listed:
            instead = "it has no items, so only a retry goes on with it"
        raise Conflict(f"step '{path}' has no effect of its own to resolve; {instead}")
    if state.step(node).is_asking:
        raise Conflict(f"the verify of '{path}' is being asked; wait for its answer")
    stops_undoing = has_begun_undoing(state) and state.step(node).is_unclear
    if (
        state.step(node).status in STOPPED_SHORT
        and state.index.is_excused(node)
        and not stops_undoing
    ):
        raise Conflict(f"the execution has gone on past '{path}'; to run it again, retry from it")
    only_gives_output = state.step(node).lacks_output and not skip
    if (status := state.step(node).status) not in STOPPED_SHORT and not only_gives_output:
        raise Conflict(f"step '{path}' is {status}; only one that stopped short can be resolved")
    if record.status not in (Status.INTERRUPTED, Status.FAILED, Status.CANCELLED):
        raise Conflict(f"execution {record.id} is {record.status}; resolve it once it has stopped")
    if output is None and not skip and node.output_is_used:
        raise Refused(f"the output of '{path}' is used later; give it with --output JSON (or null)")
    for group in downstream(tolerant_loops(state, state.plan)):
        state.unfold(group)
    for handler in (top for top in state.plan.top if top.phase != MAIN):
        state.unfold(handler)
    # To say what became of a step is no wish to go on with an order that is being taken back.
    is_taken_back = record.is_cancelled and has_begun_undoing(state) and node.phase == MAIN
    phase = UNDO if is_taken_back else _phase_of(state, node)
    handlers = handlers_in(state, state.plan) if phase == MAIN else set()
    handlers -= set() if node.undoes else {path}
    stale = outdated(state, state.plan, spares_steps=True)
    stale = {other for other in stale if state.plan.nodes[other].phase == node.phase}
    for running in state.running:
        # A round may be dropped with its loop, though it is not itself reset.
        rounds_of = (group for group in running.ancestors() if group.repeat)
        if any(n.path in handlers or n.path in stale for n in (running, *rounds_of)):
            raise Conflict(
                f"step '{running.path}' still runs; resolve '{path}' once that has ended"
            )
    if not only_gives_output:
        end_step(state, node, StepStatus.SKIPPED if skip else StepStatus.COMPLETED, now)
    step = state.edit(node)
    step.output = None if skip else output or "null"
    step.error = step.doubt = step.message = None
    step.resolved_by = actor
    step.is_tolerated = step.is_tolerated and (node.is_item or not stops_undoing)
    state.changes.freed.append(path)
    step.lacks_output, step.skips_dependents = False, skip and node.skips_dependents
    said = "gave up" if skip else "confirmed the effect of"
    message = f"{actor} {said} step '{path}'."
    state.audit(now, "step.resolved", step.status.lower(), message, step=node, actor=actor)
    again = [state.plan.nodes[other] for other in sorted((stale | handlers) - {path})]
    forgotten = [n for n in again if n.phase not in (ON_FAILURE, UNDO) and may_repeat(state, n)]
    if others := _left_to_decide(state, phase) or _in_the_way(state, phase) or forgotten:
        state.remark(f"Step '{path}' {STILL_TO_RESOLVE} {listed(others)}.")
    elif phase == UNDO:
        if record.status in FINISHED or record.phase == UNDO:
            take_up_undoing(state)
    elif phase == MAIN or _goes_on_with_handlers(state, phase):
        requeue(state, phase, with_new_keys=handlers, with_old_keys=stale - {path})


def _phase_of(state: ExecutionState, node: Node) -> str:
    """Returns the phase that cannot go on until the step is decided."""
    may_never_have_been_due = state.record.went_back and state.record.phase == MAIN
    if may_be_forgotten_finally(state, node) or (node.undoes and may_never_have_been_due):
        return MAIN
    return node.phase


def _in_the_way(state: ExecutionState, phase: str) -> list[Node]:
    """Returns the steps that are undone, or may be. Only a retry goes forward past those."""
    begun = [undo for undo in unfinished_undos(state) if state.step(undo).started_at is not None]
    return [*begun, *undone(state)] if phase == MAIN else []


def _goes_on_with_handlers(state: ExecutionState, phase: str) -> bool:
    """Tells whether only handlers are left. Resolving one does not retry a failed step."""
    record, ending = state.record, state.record.ending
    if record.phase != phase or record.is_cancelled or ending is None:
        return False
    return record.status == Status.INTERRUPTED or ending.status == Status.COMPLETED


def _left_to_decide(state: ExecutionState, phase: str) -> list[Node]:
    """Returns the steps that still need a person. Resolving one step allows no other repeat."""
    return [
        node
        for node in state.plan.in_order()
        if (status := state.step(node).status) in STOPPED_SHORT and _phase_of(state, node) == phase
        if not state.index.is_excused(node)
        if node.is_unsafe
        or may_repeat(state, node)
        or (status == StepStatus.FAILED and not node.is_group)
    ]
