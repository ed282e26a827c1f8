"""What becomes of an execution in a ledger that has gone back in time.

Any step that the ledger does not know to be done may have run in the time that was forgotten.
"""

from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import FINALLY, MAIN
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.undo import line_up_undos
from onward.rules.records import Outlook
from onward.rules.transitions import DONE, FINISHED, Status, StepStatus

REASON = "ledger_went_back"
WHY = "the ledger went back in time, so any unfinished step may have run"
_ERROR = "may have run in the time that the ledger has forgotten"


def doubt_unfinished(state: ExecutionState, actor: str, now: float) -> None:
    """Puts each unfinished step in doubt. No attempt of the execution may still be open."""
    state.unfold()
    if state.plan.undos:
        line_up_undos(state, past_doubt=True)
    for node in [node for node in state.plan.in_order() if _may_have_run(state, node)]:
        step = state.edit(node)
        # The forgotten attempt has left a log, and perhaps files, under the next number.
        step.attempts, step.started_at = step.attempts + 1, step.started_at or now
        step.error = f"{_ERROR} (before that: {step.error})" if step.error else _ERROR
        step.status, step.finished_at, step.due_at = StepStatus.INTERRUPTED, now, None
        step.is_unclear, step.pool = node.is_process, None
        step.doubt, step.idempotency_key = None, ""  # worked out if its verify is asked
    state.reindex()
    record, message = state.record, f"Not resumed, because {WHY}."
    record.went_back, record.is_admitted, record.pending_retry = True, False, None
    state.give_to(None)
    if record.status in FINISHED:
        state.move(record.status, record.reason, f"{record.message}\nLater, {WHY}.")
    elif record.ending and record.is_cancelled:
        cut_short = f"{record.ending.message} Its finally steps were not run: {WHY}."
        state.move(Status.CANCELLED, record.ending.reason, cut_short)
        record.finished_at, state.changes.has_finished = now, True
        state.audit(now, "execution.cancelled", REASON, cut_short, actor=actor)
    else:
        state.move(Status.INTERRUPTED, REASON, message)
        state.audit(now, "execution.interrupted", REASON, f"Interrupted: {WHY}.", actor=actor)
        state.audit(now, "execution.auto_resume.skipped", REASON, message)
        state.changes.outlook = Outlook("It needs a person.")


def may_repeat(state: ExecutionState, node: Node) -> bool:
    """Tells whether to run the step, whatever its record says, may repeat a forgotten effect."""
    stands_for_items = _stands_for_steps(node, has_all=bool(node.children)) and not node.idempotent
    return bool(state.record.went_back) and (node.is_unsafe or stands_for_items)


def may_be_forgotten_finally(state: ExecutionState, node: Node) -> bool:
    """Tells whether it is a `finally` step that, as far as the ledger knows, was never due."""
    return state.record.went_back and state.record.phase == MAIN and node.phase == FINALLY


def _stands_for_steps(node: Node, *, has_all: bool) -> bool:
    """Tells whether steps inside it may have run, of which the ledger has no record at all."""
    return node.is_open_ended or (node.loop is not None and not has_all)


def _may_have_run(state: ExecutionState, node: Node) -> bool:
    step = state.step(node)
    is_over = step.status in DONE or state.index.is_excused(node)
    stands_for_items = _stands_for_steps(node, has_all=step.is_listed)
    return not is_over and (node.is_process or stands_for_items)
