"""How the phases of an execution follow each other, and how it ends or is interrupted."""

from onward.definitions.durations import format_duration
from onward.definitions.steps.control import WAITS, Parking
from onward.definitions.templates.render import TemplateError
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import FINALLY, MAIN, ON_FAILURE, UNDO
from onward.rules.executions.end_step import (
    close,
    end_control_steps,
    skip_if_unwanted,
    skip_step,
)
from onward.rules.executions.recovery import foresee
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.template_scope import outputs_of
from onward.rules.executions.undo import calls_for_undos, with_word_of_undos
from onward.rules.executions.wording import listed
from onward.rules.records import Ending, Outlook, StepRecord
from onward.rules.transitions import FINISHED, STOPPED_SHORT, Status, StepStatus

_SUCCESS = Ending(Status.COMPLETED, "steps_done", "Every step is done.")


def advance_idle(state: ExecutionState, now: float) -> None:
    """Takes an execution as far as it can go without starting a step."""
    while state.record.status not in FINISHED:
        phase = state.record.phase
        end_control_steps(state, now)
        while _skip_unwanted(state, now):
            end_control_steps(state, now)
        conclude(state, now)
        if state.record.phase == phase:
            return


def _skip_unwanted(state: ExecutionState, now: float) -> int:
    """Ends the ready steps that their `when` rules out, and returns how many there were."""
    ready = (node for node in list(state.index.ready) if node in state.index.ready)
    return sum(skip_if_unwanted(state, node, now) for node in ready)


def conclude(state: ExecutionState, now: float) -> None:
    """Gives an unfinished execution the status, or the next phase, that its steps add up to."""
    status, fails_fast = state.record.status, state.plan.workflow.fail_fast
    if not fails_fast and state.having(StepStatus.FAILED):
        state.index.release_stuck_items()
    goes_on = state.index.ready or any(map(state.parked, (Parking.BEFORE_START, *WAITS)))
    goes_on = goes_on or not all(map(state.is_waiting, state.index.flows))
    if in_doubt := state.having(StepStatus.INTERRUPTED):
        if status != Status.INTERRUPTED:
            node = next(iter(in_doubt))
            interrupt(state, now, "step_lost", f"step '{node.path}' {state.step(node).error}")
    elif state.running:
        return
    elif (failed := state.having(StepStatus.FAILED)) and (
        fails_fast or not (goes_on or state.approvals)
    ):
        node = next(iter(failed))
        message = f"Step '{node.path}' failed: {state.step(node).error}"
        if not fails_fast and len(failed) > 1:
            message += f"\nAll that failed: {listed(failed)}."
        end_phase(state, Ending(Status.FAILED, "step_failed", message), now)
    elif state.index.is_done:
        if not state.record.pending_retry:  # otherwise `go_on_with_retry` takes over
            end_phase(state, _ending_when_done(state), now)
    elif status == Status.RUNNING and not goes_on:
        state.move(Status.AWAITING_APPROVAL)


def time_out(state: ExecutionState, now: float) -> bool:
    """Tells whether its workflow's `timeout` is over, and if so fails it once nothing runs."""
    if not state.is_overdue(now) or state.record.status in FINISHED:
        return False
    if not state.running:
        timeout = format_duration(state.plan.workflow.timeout or 0)
        message = f"It was not done within its timeout of {timeout}."
        for node in list(state.having(StepStatus.FAILED))[:1]:
            message += f" Step '{node.path}' failed: {state.step(node).error}"
        end_phase(state, Ending(Status.FAILED, "timed_out", message), now)
    return True


def _ending_when_done(state: ExecutionState) -> Ending:
    phase = state.record.phase
    loops = [loop for loop, count in state.index.tolerated.items() if count and loop.phase == phase]
    tolerated = (item for loop in loops for item in loop.children if state.step(item).is_tolerated)
    if bad := [item for item in tolerated if not _is_covered(state, item)]:
        names = {StepStatus.INTERRUPTED: "In doubt", StepStatus.COMPLETED: "Completed too late"}
        kinds: dict[str, list[Node]] = {"In doubt": [], "Failed": [], "Completed too late": []}
        for item in bad:
            kinds[names.get(state.step(item).status, "Failed")].append(item)
        lists = "".join(f" {kind}: {listed(items)}." for kind, items in kinds.items() if items)
        message = f"Its loops went on past bad items.{lists}"
        return Ending(Status.FAILED, "items_failed", message)
    try:
        if phase == MAIN:
            state.record.outputs = outputs_of(state, None)
    except TemplateError as error:
        return Ending(Status.FAILED, "outputs_failed", f"Every step is done, but not its {error}")
    return _SUCCESS


def _is_covered(state: ExecutionState, item: Node) -> bool:
    """Tells whether `continueOnFailure` around a bad item lets the execution complete."""
    if state.step(item).status == StepStatus.COMPLETED:
        return False  # by a late receipt, so later steps have gone without its result
    steps = map(state.step, item.with_descendants())
    is_in_doubt = any(step.status == StepStatus.INTERRUPTED or step.doubt for step in steps)
    around = (node.continues_on_failure or state.step(node).is_final for node in item.ancestors())
    return not is_in_doubt and any(around)


def end_phase(state: ExecutionState, ending: Ending, now: float) -> None:
    """Goes on to the undos or the handlers that are due, or ends the execution."""
    record = state.record
    ending, record.pending_retry = _combined(record.ending, ending), None
    if record.phase == UNDO:
        ending = with_word_of_undos(state, ending, now)
    following = _following(state, ending)
    if following not in (UNDO, ON_FAILURE) and record.phase in (MAIN, UNDO):
        for unneeded in (node for node in state.plan.top if node.phase == ON_FAILURE):
            skip_step(state, unneeded, now)
    if following is None:
        finish(state, ending, now)
        return
    # A handler may have been waiting to start when a retry took the undoing up again.
    close(state, [n for n in state.plan.in_order() if n.phase not in (following, FINALLY)], now)
    _settle_notice(state, ending, now)
    state.enter(following, ending)
    if ending.status == Status.CANCELLED and record.owner:
        state.give_to(None)  # whoever looks next stops its processes
    then = "completed steps are undone" if following == UNDO else f"{following} steps run"
    message = f"{ending.message.removesuffix('.')}. Its {then}."
    state.move(Status.RUNNING if record.owner else Status.QUEUED, None, message)
    reason = ending.status.lower()
    state.audit(now, "execution.ending", reason, message, actor=ending.actor)


def _following(state: ExecutionState, ending: Ending) -> str | None:
    record, workflow, phase = state.record, state.plan.workflow, state.record.phase
    handlers = (node for node in state.plan.top if node.phase in (ON_FAILURE, FINALLY))
    if record.started_at is None:
        return None
    if phase == MAIN and calls_for_undos(state, ending):
        return UNDO
    if phase == UNDO and any(_has_begun(state.step(node)) for node in handlers):
        return None  # a person took the undoing up again, after those had run
    if phase in (MAIN, UNDO) and ending.status == Status.FAILED and workflow.on_failure:
        return ON_FAILURE
    return FINALLY if phase != FINALLY and workflow.finally_ else None


def _has_begun(step: StepRecord) -> bool:
    return step.started_at is not None or step.status in STOPPED_SHORT


def _combined(before: Ending | None, latest: Ending) -> Ending:
    """Joins the endings of two phases. A handler can fail a success, but never mend a failure."""
    if before is None or before.status == Status.COMPLETED:
        return latest
    if latest.status == Status.COMPLETED:
        return before
    lasting = latest if latest.status == Status.CANCELLED else before
    return lasting._replace(message=f"{before.message}\n{latest.message}")


def note_in_flight(state: ExecutionState) -> None:
    for node in state.running:
        if not state.step(node).in_flight:
            state.edit(node).in_flight = True


def interrupt(state: ExecutionState, now: float, reason: str, cause: str) -> None:
    if (ending := state.record.ending) and ending.status == Status.CANCELLED:
        what = "undos" if state.record.phase == UNDO else "finally steps"
        ending = ending._replace(message=f"{ending.message} Its {what} were cut short: {cause}.")
        if state.record.phase == UNDO:
            ending = with_word_of_undos(state, ending, now)
        finish(state, ending, now)  # it must never resume by itself
        return
    message = f"Interrupted: {cause}."
    if in_doubt := state.having(StepStatus.INTERRUPTED):
        message += f" In doubt: {listed(in_doubt)}."
    state.give_to(None)
    state.move(Status.INTERRUPTED, None, message)
    state.audit(now, "execution.interrupted", reason, message)
    state.record.stopped_in_order = reason == "engine_stopped" and not in_doubt
    foresee(state)


def stop_for_a_person(
    state: ExecutionState, now: float, reason: str, why: str, at: Node | None
) -> None:
    """Interrupts an execution for a reason that no resume could get past."""
    if state.record.is_cancelled:
        interrupt(state, now, reason, why)
        return
    state.give_to(None)
    state.move(Status.INTERRUPTED, reason, message := f"Interrupted: {why}.")
    state.record.is_admitted = state.record.is_expected_to_resume = False
    state.audit(now, "execution.interrupted", reason, message, step=at)
    state.audit(now, "execution.auto_resume.skipped", reason, message, step=at)
    state.changes.outlook = Outlook("It needs a person.")


def finish(state: ExecutionState, ending: Ending, now: float) -> None:
    """Ends an execution, and closes whatever in it still waits."""
    status, reason, message, actor = ending
    if status != Status.COMPLETED:
        close(state, list(state.plan.in_order()), now)
    _settle_notice(state, ending, now)
    state.give_to(None)
    state.move(status, *((None, None) if status == Status.COMPLETED else (reason, message)))
    state.record.finished_at, state.record.pending_retry = now, None
    state.record.is_admitted, state.changes.has_finished = False, True
    state.audit(now, f"execution.{status.lower()}", reason, message, actor=actor)


def _settle_notice(state: ExecutionState, ending: Ending, now: float) -> None:
    """Tells those who heard of an interruption that it no longer waits for them."""
    if state.record.status == Status.INTERRUPTED:
        message = f"It is no longer interrupted, but {ending.status}. {ending.message}"
        state.audit(now, "execution.settled", ending.status.lower(), message, actor=ending.actor)
