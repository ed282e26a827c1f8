"""The ledger: loads an execution for the rules, and saves what they changed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.plan import Plan
from onward.errors import NotFound, Refused
from onward.ledger.accounts import Accounts
from onward.ledger.assets import Assets
from onward.ledger.audit import Audit
from onward.ledger.backends.base import Database
from onward.ledger.executions import Executions
from onward.ledger.hosts import Relays
from onward.ledger.migrate import migrate
from onward.ledger.mirror import Mirroring
from onward.ledger.notifications import Notifications
from onward.ledger.prune import Pruning
from onward.ledger.schedules import Schedules
from onward.rules.assets.records import AssetRecord
from onward.rules.executions.state import Changes, ExecutionState
from onward.rules.records import Event, ExecutionRecord
from onward.rules.transitions import Status

_CACHED_PLANS = 128


class Overtaken(Exception):
    """Somebody else claimed or changed the execution after it was read."""


class Ledger:
    """One connection to the record of all executions, assets and events.

    Each table has an attribute of its own. An execution changes only through `save`, which writes
    its steps, attempts and events together, and only if nobody has changed it since `load`.
    """

    def __init__(
        self,
        database: Database,
        folder_of: Callable[[str], str],
        route: Callable[[str], list[str]],
        *,
        keeps_folders: bool = False,
    ) -> None:
        """`route` gives the channels for each type of notification.

        If it `keeps_folders`, an execution's folder has one name, on whichever host it runs.
        """
        try:
            migrate(database)
        except BaseException:
            database.close()
            raise
        self.database = database
        self.transaction = database.transaction
        self.executions = Executions(database)
        self.assets = Assets(database)
        self.mirroring = Mirroring(database)
        self.notifications = Notifications(database, route)
        self.audit = Audit(database, self.notifications)
        self.schedules = Schedules(database)
        self.accounts = Accounts(database)
        self.pruning = Pruning(database)
        self.relays = Relays(database)
        self._keeps_folders = keeps_folders
        self.folder_of = folder_of
        self._plans: dict[str, Plan] = {}

    @property
    def id(self) -> str:
        return str(self.database.rows("SELECT id FROM identity")[0][0])

    def create(self, record: ExecutionRecord, plan: Plan) -> ExecutionState:
        self.remember(plan)
        if self._keeps_folders:
            record.folder = self.folder_of(record.uid)
        self.executions.add(record)
        return ExecutionState(record, plan, {}, self.folder_of(record.uid))

    def remember(self, plan: Plan) -> None:
        self.executions.add_definition(plan.definition.hash, plan.definition.to_stored())
        self._cache(plan.definition.hash, plan)

    def load(self, id: str) -> ExecutionState:
        with self.transaction(writes=False):
            record = self.executions.get(id)
            if record is None:
                raise NotFound(f"no execution has the id '{id}'")
            steps = {step.path: step for step in self.executions.steps(id)}
            plan = self.plan(record.definition)
        return ExecutionState(record, plan, steps, record.folder or self.folder_of(record.uid))

    @contextmanager
    def editing(self, id: str) -> Iterator[ExecutionState]:
        """Loads an execution and saves it in one transaction, for changes that start no step."""
        with self.transaction():
            state = self.load(id)
            yield state
            self.save(state)

    def save(self, state: ExecutionState) -> Changes:
        """Writes what the rules changed. Call it in a transaction, with any launches assigned."""
        record, changes = state.record, state.take_changes()
        if not changes:
            return changes
        if not self.executions.advance_if_still_mine(record.id, changes.claim, record.revision):
            raise Overtaken(record.id)
        record.revision += 1
        due_at = None if record.owner else state.index.first_deadline
        if changes.has_moved or due_at != record.due_at:
            record.due_at = due_at
            self.executions.update(record)
        self.executions.put_steps(record, changes.steps.values())
        for path, number, receipt in changes.ended:
            self.executions.close_attempt(record.id, path, number, receipt)
        for launch in changes.launches:
            self.executions.open_attempt(launch.record, changes.launched_at)
        for event in changes.events:
            self.audit.add(event, record.workflow)
        if record.status == Status.QUEUED:
            self.database.announce_queue()
        # A sync's asset need not hear of its first write, or of each step while it runs.
        if record.asset and (record.owner is None or (changes.has_moved and record.revision > 1)):
            self.assets.note_news_of(record.id)
        return changes

    def full_id(self, prefix: str) -> str:
        """Returns the id of the one execution whose id begins so, or refuses."""
        if not isinstance(prefix, str):
            raise Refused(f"an id is text, not {type(prefix).__name__}")
        ids = self.executions.ids_starting(prefix, 6) if prefix else []
        if ids[:1] == [prefix]:
            return prefix
        if pruned := self.pruning.with_id(prefix):
            raise NotFound(f"execution {prefix} was {pruned.status}, and has been pruned")
        if not ids:
            raise NotFound(f"no execution has the id '{prefix}'; `onward list` shows them")
        if len(ids) > 1:
            raise Refused(f"'{prefix}' is the start of several ids: {', '.join(ids)}")
        return ids[0]

    def save_assets(
        self, records: Iterable[AssetRecord], events: Iterable[Event], *, is_news: bool
    ) -> None:
        """Writes assets, in the caller's transaction. They are news unless the leader writes."""
        self.assets.put(records, is_news=is_news)
        for event in events:
            self.audit.add(event, event.asset or "")

    def plan(self, hash: str) -> Plan:
        if hash not in self._plans:
            self._cache(hash, Plan(Definition.from_stored(self.executions.definition(hash))))
        return self._plans[hash]

    def _cache(self, hash: str, plan: Plan) -> None:
        if len(self._plans) >= _CACHED_PLANS:
            del self._plans[next(iter(self._plans))]
        self._plans[hash] = plan
