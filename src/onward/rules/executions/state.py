"""One execution in memory, and what the rules have changed in it since it was last saved."""

import hashlib
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from onward.core.attempts import ArtifactRef, AttemptNumber, Launch, Receipt, attempt_id
from onward.core.earliest import earliest
from onward.definitions.steps.control import Parking
from onward.definitions.steps.sync_stage import SyncStage
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import MAIN
from onward.definitions.workflows.plan import Plan
from onward.rules.executions import window
from onward.rules.executions.conversation import Conversation
from onward.rules.executions.step_index import Nodes, StepIndex
from onward.rules.executions.window import StoredSteps, Window
from onward.rules.records import (
    ONWARD,
    Ending,
    Event,
    ExecutionRecord,
    Outlook,
    SentEvent,
    StepRecord,
)
from onward.rules.transitions import (
    EXECUTION_TRANSITIONS,
    FINISHED,
    STEP_TRANSITIONS,
    Status,
    StepStatus,
)


@dataclass
class Changes:
    """What the rules have changed in an execution since it was last saved."""

    claim: int  # as last saved; it guards the next write
    status: Status  # as last saved
    steps: dict[str, StepRecord] = field(default_factory=dict)
    ended: list[tuple[str, AttemptNumber, Receipt]] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    sent: list[SentEvent] = field(default_factory=list)
    taken: list[tuple[int, str]] = field(default_factory=list)  # events, each with its step
    freed: list[str] = field(default_factory=list)  # steps whose lost attempts give up their places
    plans: list[Plan] = field(default_factory=list)  # of calls, which the ledger may lack
    frees_all: bool = False
    launched_at: float = 0
    has_finished: bool = False
    outlook: Outlook | None = None
    has_moved: bool = False
    is_new: bool = False  # it has never been saved

    def __bool__(self) -> bool:
        return bool(self.has_moved or self.steps or self.events)


@lru_cache(maxsize=4096)
def mark_of(uid: str, path: str) -> str:
    """With an attempt's number, this names the attempt and marks its processes."""
    return hashlib.sha256(f"{uid}/{path}".encode()).hexdigest()[:24]


class ExecutionState:
    """One execution in memory: its record, its plan and a record for each step in its window.

    Rules change it only through these methods and the records that `edit` returns. So every change
    of status is a legal one, and `changes` always holds what the next commit has to write.
    """

    def __init__(
        self,
        record: ExecutionRecord,
        plan: Plan,
        steps: dict[str, StepRecord],
        folder: str,
        stored: StoredSteps | None = None,
    ) -> None:
        self.record = record
        self.steps = steps
        self.folder = folder
        self.changes = Changes(record.claim, record.status)
        self.conversations: dict[Node, Conversation] = {}
        """The engine's conversation with each flow whose body is alive."""
        self.mail: list[SentEvent] = []
        """The events that no step has taken yet, oldest first."""
        self.batch = ""
        """The batch that it is about to be launched in."""
        self.window = Window(plan, steps, stored)
        self.plan = self.window.plan
        self.reindex()

    @property
    def is_part(self) -> bool:
        """Tells whether it is a sync that shares its process with others, and so takes no slot."""
        step = self.plan.top[0].step if self.record.is_command_sync else None
        return isinstance(step, SyncStage) and bool(step.part)

    def follow(self, plan: Plan) -> None:
        """Takes another plan as its own, and adds the steps that are new in it."""
        self.window.follow(plan)
        self.window.unfold(None)
        self.plan = self.window.plan
        self.reindex()

    def reindex(self) -> None:
        """Works out anew all that is derived from the records."""
        self.index = StepIndex(self.window, self.record.phase)
        self.artifact_lists: dict[str, tuple[str, Sequence[ArtifactRef]]] = {}
        self.results: dict[str, list[Mapping[str, Any]]] = {}
        """The outputs of completed loops, kept once a template has read them."""
        self.listings: dict[Node, Generator[Any, None, None]] = {}
        """Where each loop has got to that is part way through working out its items."""

    def find(self, path: str) -> Node:
        """Returns a step, even in an item that was left out. Raises NotFound if there is none."""
        if self.window.reveal([path]):
            self.reindex()
        return self.plan.find(path)

    def unfold(self, group: Node | None = None) -> None:
        """Brings in every item inside a step, or in the execution, for a rule that needs all."""
        if self.window.unfold(group):
            self.reindex()

    def fold(self) -> None:
        """Drops finished items from memory. Call it only when all changes are committed."""
        if len(self.index.finished_items) >= window.SIZE and not self.undos:
            gone = self.window.fold(self.index.finished_items)
            self.index.forget(gone)
            for node in gone:
                self.results.pop(node.path, None)
                self.artifact_lists.pop(node.path, None)

    def step(self, node: Node) -> StepRecord:
        return self.steps[node.path]

    def having(self, status: StepStatus) -> Nodes:
        return self.index.having(status)

    @property
    def running(self) -> Nodes:
        """The steps that have a process."""
        return self.index.having(StepStatus.RUNNING)

    def parked(self, parking: Parking) -> Nodes:
        return self.index.parked[parking]

    @property
    def undos(self) -> Sequence[Node]:
        """The undos that it has begun or lined up, in their order."""
        return self.plan.undos.children if self.plan.undos else ()

    @property
    def approvals(self) -> Nodes:
        return self.index.parked[Parking.FOR_PERSON]

    def is_waiting(self, flow: Node) -> bool:
        """Tells whether a flow's body was let go, and the call that it waits for has not ended."""
        awaits = self.step(flow).awaits
        return awaits is not None and not self.index.has_ended(flow.children[awaits])

    def is_abandoned(self, node: Node) -> bool:
        """Tells whether the step will not start again: it is set aside, or all has ended."""
        return self.record.status in FINISHED or self.index.is_set_aside(node)

    def pool_of(self, node: Node) -> str | None:
        return (node.pool or self.record.pool) if node.is_process else None

    def edit(self, node: Node) -> StepRecord:
        """Returns a step's record for changing, and notes that it has to be saved."""
        step = self.changes.steps[node.path] = self.steps[node.path]
        return step

    def ended(self, receipts: Mapping[str, Receipt]) -> dict[Node, Receipt]:
        """Returns the running steps whose current attempt has one of these receipts."""
        uid = self.record.uid
        ids = {n: attempt_id(mark_of(uid, n.path), self.step(n).number) for n in self.running}
        return {node: receipts[id] for node, id in ids.items() if id in receipts}

    def move(self, status: Status, reason: str | None = None, message: str | None = None) -> None:
        record = self.record
        if status != record.status and status not in EXECUTION_TRANSITIONS[record.status]:
            raise AssertionError(f"an execution cannot go from {record.status} to {status}")
        record.status, record.reason, record.message = status, reason, message
        record.before_remark = record.dismissed_at = None
        self.changes.has_moved = True

    def add_to_message(self, text: str) -> None:
        self.record.message = f"{self.record.message}\n{text}" if self.record.message else text
        self.changes.has_moved = True

    def remark(self, text: str) -> None:
        """Adds a last line to the execution's message, in place of the remark before it."""
        record = self.record
        if record.before_remark is None:
            record.before_remark = record.message or ""
        record.message = f"{record.before_remark}\n{text}"
        self.changes.has_moved = True

    def give_to(self, owner: str | None) -> None:
        self.record.owner = owner
        self.record.claim += 1
        self.changes.has_moved = True

    def enter(self, phase: str, ending: Ending | None) -> None:
        self.record.phase, self.record.ending = phase, ending
        self.changes.has_moved = True
        self.reindex()

    def move_step(self, node: Node, status: StepStatus) -> StepRecord:
        """Changes a step's status. After moving one back from an end, call `reindex`."""
        step = self.edit(node)
        if status not in STEP_TRANSITIONS[step.status]:
            raise AssertionError(f"a step cannot go from {step.status} to {status}")
        if self.record.dismissed_at:  # whoever dismissed it has not seen this
            self.record.dismissed_at, self.changes.has_moved = None, True
        self.index.remove(node)
        step.status, step.resolved_by = status, None
        if (node.loop or node.takes_steps) and status == StepStatus.RUNNING:
            self.index.count(node.with_descendants(), inside=node)
        self.index.add(node.with_descendants() if status == StepStatus.RUNNING else [node])
        return step

    def tolerate(self, outer: Node) -> None:
        """Gives up a step: nothing more starts in it, and its failures hold nothing back."""
        self.edit(outer).is_tolerated = True
        if outer.is_item and outer.parent:
            self.index.tolerated[outer.parent] += 1
        for node in outer.with_descendants():
            self.index.remove(node)
        self.index.add(outer.with_descendants())

    @property
    def due_at(self) -> float | None:
        """When it has to be looked at, if no engine does that."""
        is_timed = self.record.status == Status.AWAITING_APPROVAL and self.deadline
        return earliest(self.index.first_deadline, self.deadline if is_timed else None)

    @property
    def deadline(self) -> float | None:
        """When its workflow's `timeout` is over. Handlers are not timed."""
        return self.record.deadline if self.record.phase == MAIN else None

    def is_overdue(self, at: float) -> bool:
        """Tells whether that time is at or past its `deadline`."""
        deadline = self.record.deadline
        return deadline is not None and self.record.phase == MAIN and at >= deadline

    def audit(
        self,
        now: float,
        type: str,
        reason: str,
        message: str,
        *,
        step: Node | None = None,
        actor: str = ONWARD,
    ) -> None:
        path = step.path if step else None
        id, about = self.record.id, (self.record.asset, self.record.workflow)
        self.changes.events.append(Event(now, type, id, path, actor, reason, message, *about))

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes(self.record.claim, self.record.status)
        return changes
