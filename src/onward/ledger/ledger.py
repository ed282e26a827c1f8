"""The ledger: loads an execution for the rules, and saves what they changed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from onward.definitions.workflows.plan import Plan
from onward.errors import LedgerGone, LedgerHeld, Overtaken
from onward.ledger.accounts import Accounts
from onward.ledger.asset_outline import AssetOutline
from onward.ledger.backends.base import Database
from onward.ledger.hold import HELD, Count, CountFile, no_count_file
from onward.ledger.hosts import Relays
from onward.ledger.mirror import Mirroring
from onward.ledger.notifications import Routing
from onward.ledger.places import Places
from onward.ledger.queue import Queue
from onward.ledger.read_marks import ReadMarks
from onward.ledger.schedules import Schedules
from onward.ledger.sent_events import SentEvents
from onward.ledger.steps import SHORT_OUTPUT, Steps, put_steps
from onward.ledger.tables import Tables
from onward.ledger.ticks import Ticks
from onward.rules.executions.state import Changes, ExecutionState
from onward.rules.records import ONWARD, Event, ExecutionRecord
from onward.rules.totals import additions
from onward.rules.transitions import FINISHED, Status

if TYPE_CHECKING:  # to run a workflow takes neither
    from onward.ledger.assets import Assets
    from onward.rules.assets.records import AssetRecord


class Ledger(Tables):
    """One connection to the record of all executions, assets and events.

    An execution changes only through `save`, which writes its steps, attempts and events together,
    and only if nobody has changed it since `load`.
    """

    def __init__(
        self,
        database: Database,
        folder_of: Callable[[str], str],
        routing: Routing,
        count_file_for: Callable[[str], CountFile] = no_count_file,
        *,
        keeps_folders: bool = False,
    ) -> None:
        """If it `keeps_folders`, an execution's folder has one name, on whichever host it runs."""
        super().__init__(database, folder_of, routing, count_file_for)
        self.asset_outline = AssetOutline(database)
        self.mirroring = Mirroring(database)
        self.schedules = Schedules(database)
        self.queue = Queue(database)
        self.places = Places(database)
        self.ticks = Ticks(database)
        self.sent_events = SentEvents(database)
        self.on_finish: Callable[[list[ExecutionRecord]], None] = lambda _: None
        """Is called with the executions that have finished, in the transaction that saves them."""
        self.accounts = Accounts(database)
        self.read_marks = ReadMarks(database)
        self.relays = Relays(database)
        self._keeps_folders = keeps_folders
        self._has_saved = self._has_started = False  # in the open transaction
        self._first_id: str | None = None

    @cached_property
    def assets(self) -> "Assets":
        from onward.ledger.assets import Assets

        return Assets(self.database)

    @contextmanager
    def transaction(self, *, writes: bool = True, is_shared: bool = False) -> Iterator[None]:
        """Counts a commit that saves executions. While held, it refuses one that starts work."""
        is_inner, count = self.database.is_in_transaction, None
        with self.database.transaction(writes=writes, is_shared=is_shared):
            if not is_inner:
                self._has_saved = self._has_started = False
            yield
            if self._has_saved and not is_inner:
                count = self.count_file.read()
                commits, is_held = self.hold.count_commit(count.folder)
                if commits <= count.commits or (is_held and self._has_started):
                    raise LedgerHeld(HELD)
        if count:
            self.count_file.write(Count(count.folder, commits))

    def note_launch(self) -> None:
        """Counts the open transaction as one that starts work, though it may save nothing."""
        self._has_saved = self._has_started = True

    def check_hold(self, now: float) -> str | None:
        """Holds the ledger if it has gone back in time. Returns what to say while it is held."""
        count = self.count_file.read()
        commits, is_held = self.hold.standing(count.folder)
        if commits < count.commits:
            with self.transaction():
                if (commits := self.hold.standing(count.folder)[0]) < count.commits:
                    why = f"It lacks the last {count.commits - commits:,} commits of this host"
                    self.begin_hold(count, "commits_lost", why, ONWARD, now)
            return HELD
        return HELD if is_held else None

    def begin_hold(self, count: Count, reason: str, why: str, actor: str, now: float) -> None:
        self.hold.begin(count, now)
        message = f"{why}. Nothing starts until `onward ledger confirm`."
        self.audit.add(Event(now, "ledger.went_back", None, None, actor, reason, message), "ledger")

    def require_same(self) -> None:
        """Raises LedgerGone if the ledger was removed or replaced since this was first asked."""
        self.database.require_in_place()
        id, self._first_id = self.id, self._first_id or self.id
        if id != self._first_id:
            raise LedgerGone(f"the ledger {self.database.name} was replaced by another")

    def create(self, record: ExecutionRecord, plan: Plan) -> ExecutionState:
        """Returns a new execution, which is in the ledger once it is saved."""
        self.definitions.add(plan)
        if self._keeps_folders:
            record.folder = self.folder_of(record.uid)
        state = ExecutionState(
            record, plan, {}, self.folder_of(record.uid), self.steps_of(record.id)
        )
        state.changes.is_new = state.changes.has_moved = True
        return state

    def load(self, id: str) -> ExecutionState:
        """Reads an execution but for the quiet items of its loops, which follow when needed."""
        with self.transaction(writes=False):
            record, stored = self.record_of(id), self.steps_of(id)
            plan = self.definitions.plan(record.definition)
            rows = stored.not_quiet() if plan.grows else stored.changed_since(-1)
            steps, folder = {row.path: row for row in rows}, self.folder_of(record.uid)
            state = ExecutionState(record, plan, steps, record.folder or folder, stored)
            state.mail = self.sent_events.not_taken(id) if plan.events or plan.has_flows else []
            return state

    @contextmanager
    def editing(self, id: str) -> Iterator[ExecutionState]:
        """Loads an execution and saves it in one transaction, for changes that start no step."""
        with self.transaction():
            state = self.load(id)
            yield state
            self.save(state)

    def save(self, *states: ExecutionState) -> None:
        """Writes what the rules changed, with one statement for each table.

        Call it in a transaction, with any launches assigned.
        """
        changed = [(state, state.take_changes()) for state in states if _has_changes(state)]
        if not changed:
            return
        self._has_saved = True
        self._has_started |= any(_starts_work(*pair) for pair in changed)
        self._save_records(changed)
        for plan in (plan for _, changes in changed for plan in changes.plans):
            self.definitions.add(plan)
        steps = [(s.record, step) for s, changes in changed for step in changes.steps.values()]
        put_steps(self.database, steps)
        self.executions.close(
            (s.record.id, *end) for s, changes in changed for end in changes.ended
        )
        self.executions.open(
            (launch, changes.launched_at) for _, changes in changed for launch in changes.launches
        )
        for state, changes in changed:
            self._save_events_and_places(state.record.id, changes)
        self.audit.add_all(
            [
                (e, s.record.workflow, changes.outlook)
                for s, changes in changed
                for e in changes.events
            ]
        )
        self.totals.add(
            one
            for state, changes in changed
            if changes.has_moved
            for one in additions(state.record, changes.status, changes.events)
        )
        if any(state.record.status == Status.QUEUED for state, _ in changed):
            self.database.announce_queue()
        for state, changes in changed:
            _let_go_of_outputs(state, changes)
            # A sync's asset need not hear of its first write, or of each step while it runs.
            record, is_news = state.record, changes.has_moved and not changes.is_new
            if record.asset and (record.owner is None or is_news):
                self.assets.note_news_of(record.id)
        finished = [s.record for s, c in changed if c.has_finished and s.record.status in FINISHED]
        if finished:
            self.on_finish(finished)

    def _save_events_and_places(self, id: str, changes: Changes) -> None:
        if changes.sent or changes.taken:
            self.sent_events.add(id, changes.sent)
            self.sent_events.note_taken(id, changes.taken)
        # A new attempt has a place of its own, so its step's unconfirmed ones give theirs up.
        heirs = [one.step for one in changes.launches if one.pool and one.attempts_before]
        if heirs or changes.freed:
            self.places.free((id, path) for path in (*heirs, *changes.freed))
        if changes.frees_all:
            self.places.free_all(id)

    def _save_records(self, changed: list[tuple[ExecutionState, Changes]]) -> None:
        known = []
        for state, changes in changed:
            record = state.record
            due_at = None if record.owner else state.due_at
            if not changes.is_new:
                known.append((record, changes.claim, changes.has_moved or due_at != record.due_at))
            record.revision, record.due_at = record.revision + 1, due_at
        if not self.executions.advance_if_still_mine(known):
            raise Overtaken(known[0][0].id)
        self.executions.add(state.record for state, changes in changed if changes.is_new)

    def save_assets(
        self, records: Iterable["AssetRecord"], events: Iterable[Event], *, is_news: bool
    ) -> None:
        """Writes assets, in the caller's transaction. They are news unless the leader writes."""
        self.assets.put(records, is_news=is_news)
        self.audit.add_all([(event, event.asset or "", None) for event in events])


def _has_changes(state: ExecutionState) -> bool:
    """Raises the error of any failed read of its steps, as the rules then decided without them."""
    if isinstance(stored := state.window.stored, Steps) and stored.failure:
        raise stored.failure
    return bool(state.changes)


def _starts_work(state: ExecutionState, changes: Changes) -> bool:
    return changes.is_new or bool(changes.launches) or state.record.owner is not None


def _let_go_of_outputs(state: ExecutionState, saved: Changes) -> None:
    """Keeps only short outputs in memory, now that the ledger has them all."""
    for step in saved.steps.values():
        if isinstance(step.output, str) and len(step.output) > SHORT_OUTPUT:
            assert isinstance(state.window.stored, Steps)
            step.output = state.window.stored.stand_in(step, len(step.output))
