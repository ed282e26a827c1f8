"""Events: sending one to an execution, and giving each to one step that waits for it."""

import json
from collections import defaultdict, deque
from collections.abc import Collection

from onward.definitions.steps.control import Parking
from onward.definitions.workflows.node import Node
from onward.errors import Conflict, Refused, did_you_mean
from onward.rules.executions.end_step import end_step
from onward.rules.executions.state import ExecutionState
from onward.rules.records import SentEvent, StoredOutput
from onward.rules.transitions import DONE, FINISHED, StepStatus

MAX_WAITING_EVENTS = 1000


def send(
    state: ExecutionState, actor: str, now: float, name: str, data: str, key: str | None
) -> None:
    """Keeps an event, with its data as JSON, until a step takes it. It resumes nothing."""
    record = state.record
    if record.status in FINISHED:
        raise Conflict(f"execution {record.id} is {record.status}, and takes no more events")
    _require_taker(state, name)
    if len(state.mail) >= MAX_WAITING_EVENTS:
        raise Refused(f"execution {record.id} already holds {MAX_WAITING_EVENTS:,} untaken events")
    event = SentEvent(record.revision, name, now, data, key)
    state.mail.append(event)
    state.changes.sent.append(event)
    state.audit(now, "event.sent", name, f"{actor} sent the event '{name}'.", actor=actor)


def _require_taker(state: ExecutionState, name: str) -> None:
    from onward.definitions.steps.event import Event  # a model takes time to make

    nodes = (node for node in state.plan.sample.nodes.values() if not node.loop)
    events = {node: node.step for node in nodes if isinstance(node.step, Event)}
    takers = [node for node, step in events.items() if step.may_take(name)]
    takers += (node for node in state.plan.sample.nodes.values() if node.is_flow)
    if not takers:
        hint = did_you_mean(name, [step.name for step in events.values()])
        raise Refused(f"no step of '{state.record.workflow}' takes an event named '{name}'{hint}")
    if all(_is_past(state, node) for node in takers):
        raise Conflict(f"step '{takers[0].path}' no longer waits for the event '{name}'")


def _is_past(state: ExecutionState, planned: Node) -> bool:
    nodes = (state.plan.nodes.get(node.path) for node in (planned, *planned.ancestors()))
    return any(state.step(n).status in DONE or state.index.is_excused(n) for n in nodes if n)


def take_kept_event(state: ExecutionState, now: float, node: Node) -> None:
    """Completes a step that has just started over, and that has kept the event which it took."""
    if node in state.parked(Parking.FOR_EVENT) and state.step(node).output is not None:
        end_step(state, node, StepStatus.COMPLETED, now).message = None


def take_events(state: ExecutionState, now: float, nodes: Collection[Node]) -> None:
    """Completes each of these steps whose event has come in time, the oldest with the oldest."""
    if not (state.mail and nodes):
        return
    by_name: defaultdict[str, deque[SentEvent]] = defaultdict(deque)
    for event in state.mail:
        by_name[json.dumps(event.name)].append(event)
    waiting = (node for node in nodes if node in state.parked(Parking.FOR_EVENT))
    for node in sorted(waiting, key=lambda node: state.step(node).started_at or 0):
        step = state.step(node)
        line = by_name.get(step.inputs or "")
        if line and (step.due_at is None or line[0].at <= step.due_at):
            state.mail.remove(event := line.popleft())
            end_step(state, node, StepStatus.COMPLETED, now).message = None
            step.output = event.data.read() if isinstance(event.data, StoredOutput) else event.data
            state.changes.taken.append((event.number, node.path))
            message = f"Step '{node.path}' took the event '{event.name}'."
            state.audit(now, "event.taken", event.name, message, step=node)
