"""What becomes of an execution that loses its engine, before anybody decides whether it resumes."""

from collections.abc import Mapping

from onward.core.attempts import Receipt
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import MAIN
from onward.rules.executions.end_execution import advance_idle, interrupt, note_in_flight, time_out
from onward.rules.executions.receipts import take_receipt
from onward.rules.executions.reset import forget_in_flight
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.wording import listed
from onward.rules.records import Outlook
from onward.rules.transitions import FINISHED, Status, StepStatus

_CAUSES = {"engine_died": "its engine died", "engine_stopped": "its engine was told to stop"}


def lose_engine(
    state: ExecutionState, receipts: Mapping[Node, Receipt], now: float, reason: str
) -> None:
    """Records that its engine died or stopped. `receipts` are of attempts that ended since."""
    phase = state.record.phase
    note_in_flight(state)
    for node, receipt in receipts.items():
        take_receipt(state, node, receipt, now)
    if not state.having(StepStatus.INTERRUPTED):
        advance_idle(state, now)
    if state.record.status == Status.AWAITING_APPROVAL:
        forget_in_flight(state)
        state.give_to(None)
        message = f"It still waits for an answer to {listed(state.approvals)}; {_CAUSES[reason]}."
        state.audit(now, "execution.auto_resume.skipped", "awaiting_approval", message)
        state.changes.outlook = Outlook("", is_routine=reason == "engine_stopped")
    elif state.record.status in FINISHED:
        return
    elif state.record.phase != phase or _has_only_waited_for_a_place(state):
        forget_in_flight(state)  # nothing of its phase has started, so the queue is safe for it
        state.give_to(None)
        state.move(Status.QUEUED, None, state.record.message)
    else:
        interrupt(state, now, reason, _CAUSES[reason])


def _has_only_waited_for_a_place(state: ExecutionState) -> bool:
    if state.record.phase != MAIN or not any(step.pool for step in state.steps.values()):
        return False
    begun = (step for step in state.window.records_within(None) if step.attempts)
    return all((node := state.window.like(step.path)) and node.is_group for step in begun)


def take_news(state: ExecutionState, receipts: Mapping[Node, Receipt], now: float) -> None:
    """Takes in receipts while no engine owns it. What follows a verify is left to `decide`."""
    has_answer = any(state.step(node).is_asking for node in receipts)
    for node, receipt in receipts.items():
        take_receipt(state, node, receipt, now)
    if state.record.status == Status.AWAITING_APPROVAL:
        time_out(state, now)
    if not (has_answer and state.record.is_undecided):
        advance_idle(state, now)
