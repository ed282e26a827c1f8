"""The executions that one engine owns, indexed by what each of them waits for."""

from collections import OrderedDict
from collections.abc import Container, Iterable

from onward.core.attempts import Attempt, Kind
from onward.core.earliest import earliest
from onward.core.timetable import Timetable
from onward.ledger.ledger import Ledger
from onward.rules.executions.parking import awaited_pools
from onward.rules.executions.start import wants_slot
from onward.rules.executions.state import ExecutionState
from onward.rules.pools import StepId

_LATE_SECONDS = 1  # for a keeper to end an attempt by its own timeout


class OwnedExecutions:
    """A cache of the ledger. A state is dropped and read again whenever the two may differ."""

    def __init__(self, ledger: Ledger, owner: str) -> None:
        self._ledger = ledger
        self._owner = owner
        self.states: dict[str, ExecutionState] = {}
        self.attempts: dict[str, Attempt] = {}
        self.due: dict[str, None] = {}
        """Those that the rules must look at in the next turn."""
        self.waiting_for_slot: OrderedDict[str, None] = OrderedDict()
        """Those that wait for a slot, longest first."""
        self.waiting_for_place: dict[str, set[str]] = {}
        """By pool, those that have a step in its line."""
        self.timers = Timetable()
        self._parts: set[str] = set()  # the executions that take no slot
        self._seen_version: int | None = None

    def __bool__(self) -> bool:
        return bool(self.states or self.due)

    def get(self, id: str) -> ExecutionState | None:
        """Returns an execution from memory or else from the ledger, or None if it is not ours."""
        if id not in self.states:
            self._forget(id)
            record = self._ledger.executions.get(id)  # there is none if creating it was rolled back
            if record is None or record.owner != self._owner:
                return None
            self.hold(self._ledger.load(id))
        return self.states[id]

    def hold(self, state: ExecutionState) -> None:
        self.states[state.record.id] = state
        if state.is_part:
            self._parts.add(state.record.id)
        if state.running:
            self.attempts |= {
                a.id: a for a in self._ledger.executions.open_attempts(state.record.id)
            }

    def distrust(self, id: str) -> None:
        """Drops an execution from memory, because a write failed or somebody else wrote."""
        self.states.pop(id, None)
        self.due[id] = None
        self._seen_version = None

    def compare_with_ledger(self) -> None:
        """Distrusts those that somebody else has written, which is rare and quickly ruled out."""
        executions, version = self._ledger.executions, self._ledger.database.version()
        if version is not None and version == self._seen_version:
            return
        held = len(self.states), sum(state.record.revision for state in self.states.values())
        if executions.total_owned_by(self._owner) != held:
            self._compare_each()
        self._seen_version = version

    def _compare_each(self) -> None:
        stored = self._ledger.executions.revisions_owned_by(self._owner)
        for id in list(stored | self.states):
            if id not in self.states or self.states[id].record.revision != stored.get(id):
                self.distrust(id)

    def refile(self, state: ExecutionState, now: float) -> None:
        """Indexes an execution anew. Call it when changes to it have been committed."""
        id = state.record.id
        if state.record.owner != self._owner:
            self._forget(id)
            return
        state.fold()
        self.waiting_for_slot.pop(id, None)
        if wants_slot(state, now):
            self.waiting_for_slot[id] = None
        self._leave_lines(id)
        for pool in awaited_pools(state):
            self.waiting_for_place.setdefault(pool, set()).add(id)
        # Past the deadline, the receipts of what still runs bring the next turn.
        times = [state.index.next_timer, None if state.running else state.deadline]
        times += (
            talk.let_go_at
            for talk in state.conversations.values()
            if talk.let_go_at and talk.let_go_at > now
        )
        if (at := earliest(*times)) is None:
            self.timers.remove(id)
        else:
            self.timers.put(id, at)

    def slots_in_use(self, ended: Container[str] = ()) -> int:
        if not (ended or self._parts):
            return len(self.attempts)
        running = (attempt for id, attempt in self.attempts.items() if id not in ended)
        return sum(attempt.execution not in self._parts for attempt in running)

    def competing(self) -> int:
        """Counts the executions that use a slot or wait for one."""
        running = {attempt.execution for attempt in self.attempts.values()} - self._parts
        return len(running | self.waiting_for_slot.keys())

    def call_up(self, steps: Iterable[StepId]) -> None:
        """Has those of these steps that are its own ask for their places in the next turn."""
        for id, path in steps:
            node = (state := self.states.get(id)) and state.plan.nodes.get(path)
            if state and node and state.index.call_up(node):
                self.due[id] = None

    def overdue(self, now: float) -> list[Attempt]:
        """Returns the attempts that go on past their workflow's timeout, as on a worker's queue."""
        return [
            attempt
            for attempt in self.attempts.values()
            if attempt.number.kind is Kind.ATTEMPT and (state := self.states.get(attempt.execution))
            if state.deadline is not None and now > state.deadline + _LATE_SECONDS
        ]

    def _leave_lines(self, id: str) -> None:
        for ids in self.waiting_for_place.values():
            ids.discard(id)

    def _forget(self, id: str) -> None:
        self.states.pop(id, None)
        self.waiting_for_slot.pop(id, None)
        self._leave_lines(id)
        self._parts.discard(id)
        self.timers.remove(id)
        self.attempts = {key: a for key, a in self.attempts.items() if a.execution != id}
