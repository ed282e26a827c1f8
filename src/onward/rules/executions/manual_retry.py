"""A manual retry: what it keeps, what it runs again, and when it is refused."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from onward.core.attempts import AttemptNumber
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import FINALLY, MAIN, ON_FAILURE, UNDO, is_within
from onward.definitions.workflows.plan import Plan
from onward.errors import Conflict
from onward.rules.executions.latest import (
    change_plan,
    newer_calls,
    redefined_calls,
    refuse_stale_results,
)
from onward.rules.executions.reset import (
    downstream,
    handlers_in,
    outdated,
    requeue,
    runs_afresh,
    take_up_undoing,
    tolerant_loops,
)
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.undo import (
    has_begun_undoing,
    left_standing,
    line_up_undos,
    past_undoing,
    unclear,
    undone,
    unfinished_undos,
)
from onward.rules.executions.verify import doubt_about, may_ask
from onward.rules.executions.went_back import may_repeat
from onward.rules.executions.wording import listed, listed_paths
from onward.rules.records import Ending, PendingRetry, StepRecord
from onward.rules.transitions import DONE, STOPPED_SHORT, Status, StepStatus

_KEPT = DONE | {StepStatus.RUNNING, StepStatus.AWAITING_APPROVAL}

Unconfirmed = Collection[tuple[str, AttemptNumber]]
"""The attempts that were given up on a host out of reach, each with its step."""


class RetryPlan(NamedTuple):
    """What a retry would do, by the paths of steps."""

    plan: Plan
    start: str | None
    phase: str  # the one that it goes on from
    resets: set[str]  # they start over, as new work
    outdated: set[str]  # they start over, with the keys that they had
    keeps: list[str]
    runs: list[str]
    repeats: list[str]  # those of `runs` that ran before and are not idempotent
    verifies: list[str]  # those of `runs` whose `verify` is asked first, and so no repeats
    waits_for: list[str]  # their processes must be gone first
    questions: list[str]  # those being verified, which is stopped and done anew
    renewed: set[str]  # they get new keys whatever their templates, as their work was undone
    settles: list[str]  # the undos that it finishes first
    handled: list[str]  # the handlers that have run since the steps that it keeps
    new_keys: Sequence[str] = ()  # those of `runs` that ran before, if a person wants new keys


def plan_retry(
    state: ExecutionState, start: str | None, latest: Plan | None, *, new_key: bool = False
) -> RetryPlan:
    record = state.record
    if not record.has_stopped:
        raise Conflict(
            f"execution {record.id} is {record.status}; only a stopped one can be retried"
        )
    if record.status == Status.COMPLETED and start is None:
        raise Conflict(
            f"execution {record.id} is COMPLETED; use --from STEP to run part of it again"
        )
    state.unfold()
    if undone(state, or_due=True):  # a step may have been resolved since
        line_up_undos(state)
        state.reindex()
    plan = (
        state.window.whole_copy(latest, newer_calls(state, start, latest)) if latest else state.plan
    )
    if latest and (state.plan.undos and plan.undos):
        steps = (plan.nodes.get(undo.undoes.path) for undo in state.undos if undo.undoes)
        plan.set_undos(step for step in steps if step and step.undo)
    planned = _plan(state, start, plan)
    for undo in state.undos if planned.settles or planned.phase == UNDO else ():
        if undo.path not in plan.nodes:
            raise Conflict(f"--latest would do away with '{undo.path}'; finish the undos first")
    return _with_new_keys(state, planned) if new_key else planned


def _with_new_keys(state: ExecutionState, planned: RetryPlan) -> RetryPlan:
    """Under a new key even an idempotent step may repeat its effect, unless it is verified."""
    ran = {path for path, step in state.steps.items() if step.attempts}
    paths = [p for p in planned.runs if p in ran and planned.plan.nodes[p].is_process]
    repeats = {*planned.repeats, *paths} - {*planned.verifies}
    return planned._replace(new_keys=paths, repeats=[p for p in planned.runs if p in repeats])


def _renew_keys(state: ExecutionState, planned: RetryPlan) -> None:
    """A step's `verify` is asked with the old key, which stays if the answer is true."""
    nodes, wanted = planned.plan.nodes, set(planned.new_keys)
    for path in planned.verifies:
        if (doubt := doubt_about(state, nodes[path])) and doubt.renews_key != (path in wanted):
            state.edit(nodes[path]).doubt = doubt._replace(renews_key=path in wanted)
    for path in sorted(wanted.difference(planned.verifies)):
        state.edit(nodes[path]).renewals += 1


def _plan(state: ExecutionState, start: str | None, plan: Plan) -> RetryPlan:
    record, starts = state.record, [] if start is None else [plan.find(start)]
    settles = [undo.path for undo in unfinished_undos(state)]
    gone = [plan.nodes[n.path] for n in undone(state, or_due=True) if n.path in plan.nodes]
    renewed = _from(gone)
    resets = renewed | _from(starts)
    # Only its old key can keep a service from repeating an effect that stands, or may.
    standing = _standing(state)
    renewed -= standing | {path for path, step in state.steps.items() if step.is_unclear}
    phase = FINALLY if _only_finally_is_left(state, plan, resets) else MAIN
    stale = outdated(state, plan, spares_steps=False) | (standing & resets)
    resets -= standing - _from(starts)
    if starts and starts[0].phase == UNDO:
        _require_undo_left(state, starts[0])
        phase, resets, renewed, stale = UNDO, set(), set(), set()
    dropped = standing - plan.nodes.keys()  # rounds and calls, which may be added again
    for top in _from(starts) if dropped else ():
        dropped = {path for path in dropped if not is_within(path, top)}
    if phase == MAIN:
        resets |= handlers_in(state, plan)
    reopened = resets | stale | {loop.path for loop in tolerant_loops(state, plan)}
    reopened |= {group.path for path in reopened for group in plan.nodes[path].ancestors()}

    def is_reopened_around(node: Node) -> bool:
        return any(n.path in reopened and state.step(n).is_tolerated for n in node.ancestors())

    def is_kept(node: Node) -> bool:
        if node.path in reopened or node.path not in state.plan.nodes:
            return False
        step, old = state.steps[node.path], state.plan.nodes[node.path]
        if state.index.is_excused(old) and not is_reopened_around(old):
            return not step.is_asking
        return step.status in (DONE if node.is_group else _KEPT) and not step.is_asking

    kept = {node: None for node in plan.in_order() if is_kept(node)}
    if plan is not state.plan:
        refuse_stale_results(state, plan, {n: None for n in kept if n.phase != UNDO})
    runs = [plan.nodes[path] for path in settles if path in plan.nodes]
    runs += (
        node
        for node in (plan.in_order() if phase != UNDO else ())
        if node not in kept and node.phase != UNDO
        if not node.children or (node.is_open_ended and may_repeat(state, node))
    )
    ran = {path for path, step in state.steps.items() if _may_have_run(step)}
    kept_paths = set() if record.is_cancelled else {node.path for node in kept}
    verifies = {
        n: None
        for n in runs
        if doubt_about(state, n) and n.path not in renewed
        if n.undoes or not runs_afresh(state, n, phase)
    }
    handlers = (n for n in state.plan.top if n.phase in (ON_FAILURE, FINALLY))
    handled = [n.path for n in handlers if _may_have_run(state.step(n))]
    questions = [node.path for node in state.running if state.step(node).is_asking]
    return RetryPlan(
        plan=plan,
        start=start,
        phase=phase,
        resets=resets,
        outdated=stale | dropped,
        keeps=[node.path for node in kept if not node.children and node.phase != UNDO],
        runs=[node.path for node in runs],
        repeats=[
            n.path
            for n in runs
            if n not in verifies
            and (
                (n.path in ran and (n.is_unsafe or (n.is_process and n.path in renewed)))
                or may_repeat(state, n)
            )
        ],
        verifies=[node.path for node in verifies],
        waits_for=[
            n.path
            for n in state.running
            if n.path not in kept_paths and not state.step(n).is_asking
        ],
        questions=questions,
        renewed=renewed | {undo.path for undo in state.undos if phase == MAIN},
        settles=settles,
        handled=handled if phase == MAIN and any(n.is_unsafe for n in kept) else [],
    )


def _standing(state: ExecutionState) -> set[str]:
    """Returns the steps that were not undone after all, with those inside that were not either."""
    tops = [node.path for node in left_standing(state)]
    tops += past_undoing(state) if state.undos else ()
    gone, standing = set(undone(state, or_due=True) if tops else ()), set[str]()
    for top in tops:
        node = state.plan.nodes.get(top)
        inner = (one for one in (node.with_descendants() if node else ()) if one in gone)
        taken_back = {step.path for one in inner for step in one.with_descendants()}
        standing |= {step.path for step in state.window.records_within(top)} - taken_back
    return standing


def _from(starts: list[Node]) -> set[str]:
    """Returns the paths of these steps, of those downstream, and of all steps inside either."""
    return {n.path for node in (*starts, *downstream(starts)) for n in node.with_descendants()}


def _require_undo_left(state: ExecutionState, start: Node) -> None:
    record = state.record
    if start.undoes and state.step(start).status in DONE:
        raise Conflict(f"'{start.path}' is {state.step(start).status}, and an undo runs only once")
    if not has_begun_undoing(state):
        raise Conflict(f"execution {record.id} has not been undoing its steps")
    if record.status == Status.INTERRUPTED and record.phase != UNDO:
        raise Conflict(f"execution {record.id} has not ended; retry or cancel it as a whole")


def _may_have_run(step: StepRecord) -> bool:
    could_not_start = step.started_at is not None and step.idempotency_key is None
    return step.attempts > could_not_start


def out_of_reach(state: ExecutionState, unconfirmed: Unconfirmed) -> list[str]:
    """Returns the steps in doubt whose last attempt may still run on a lost host.

    That host's keeper has stopped the ones that are idempotent or have a `verify`.
    """
    return [
        node.path
        for node in _unfenced(state, unconfirmed)
        if state.step(node).status in STOPPED_SHORT
    ]


def may_still_run(state: ExecutionState, planned: RetryPlan, unconfirmed: Unconfirmed) -> list[str]:
    """Returns the steps that the retry would start beside an attempt on a lost host."""
    runs = set(planned.runs)
    return [node.path for node in _unfenced(state, unconfirmed) if node.path in runs]


def _unfenced(state: ExecutionState, unconfirmed: Unconfirmed) -> list[Node]:
    # Marks that `--latest` would add did not stop the attempts that have run.
    nodes = (state.plan.nodes.get(path) for path, _ in sorted(unconfirmed))
    return [
        node
        for node in nodes
        if node and node.is_unsafe and not node.verify
        if (node.path, state.step(node).last_attempt) in unconfirmed
    ]


def unanswered(state: ExecutionState, planned: RetryPlan) -> list[str]:
    """Returns the steps whose `verify` gave no answer. If it gives none again, they need force."""
    nodes = (planned.plan.nodes[path] for path in planned.verifies)
    return [node.path for node in nodes if node.is_unsafe and not may_ask(state, node)]


def in_doubt(state: ExecutionState, planned: RetryPlan) -> list[str]:
    """Returns those of the repeats of which nothing shows whether they had their effect."""
    steps = (state.steps.get(path) or StepRecord(path) for path in planned.repeats)
    return [
        step.path
        for step in steps
        if step.is_unclear or step.status not in (StepStatus.FAILED, StepStatus.COMPLETED)
    ]


def _only_finally_is_left(state: ExecutionState, plan: Plan, resets: set[str]) -> bool:
    """Tells whether it was interrupted in `finally` after a success, so only those steps go on."""
    ending = state.record.ending
    if state.record.status != Status.INTERRUPTED or not ending or ending.status != Status.COMPLETED:
        return False
    main = (path for path, node in plan.nodes.items() if node.phase == MAIN)
    return all(
        (node := state.plan.nodes.get(path))
        and path not in resets
        and (state.step(node).status in DONE or state.index.is_excused(node))
        for path in main
    )


def retry(state: ExecutionState, planned: RetryPlan, actor: str, now: float, force: bool) -> None:
    """Queues the execution again. Call it only when `planned` waits for no process."""
    repeats = [planned.plan.nodes[path] for path in planned.repeats]
    message = f"Retried by {actor}" + (f" from '{planned.start}'" if planned.start else "")
    is_redefined = planned.plan.definition.hash != state.record.definition
    if is_redefined or redefined_calls(state, planned.plan):
        message += " with the latest definition"
        change_plan(state, planned.plan)
    if planned.new_keys:
        message += f". New idempotency keys: {listed_paths(planned.new_keys)}"
    _renew_keys(state, planned)
    if repeats:
        has_new_keys = planned.renewed or planned.new_keys
        how = "with new keys or no mark" if has_new_keys else "though not idempotent"
        message += f". Runs again, {how}: {listed(repeats)}"
    if planned.handled:
        message += f". Handlers have run since the steps it keeps: {listed_paths(planned.handled)}"
    state.changes.frees_all = force
    if planned.phase == UNDO:
        for node in unclear(state) if force else ():
            state.edit(node).is_unclear = False
        take_up_undoing(state, is_forced=force)
    elif planned.settles:
        message += f". First it finishes {listed_paths(planned.settles)}"
        take_up_undoing(state, is_forced=force)
        if state.record.is_cancelled:  # the retry takes that back
            why = "It was cancelled, and then retried."
            state.record.ending = Ending(Status.FAILED, "step_failed", why)
        state.record.pending_retry = PendingRetry(actor, planned.start, force)
    else:
        _requeue(state, planned, force)
    state.audit(now, "execution.retried", "requested", f"{message}.", actor=actor)


def go_on_with_retry(state: ExecutionState, now: float) -> None:
    """Carries out a retry that has waited for its undos, if those are over."""
    if (wish := state.record.pending_retry) and state.index.is_done and not state.running:
        _requeue(state, _plan(state, wish.start, state.plan), wish.force)
        message = f"Its undos are finished, so the retry by {wish.actor} goes on."
        state.audit(now, "execution.retried", "undos_finished", message, actor=wish.actor)


def _requeue(state: ExecutionState, planned: RetryPlan, force: bool) -> None:
    requeue(
        state,
        planned.phase,
        with_new_keys=planned.resets,
        with_old_keys=planned.outdated,
        renewed=planned.renewed,
        is_forced=force,
    )
