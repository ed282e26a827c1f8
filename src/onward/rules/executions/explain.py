"""What recovery would decide if a crash came in each step, with all before it completed."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from onward.core.attempts import Outcome, Receipt
from onward.definitions.steps.control import Parking
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.model import Policy, Recovery
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import MAIN, UNDOS
from onward.definitions.workflows.plan import Plan
from onward.rules.executions.interruption import lose_engine
from onward.rules.executions.parking import STATUS_WHILE_PARKED
from onward.rules.executions.recovery import (
    Ask,
    Facts,
    Skip,
    decide,
    is_in_tolerant_loop,
    policy_in,
    to_give_up,
)
from onward.rules.executions.sample import sample_run
from onward.rules.executions.state import ExecutionState
from onward.rules.records import Ending, ExecutionRecord, StepRecord
from onward.rules.transitions import Status, StepStatus


class Fate(NamedTuple):
    if_engine_dies: str
    if_machine_dies: str
    reason: str | None  # why it stops
    change: str | None


def forecast(definition: Definition, origins: Sequence[str]) -> Iterator[tuple[Node, Fate]]:
    """`origins` are the types of the triggers that start it, or a chain that it follows."""
    sequence = sample_run(definition)
    last = {node.phase: node for node in sequence if not node.is_group}
    known: dict[Any, Fate] = {}
    first_unsafe: dict[str, Node] = {}
    for index, node in enumerate(sequence):
        if node.is_group:
            continue
        # Asking costs a pass over all steps, so it is done once for all that the rules see alike.
        is_tolerated = is_in_tolerant_loop(node)
        kind = (node.is_process, node.parking, node.idempotent, bool(node.verify), is_tolerated)
        alike = (
            kind,
            _is_one_of_many(node),
            node.phase,
            first_unsafe.get(node.phase),
            node is last[node.phase],
        )
        if alike not in known:
            known[alike] = _Crash(definition, origins, sequence[:index], node).fate(alike[-1])
        yield node, known[alike]
        if node.is_unsafe:
            first_unsafe.setdefault(node.phase, node)


def _is_one_of_many(node: Node) -> bool:
    own = node.undoes or node
    return bool(own.item) or any(around.is_flow for around in own.ancestors())


class _Crash(NamedTuple):
    definition: Definition
    origins: Sequence[str]
    before: list[Node]
    node: Node

    def fate(self, is_last: bool) -> Fate:
        recovery = self.definition.workflow.recovery
        machine, skip = self._outcome(recovery, is_lost=True)
        engine, _ = self._outcome(recovery, is_lost=False)
        is_last = is_last and not _is_one_of_many(self.node)
        if is_last and self.node.is_process and engine != "resumes":
            engine = "finishes"  # its receipt settles the execution, whatever was decided
        return Fate(
            engine,
            machine,
            skip.reason if skip else None,
            ", and ".join(self._changes(recovery)) or None,
        )

    def _changes(self, recovery: Recovery) -> Iterator[str]:
        _, skip = self._outcome(recovery, is_lost=True)
        if skip is None:
            return
        if skip.reason == "step_not_idempotent":
            yield self._mark(skip, recovery)
            return
        update: dict[str, Any]
        if skip.reason == "not_opted_in":
            yield "set recovery.autoResumeOnRestart: true"
            update = {"auto_resume_on_restart": True}
        elif skip.reason == "policy_abort":
            yield "remove recovery.policy"
            update = {"policy": Recovery().policy}
        else:
            yield f"add {self._trigger(recovery)} to recovery.alsoResume"
            update = {"also_resume": (*recovery.also_resume, self._trigger(recovery))}
        yield from self._changes(recovery.model_copy(update=update))

    def _mark(self, skip: Skip, recovery: Recovery) -> str:
        if not self._starts_over(recovery):
            return "give it a verify, or mark it idempotent if that is true"
        path = (skip.step or self.node).path
        which = "it" if path == self.node.path else f"'{path}'"
        return f"mark {which} idempotent if that is true, or choose another recovery.policy"

    def _starts_over(self, recovery: Recovery) -> bool:
        return policy_in(self.node.phase, recovery) == Policy.RESUME_FROM_START

    def _trigger(self, recovery: Recovery) -> str:
        """Returns the workflow's trigger that fares worst in a crash."""
        left_out = {"schedule", "webhook"}.difference(recovery.also_resume)
        return next((type for type in self.origins if type in left_out), "manual")

    def _outcome(self, recovery: Recovery, *, is_lost: bool) -> tuple[str, Skip | None]:
        state = self._state(recovery)
        lost = dict.fromkeys(state.running if is_lost else (), Receipt("", Outcome.IN_DOUBT))
        lose_engine(state, lost, 0, "engine_died")
        if state.record.status == Status.AWAITING_APPROVAL:
            return "waits", None
        decision = decide(state, Facts(state.record.definition, []))
        if isinstance(decision, Skip):
            return "stops", decision
        if isinstance(decision, Ask):
            return "verifies", None
        if self._starts_over(recovery):
            return "starts_over", None
        return "tolerates" if to_give_up(state) else "resumes", None

    def _state(self, recovery: Recovery) -> ExecutionState:
        node, name, trigger = self.node, self.definition.name, self._trigger(recovery)
        record = ExecutionRecord("", "", name, None, "", None, trigger, "{}", 0, owner="engine")
        record.status, record.started_at = Status.RUNNING, 0
        statuses = dict.fromkeys(self.before, StepStatus.COMPLETED)
        statuses |= dict.fromkeys([*node.ancestors(), node], StepStatus.RUNNING)
        if node.parking:
            statuses[node] = STATUS_WHILE_PARKED[node.parking]
        if node.parking is Parking.FOR_PERSON:
            record.status = Status.AWAITING_APPROVAL
        steps = {
            n.path: StepRecord(
                n.path, status, idempotency_key="", started_at=0, position=0 if n.is_item else None
            )
            for n, status in statuses.items()
        }
        for rank, undo in enumerate(n for n in statuses if n.undoes):
            steps[undo.path].added_to, steps[undo.path].rank = UNDOS, rank
        plan = Plan(self.definition)
        for call in (n for n in statuses if n.is_call):
            step = steps[call.path]
            step.added_to, step.rank = call.path.rpartition("/")[0], call.rank
            step.definition = call.definition.hash
            plan.called[step.definition] = call.definition
        state = ExecutionState(record, plan, steps, "")
        state.plan.workflow = state.plan.workflow.model_copy(update={"recovery": recovery})
        for other in state.plan.nodes.values():
            other.when = None  # there are no values to work it out from
        if node.phase != MAIN:
            state.enter(node.phase, Ending(Status.FAILED, "", ""))
        return state
