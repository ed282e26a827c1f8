"""Whether an interrupted execution resumes by itself, and if not, why. Start at `decide`."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from onward.definitions.steps.control import WAITS, Parking
from onward.definitions.workflows.model import Policy, Recovery
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import MAIN, UNDO
from onward.errors import Refused
from onward.rules.executions import went_back
from onward.rules.executions.end_step import end_step, give_up, tolerable, what_went_wrong
from onward.rules.executions.parking import take_place
from onward.rules.executions.preparation import Preparing
from onward.rules.executions.reset import forget_in_flight, reopen, replay_flows, reset
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.verify import ask, may_ask, note_inputs, settles_at
from onward.rules.executions.wording import listed, listed_paths
from onward.rules.records import Outlook
from onward.rules.transitions import Status, StepStatus

_POOL_LOOK_SECONDS = 0.2


class Facts(NamedTuple):
    """What the decision needs to know of what lies outside the ledger."""

    definition: str | None  # the hash of the files as they are now; None if invalid or gone
    missing_artifacts: list[str]  # the paths of their steps


class Skip(NamedTuple):
    """It does not resume, and waits for a person."""

    reason: str
    why: str
    step: Node | None = None


class Ask(NamedTuple):
    """The decision waits for the `verify` of these steps, and of any that are being asked."""

    steps: list[Node]


def decide(state: ExecutionState, facts: Facts) -> Skip | Ask | None:
    """Returns the first reason not to resume an interrupted execution, or None to resume it."""
    record, recovery = state.record, state.plan.workflow.recovery
    if record.went_back:
        return Skip(went_back.REASON, went_back.WHY)
    if record.is_command_sync:
        in_doubt = list(state.having(StepStatus.INTERRUPTED))
        why = "its asset is evaluated first, and then gets a new sync"
        return Skip("sync_owed", why, in_doubt[0]) if in_doubt else None
    if not recovery.auto_resume_on_restart:
        return Skip("not_opted_in", "the workflow does not set recovery.autoResumeOnRestart")
    if recovery.policy == Policy.ABORT:
        return Skip("policy_abort", "its recovery policy is ABORT")
    trigger, what = record.origin or record.trigger, "its chain" if record.origin else "it"
    if trigger in ("webhook", "schedule") and trigger not in recovery.also_resume:
        why = f"a {trigger} started {what}, and recovery.alsoResume does not list that"
        return Skip(f"trigger_{trigger}", why)
    if approvals := list(state.approvals):
        return Skip("awaiting_approval", f"{listed(approvals)} awaits an answer", approvals[0])
    if facts.definition != record.definition and recovery.on_definition_change == "stop":
        return Skip("definition_changed", "its workflow or a module is changed, invalid or gone")
    counted = record.auto_resumes - record.free_resumes
    if counted >= recovery.max_auto_resume_attempts and not is_free(state):
        why = f"it has used all {counted} of its maxAutoResumeAttempts"
        return Skip("attempts_exhausted", why)
    if missing := facts.missing_artifacts:
        why = f"files of {listed_paths(missing)} are missing"
        return Skip("artifacts_missing", why, state.find(missing[0]))
    needed, because = _needs_mark(state, policy := _policy(state))
    if unmarked := [node for node in needed if _lacks_mark(node, policy)]:
        verb = "are" if unmarked[1:] else "is"
        why = f"{listed(unmarked)} {because} and {verb} not marked idempotent"
        return Skip("step_not_idempotent", why, unmarked[0])
    in_doubt = [n for n in needed if n.is_unsafe and n in state.having(StepStatus.INTERRUPTED)]
    if silent := [node for node in in_doubt if not may_ask(state, node)]:
        why = f"the verify of {listed(silent)} gave no answer"
        return Skip("step_not_idempotent", why, silent[0])
    is_asking = any(state.step(node).is_asking and node.is_unsafe for node in state.running)
    return Ask(in_doubt) if in_doubt or is_asking else None


def _policy(state: ExecutionState) -> Policy:
    return policy_in(state.record.phase, state.plan.workflow.recovery)


def policy_in(phase: str, recovery: Recovery) -> Policy:
    """Undos never start over, since only their records tell which steps have been undone."""
    is_undoing = recovery.policy == Policy.RESUME_FROM_START and phase == UNDO
    return Policy.RESUME_FROM_LAST_INCOMPLETE if is_undoing else recovery.policy


def is_free(state: ExecutionState) -> bool:
    """Tells whether a resume would not count toward the limit, as after an ordinary deploy."""
    if not state.record.stopped_in_order:
        return False
    if state.plan.workflow.recovery.policy == Policy.RESUME_UNLESS_IN_DOUBT:
        return True
    return not any(step.in_flight for step in state.steps.values())


def foresee(state: ExecutionState) -> None:
    """Notes, for an interruption's notification, what is decided if no file changes meanwhile."""
    decision = decide(state, Facts(state.record.definition, []))
    state.record.is_expected_to_resume = not isinstance(decision, Skip)
    if isinstance(decision, Skip):
        state.changes.outlook = Outlook(_needs_a_person(state, decision))
    else:
        unless = ", unless a verify gives no answer" if decision else ""
        words = f"It resumes by itself once `onward serve` or `onward recover` runs{unless}."
        state.changes.outlook = Outlook(words, is_routine=is_free(state))


def _needs_a_person(state: ExecutionState, decision: Skip) -> str:
    if state.record.is_command_sync:
        return f"It is not resumed: {decision.why}."
    is_said = decision.reason == went_back.REASON  # it is the cause of the interruption too
    return "It needs a person." if is_said else f"It needs a person, because {decision.why}."


def _lacks_mark(node: Node, policy: Policy) -> bool:
    """Tells whether it may not be repeated. A loop with no items yet stands for its items."""
    if node.step.verify and policy != Policy.RESUME_FROM_START:
        return False
    return node.is_unsafe or (bool(node.loop) and not node.idempotent)


def _needs_mark(state: ExecutionState, policy: Policy) -> tuple[list[Node], str]:
    """Returns the steps that the policy needs to be safe to repeat, and why those."""
    if policy == Policy.RESUME_FROM_START:
        state.unfold()
    innermost = [node for node in _in_phase(state) if not node.is_group]
    in_doubt, given_up = state.having(StepStatus.INTERRUPTED), to_give_up(state)
    if policy == Policy.RESUME_FROM_START:
        started = [node for node in innermost if state.step(node).started_at is not None]
        return started, "had started"
    if policy == Policy.RESUME_UNLESS_IN_DOUBT:
        return [node for node in in_doubt if node not in given_up], "may have had an effect"
    in_flight = [
        n
        for n in innermost
        if n in in_doubt or state.step(n).in_flight or any(n in state.parked(p) for p in WAITS)
    ]
    if in_flight:
        # A loop that would go on past an item in doubt also goes on past one that is not.
        left = [
            n
            for n in in_flight
            if (n not in given_up if n in in_doubt else not is_in_tolerant_loop(n))
        ]
        return left, "had been in flight"
    due = [*state.index.ready, *state.parked(Parking.BEFORE_START)]
    return list(_first_processes(state, due)), "would start next"


def _in_phase(state: ExecutionState) -> list[Node]:
    """Returns the steps of the current phase. No resume goes back before handlers that began."""
    return [node for node in state.plan.in_order() if node.phase == state.record.phase]


def to_give_up(state: ExecutionState) -> dict[Node, Node]:
    """Returns the steps that a resume would leave in doubt, each with the item to give up."""
    in_doubt = state.having(StepStatus.INTERRUPTED)
    return tolerable(state, (n for n in in_doubt if n.is_unsafe and not may_ask(state, n)))


def is_in_tolerant_loop(node: Node) -> bool:
    """Tells whether it is, or is inside, a loop with `tolerateFailures`."""
    return any(n.loop and n.loop.tolerate_failures for n in (node, *node.ancestors()))


def _first_processes(state: ExecutionState, nodes: Iterable[Node]) -> Iterator[Node]:
    for node in (node for node in nodes if not is_in_tolerant_loop(node)):
        state.unfold(node)
        if not node.children:
            yield node
        waiting = {n for n in node.children if state.step(n).status == StepStatus.PENDING}
        first = [n for n in node.children if n in waiting and waiting.isdisjoint(n.needs)]
        yield from _first_processes(state, first)


def skip(state: ExecutionState, decision: Skip, now: float) -> None:
    message = f"Not resumed, because {decision.why}."
    state.move(Status.INTERRUPTED, decision.reason, message)
    state.record.is_admitted = False
    is_alarm, state.record.is_expected_to_resume = state.record.is_expected_to_resume, False
    state.changes.outlook = Outlook(_needs_a_person(state, decision), is_alarm=bool(is_alarm))
    state.audit(now, "execution.auto_resume.skipped", decision.reason, message, step=decision.step)


def ask_settled(state: ExecutionState, decision: Ask, now: float) -> Preparing[float]:
    """Asks each `verify` whose `settle` is over. Returns when the next one may be asked."""
    times = {node: settles_at(state, node) for node in decision.steps}
    for node in [node for node, at in times.items() if at <= now]:
        with suppress(Refused):  # its pool is gone, and with that its limit
            if not (yield from take_place(state, node, now)):
                times[node] = now + _POOL_LOOK_SECONDS
                continue
        yield from ask(state, node, now)
    return min((at for at in times.values() if at > now), default=math.inf)


def must_stop_first(state: ExecutionState) -> bool:
    """Tells whether resuming would restart a step that still runs."""
    return bool(state.running) and _policy(state) == Policy.RESUME_FROM_START


def resume(state: ExecutionState, owner: str, now: float) -> None:
    record, recovery = state.record, state.plan.workflow.recovery
    record.auto_resumes += 1
    record.free_resumes += is_free(state)
    counted, limit = record.auto_resumes - record.free_resumes, recovery.max_auto_resume_attempts
    message = f"Resumed, {counted} of at most {limit}."
    if is_free(state):
        message = "Resumed after a stop in good order, which does not count toward its limit."
    state.changes.outlook = Outlook("It has resumed by itself.")
    if record.is_command_sync:
        message = "Resumed, since no stage is in doubt."
    if _policy(state) == Policy.RESUME_FROM_START:
        what = "It starts" if record.phase == MAIN else f"Its {record.phase} steps start"
        message += f" {what} again from the beginning."
        state.unfold()
        note_inputs(state, _in_phase(state))
        reset(state, _in_phase(state), new_keys=False)
        for step in (state.edit(node) for node in _in_phase(state) if node.idempotent):
            # A new key that a person has asked for comes only with the answer of the `verify`.
            step.doubt = step.doubt if step.doubt and step.doubt.renews_key else None
        state.reindex()
    if given_up := to_give_up(state):
        message += f" Left in doubt, as tolerateFailures allows: {listed(given_up)}."
    for node, item in given_up.items():
        give_up(state, item, node, now)
    _settle_set_aside(state, now)
    if in_doubt := list(state.having(StepStatus.INTERRUPTED)):
        message += f" Runs again: {listed(in_doubt)}."
    if state.running:
        message += f" Adopted: {listed(state.running)}."
    for node in in_doubt:
        reopen(state, node)
    for node in state.plan.nodes.values():
        # Time without an engine does not count against a module's timeout.
        is_timed = node.is_group and state.step(node).due_at is not None
        is_running = state.step(node).status == StepStatus.RUNNING
        if is_timed and is_running and not state.index.is_set_aside(node):
            reopen(state, node)
    forget_in_flight(state)
    replay_flows(state)
    state.reindex()
    if record.is_limited and not record.is_admitted:
        state.move(Status.QUEUED)
    else:
        state.give_to(owner)
        state.move(Status.RUNNING)
    state.audit(now, "execution.auto_resume", recovery.policy, message)


def _settle_set_aside(state: ExecutionState, now: float) -> None:
    """Fails the idempotent steps that are needed no more, and ends the groups left in doubt."""
    for node in list(filter(state.index.is_set_aside, state.having(StepStatus.INTERRUPTED))):
        end_step(state, node, StepStatus.FAILED, now)
    for group in reversed([n for n in _in_phase(state) if n.is_group]):
        own, *inside = (state.step(n).status for n in (group, *group.children))
        if own == StepStatus.INTERRUPTED and own not in inside and state.index.is_set_aside(group):
            steps = (n for n in group.with_descendants() if not n.is_group)
            cause = next((n for n in steps if state.step(n).status == StepStatus.FAILED), None)
            error = what_went_wrong(state, cause) if cause else "it was given up before its end"
            end_step(state, group, StepStatus.FAILED, now).error = error
