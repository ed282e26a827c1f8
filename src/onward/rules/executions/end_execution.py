"""How attempts, phases and executions end."""

import json
from collections.abc import Iterable

from onward.core.attempts import Outcome, Receipt
from onward.definitions.durations import format_duration
from onward.definitions.templates.render import TemplateError
from onward.definitions.workflows.model import FINALLY, MAIN, ON_FAILURE
from onward.definitions.workflows.plan import Node
from onward.rules.executions.end_step import (
    close,
    close_given_up,
    end_step,
    fail_step,
    pass_over,
    settle_steps,
    skip_steps,
)
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.template_scope import outputs_of
from onward.rules.executions.verify import take_answer
from onward.rules.records import Doubt, Ending, StepRecord
from onward.rules.transitions import FINISHED, Status, StepStatus

_LONGEST_DELAY_SECONDS = 30
_SUCCESS = Ending(Status.COMPLETED, "steps_done", "Every step is done.")


def take_receipt(state: ExecutionState, node: Node, receipt: Receipt, now: float) -> None:
    step = state.edit(node)
    at = receipt.at or now
    state.changes.ended.append((node.path, step.number, receipt._replace(at=at)))
    if not step.is_asking:
        note_artifacts(step, receipt)
    if step.is_asking:
        take_answer(state, node, receipt, now)
    elif receipt.outcome == Outcome.COMPLETED:
        end_step(state, node, StepStatus.COMPLETED, at).output = receipt.output
    elif receipt.outcome == Outcome.FAILED:
        step.failures += 1
        if not _try_again(state, node, receipt, at, now):
            fail_step(state, node, at, receipt.error)
    elif state.record.status == Status.CANCELLED or node.phase != state.record.phase:
        end_step(state, node, StepStatus.CANCELLED, at).error = receipt.error
    elif receipt.never_started and not (
        state.record.status in FINISHED or state.is_set_aside(node)
    ):
        _start_later(state, node, receipt, now)
    else:
        note_in_flight(state)
        end_step(state, node, StepStatus.INTERRUPTED, at).error = receipt.error
    if node.item:
        close_given_up(state, node, now)


def note_artifacts(step: StepRecord, receipt: Receipt) -> None:
    if receipt.artifacts:
        step.artifacts = json.dumps(receipt.artifacts)
    if receipt.is_stored:
        step.stored_by = step.attempts


def _start_later(state: ExecutionState, node: Node, receipt: Receipt, now: float) -> None:
    """Its process never started, so nothing is in doubt and no retry is used up."""
    step = state.edit(node)
    step.error, step.due_at = receipt.error, now + min(step.attempts, _LONGEST_DELAY_SECONDS)
    state.move_step(node, StepStatus.PENDING)
    message = f"Step '{node.path}' {receipt.error}; it starts later."
    state.audit(now, "step.retry", "not_started", message, step=node)


def _try_again(state: ExecutionState, node: Node, receipt: Receipt, at: float, now: float) -> bool:
    policy, step = node.retry, state.step(node)
    if not policy or step.failures >= policy.max_attempts:
        return False
    if state.record.status in FINISHED or state.is_set_aside(node):
        return False
    is_harmless = receipt.is_harmless or bool(set(policy.on) & set(receipt.causes))
    if not (is_harmless or (not policy.on if node.idempotent else node.verify)):
        return False
    delay = policy.delay_after(step.failures, receipt.retry_after_seconds or 0)
    deadline = state.step(node.parent).due_at if node.parent else None
    if deadline is not None and at + delay >= deadline:
        return False
    step.error, step.due_at = receipt.error, at + delay
    reason = "harmless" if is_harmless else "verify" if node.verify else "idempotent"
    if reason == "verify":
        step.doubt = Doubt(StepStatus.FAILED, at, step.idempotency_key or "", step.resets)
    state.move_step(node, StepStatus.PENDING)
    message = f"Step '{node.path}' failed ({receipt.error}); again in {format_duration(delay)}."
    state.audit(now, "step.retry", reason, message, step=node)
    return True


def settle(state: ExecutionState, now: float) -> None:
    """Goes as far as it can without starting a step."""
    while state.record.status not in FINISHED:
        phase = state.record.phase
        settle_steps(state, now)
        while any([pass_over(state, n, now) for n in list(state.ready) if n in state.ready]):  # noqa: C419
            settle_steps(state, now)
        conclude(state, now)
        if state.record.phase == phase:
            return


def conclude(state: ExecutionState, now: float) -> None:
    """Gives an unfinished execution the status, or the next phase, that its steps add up to."""
    status = state.record.status
    if in_doubt := state.having(StepStatus.INTERRUPTED):
        if status != Status.INTERRUPTED:
            node = next(iter(in_doubt))
            interrupt(state, now, "step_lost", f"step '{node.path}' {state.step(node).error}")
    elif state.running:
        return
    elif failed := state.having(StepStatus.FAILED):
        node = next(iter(failed))
        message = f"Step '{node.path}' failed: {state.step(node).error}"
        end_phase(state, Ending(Status.FAILED, "step_failed", message), now)
    elif state.is_done:
        end_phase(state, _ending_when_done(state), now)
    elif status == Status.RUNNING and not (state.ready or state.delayed or state.waits):
        state.move(Status.AWAITING_APPROVAL)


def _ending_when_done(state: ExecutionState) -> Ending:
    phase = state.record.phase
    loops = [loop for loop, count in state.tolerated.items() if count and loop.phase == phase]
    if bad := [item for loop in loops for item in loop.children if state.step(item).is_tolerated]:
        in_doubt = [item for item in bad if state.step(item).status == StepStatus.INTERRUPTED]
        failed = [item for item in bad if state.step(item).status != StepStatus.INTERRUPTED]
        kinds = {"In doubt": in_doubt, "Failed": failed}
        lists = "".join(f" {kind}: {listed(items)}." for kind, items in kinds.items() if items)
        message = f"Its loops went on past bad items.{lists}"
        return Ending(Status.FAILED, "items_failed", message)
    try:
        if phase == MAIN:
            state.record.outputs = outputs_of(state, None)
    except TemplateError as error:
        return Ending(Status.FAILED, "outputs_failed", f"Every step is done, but not its {error}")
    return _SUCCESS


def end_phase(state: ExecutionState, ending: Ending, now: float) -> None:
    """Goes on to the handlers that are due, or ends the execution."""
    record, workflow = state.record, state.plan.workflow
    ending = _combined(record.ending_so_far, ending)
    following = None
    if record.phase == MAIN and ending.status == Status.FAILED and workflow.on_failure:
        following = ON_FAILURE
    elif record.phase != FINALLY and workflow.finally_ and record.started_at is not None:
        following = FINALLY
    if following != ON_FAILURE and record.phase == MAIN:
        unneeded = [node for node in state.plan.top if node.phase == ON_FAILURE]
        skip_steps(state, (inner for node in unneeded for inner in node.with_descendants()), now)
    if following is None:
        finish(state, ending, now)
        return
    close(state, list(state.plan.in_order()), now)
    state.enter(following, ending)
    if ending.status == Status.CANCELLED and record.owner:
        state.give_to(None)  # whoever looks next stops its processes
    message = f"{ending.message} Its {following} steps run."
    state.move(Status.RUNNING if record.owner else Status.QUEUED, None, message)
    reason = ending.status.lower()
    state.audit(now, "execution.ending", reason, message, actor=ending.actor)


def _combined(before: Ending | None, latest: Ending) -> Ending:
    """A handler can turn a success into a failure, and never the other way."""
    if before is None or before.status == Status.COMPLETED or latest.status == Status.CANCELLED:
        return latest
    if latest.status == Status.COMPLETED:
        return before
    return before._replace(message=f"{before.message}\n{latest.message}")


def note_in_flight(state: ExecutionState) -> None:
    for node in state.running:
        if not state.step(node).in_flight:
            state.edit(node).in_flight = True


def interrupt(state: ExecutionState, now: float, reason: str, cause: str) -> None:
    if (ending := state.record.ending_so_far) and ending.status == Status.CANCELLED:
        message = f"{ending.message} Its finally steps were cut short: {cause}."
        finish(state, ending._replace(message=message), now)  # it must never resume by itself
        return
    message = f"Interrupted: {cause}."
    if in_doubt := state.having(StepStatus.INTERRUPTED):
        message += f" In doubt: {listed(in_doubt)}."
    state.give_to(None)
    state.move(Status.INTERRUPTED, None, message)
    state.audit(now, "execution.interrupted", reason, message)


def finish(state: ExecutionState, ending: Ending, now: float) -> None:
    """Ends an execution, and closes whatever in it still waits."""
    status, reason, message, actor = ending
    if status != Status.COMPLETED:
        close(state, list(state.plan.in_order()), now)
    state.give_to(None)
    state.move(status, *((None, None) if status == Status.COMPLETED else (reason, message)))
    state.record.finished_at = now
    state.audit(now, f"execution.{status.lower()}", reason, message, actor=actor)


def listed(nodes: Iterable[Node]) -> str:
    paths = [f"'{node.path}'" for node in nodes]
    return ", ".join(paths[:10]) + (f" and {len(paths) - 10} more" if len(paths) > 10 else "")
