"""Making steps due again. Whoever calls these has decided that it is safe, or was told so."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import takewhile

from onward.definitions.steps.control import Parking
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import MAIN, UNDO
from onward.definitions.workflows.plan import Plan
from onward.rules.executions.added_steps import keep_calls, set_items, set_undos
from onward.rules.executions.loop_items import has_had_effect
from onward.rules.executions.parking import is_delayed
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.undo import ending_to_go_back_to
from onward.rules.executions.verify import doubt_about, note_inputs
from onward.rules.executions.went_back import may_be_forgotten_finally
from onward.rules.records import StepRecord
from onward.rules.transitions import DONE, STOPPED_SHORT, Status, StepStatus


def reopen(state: ExecutionState, node: Node) -> None:
    """Makes a step due again. It keeps its checkpoint and its idempotency key."""
    step = state.edit(node)
    step.doubt = doubt_about(state, node)
    step.due_at = step.error = step.finished_at = None
    if step.status != StepStatus.PENDING:
        state.move_step(node, StepStatus.PENDING)


def reset(
    state: ExecutionState,
    nodes: Iterable[Node],
    *,
    new_keys: bool,
    keeps_calls_of: Node | None = None,
) -> None:
    """Makes the steps start over, with no checkpoint and no result."""
    _clear(state, nodes := list(nodes), new_keys=new_keys)
    _drop_added_steps(state, nodes, set(nodes) if new_keys else set(), keeps_calls_of)


def _clear(
    state: ExecutionState, nodes: list[Node], *, new_keys: bool, spared: Collection[str] = ()
) -> None:
    for node in nodes:
        if new_keys:
            _forget_earlier_reset(state, node, spared)
        old = state.step(node)
        if old.status == StepStatus.PENDING and old.started_at is None:
            continue
        has_completed = old.status == StepStatus.COMPLETED
        # Nobody would send its event again, so the step keeps that until it is reached.
        keeps_event = node.parking is Parking.FOR_EVENT and has_completed and not new_keys
        is_new_effect = new_keys and has_completed
        is_repeat = has_completed and not new_keys and bool(node.is_process or node.module)
        reopen(state, node)
        state.changes.steps[node.path] = state.steps[node.path] = StepRecord(
            path=old.path,
            attempts=old.attempts,
            resets=old.resets + 1,
            generation=old.generation + is_new_effect,
            inputs=old.inputs if keeps_event else None,
            output=old.output_text if keeps_event else None,
            key_is_spent=old.key_is_spent or is_repeat,
            owes_undo=old.owes_undo or (is_repeat and node.undo is not None),
            item=old.item,
            position=old.position,
            questions=old.questions,
            renewals=old.renewals,
            bodies=old.bodies,
            is_unclear=old.is_unclear,
            digest=old.digest,
            doubt=old.doubt,
        )


def _forget_earlier_reset(state: ExecutionState, node: Node, spared: Collection[str]) -> None:
    """Takes away the keys and events that a reset has left, even to steps that it has dropped."""
    has_dropped = node.is_open_ended and not node.children
    for step in list(state.window.records_within(node.path)) if has_dropped else [state.step(node)]:
        is_spent = step.key_is_spent and not (step.is_unclear or step.doubt or step.path in spared)
        if is_spent or (step.output and step.status == StepStatus.PENDING):
            state.changes.steps[step.path] = state.steps[step.path] = step
            step.generation, step.output = step.generation + is_spent, None
            step.key_is_spent &= not is_spent


def _drop_added_steps(
    state: ExecutionState, nodes: list[Node], anew: set[Node], keeps_calls_of: Node | None = None
) -> None:
    """Drops the undos, calls and rounds of these steps, and the items of the loops among `anew`.

    Give it all that is reset at once, in order, as a step that is dropped can drop nothing itself.
    """
    for node in reversed(nodes):
        if node is state.plan.undos:
            set_undos(state, [])
        elif node.is_flow:
            keep_calls(state, node, 0)
        elif node.repeat or (node.loop and node in anew):
            set_items(state, node, {})
    gone = set(nodes)
    for loop in {n.parent for n in nodes if n.is_round and n.parent and n.parent.children}:
        _drop_rounds(state, loop, gone)
    for flow in {n.parent for n in nodes if n.is_call and n.parent is not keeps_calls_of}:
        if flow:
            keep_calls(state, flow, len(_before(flow, gone)))


def _before(group: Node, gone: set[Node]) -> list[Node]:
    return [*takewhile(lambda child: child not in gone, group.children)]


def _drop_rounds(state: ExecutionState, loop: Node, gone: set[Node]) -> None:
    """Keeps the rounds before the first of those, so that `until` decides on the rest anew."""
    kept = [item.name for item in _before(loop, gone)]
    set_items(state, loop, dict(zip(kept, kept, strict=True)))
    state.edit(loop).rounds, state.edit(loop).failures = len(kept), 0


def forget_in_flight(state: ExecutionState) -> None:
    for node in state.plan.nodes.values():
        if state.step(node).in_flight or state.step(node).pool:
            state.edit(node).in_flight, state.edit(node).pool = False, None


def replay_flows(state: ExecutionState) -> None:
    """Has each flow's body run again, and holds back its calls until it has made them again."""
    for flow in (node for node in state.plan.nodes.values() if node.is_flow):
        if (step := state.step(flow)).status not in DONE and step.started_at is not None:
            step = state.edit(flow)
            step.awaits, step.unmatched_from = None, 0 if flow.children else None


def downstream(starts: Iterable[Node]) -> list[Node]:
    """Returns the steps that depend on these, or on a module or loop around them."""
    queue = list(dict.fromkeys(n for start in starts for n in (start, *start.ancestors())))
    found: dict[Node, None] = {}
    for node in queue:
        fresh = [dependant for dependant in _after(node) if dependant not in found]
        found |= dict.fromkeys(fresh)
        queue += fresh
    return list(found)


def _after(node: Node) -> Sequence[Node]:
    """Returns the steps that wait for this one itself. A round or a call follows the one before."""
    if node.is_call and node.parent:
        return node.parent.children[node.rank + 1 : node.rank + 2]
    if node.is_round and node.parent:
        return node.parent.children[int(node.name) : int(node.name) + 1]
    return node.dependants


def tolerant_loops(state: ExecutionState, plan: Plan) -> list[Node]:
    """Returns the loops of `plan` that went on past an item."""
    loops = (loop for loop, count in state.index.tolerated.items() if count)
    paths = (loop.path for loop in loops if not state.index.is_excused(loop))
    return [plan.nodes[path] for path in paths if path in plan.nodes]


def outdated(state: ExecutionState, plan: Plan, *, spares_steps: bool) -> set[str]:
    """Returns the steps that have to run again, once the items that a loop gave up do.

    An item of a later loop is spared if it may have had an effect, so that loop only takes up what
    is new in its list. With `spares_steps`, so is any step, and any group that was gone past.

    To reset a call takes it off its flow's record, with all later ones, and what the body asks for
    instead is new work. So a flow and a call are spared whole or not at all, and with a call that
    is spared go all before it.
    """

    def is_spared(node: Node) -> bool:
        if node.is_call and node.parent:
            return spares_steps and node.rank <= last_effect_in(node.parent)
        is_excused = spares_steps and state.index.is_excused(node)
        is_whole = node.is_process or node.is_flow or node.is_round or is_excused
        is_listed = node.is_item and not node.is_round
        return (is_listed or (spares_steps and is_whole)) and has_had_effect(state, node)

    @cache
    def last_effect_in(flow: Node) -> int:
        return next((c.rank for c in reversed(flow.children) if has_had_effect(state, c)), -1)

    def unless_spared(node: Node) -> Iterator[Node]:
        if is_spared(node):
            return
        if node.is_call:
            yield from node.with_descendants()
            return
        yield node
        for child in node.children:
            yield from unless_spared(child)

    return {one.path for n in downstream(tolerant_loops(state, plan)) for one in unless_spared(n)}


def handlers_in(state: ExecutionState, plan: Plan) -> set[str]:
    """Returns the handlers that run afresh, which is all but those known to have run for good."""
    done = {path for path, step in state.steps.items() if step.status in DONE}
    kept = (n for n in plan.nodes.values() if n.path in done and may_be_forgotten_finally(state, n))
    handlers = {path for path, node in plan.nodes.items() if node.phase != MAIN}
    return handlers - {n.path for n in kept}


def runs_afresh(state: ExecutionState, node: Node, phase: str) -> bool:
    """Tells whether it is a handler whose next run is for another ending, and so is new work."""
    return phase == MAIN != node.phase and not may_be_forgotten_finally(state, node)


def requeue(
    state: ExecutionState,
    phase: str,
    *,
    with_new_keys: set[str],
    with_old_keys: set[str],
    renewed: Collection[str] = (),
    is_forced: bool = False,
) -> None:
    """Resets those steps, makes all that stopped short due again, and queues the execution.

    A phase of handlers goes on by itself, towards the ending that it had.
    """
    excused = {node for node in state.plan.nodes.values() if state.index.is_excused(node)}
    everything = [node for node in state.plan.in_order() if phase in (MAIN, node.phase)]
    fresh = [node for node in everything if node.path in with_new_keys]
    stale = [
        node for node in everything if node.path in with_old_keys and node.path not in with_new_keys
    ]
    note_inputs(state, [*fresh, *stale])
    loops = [loop for loop in tolerant_loops(state, state.plan) if phase in (MAIN, loop.phase)]
    around = (group for node in (*loops, *fresh, *stale) for group in node.ancestors())
    for group in dict.fromkeys([*loops, *around]):
        reopen(state, group)
        state.edit(group).is_tolerated = state.edit(group).is_final = False
    _clear(state, stale, new_keys=False)
    for node in (node for node in fresh if node.path in renewed and state.step(node).attempts):
        state.edit(node).renewals += 1
    _clear(state, fresh, new_keys=True, spared=with_old_keys - state.plan.nodes.keys())
    both = {*fresh, *stale}
    _drop_added_steps(state, [node for node in everything if node in both], set(fresh))
    for node in (node for node in fresh if node.path in renewed and state.step(node).doubt):
        state.edit(node).doubt = None
    for step in (state.edit(node) for node in fresh if runs_afresh(state, node, phase)):
        if step.doubt:
            step.doubt, step.generation = None, step.generation + 1
    nodes = (node for node in state.plan.nodes.values() if phase in (MAIN, node.phase))
    for node in [node for node in nodes if not (node in excused and state.index.is_excused(node))]:
        step = state.step(node)
        is_open = node.is_group and step.status == StepStatus.RUNNING
        if step.status in STOPPED_SHORT or is_open or is_delayed(state, node):
            reopen(state, node)
            step.failures, step.output = 0, None
        if step.doubt:
            state.edit(node).doubt = step.doubt.renewed(is_forced)
        if step.is_tolerated:
            state.edit(node).is_tolerated = state.edit(node).is_final = False
    for node in (node for node in (*fresh, *stale) if node.path not in state.plan.nodes):
        if doubt := state.step(node).doubt:  # a call that is off the record may be made again
            state.edit(node).doubt = doubt.renewed(is_forced)
    forget_in_flight(state)
    replay_flows(state)
    if phase == MAIN:
        state.record.outputs = state.record.deadline = state.record.pending_retry = None
    state.enter(phase, None if phase == MAIN else state.record.ending)
    state.give_to(None)
    state.move(Status.QUEUED)
    state.record.finished_at, state.record.went_back = None, False
    state.record.is_admitted = False


def take_up_undoing(state: ExecutionState, *, is_forced: bool = False) -> None:
    """Queues the execution for the undos that are left, each of which is due again."""
    assert state.plan.undos
    state.record.ending, state.record.pending_retry = ending_to_go_back_to(state), None
    reopen(state, state.plan.undos)
    requeue(state, UNDO, with_new_keys=set(), with_old_keys=set(), is_forced=is_forced)
