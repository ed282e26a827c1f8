"""The ledger's tables, for those who only read them, and so need no rules and no models."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from onward.errors import NotFound, Refused
from onward.ledger.audit import Audit
from onward.ledger.backends.base import Database
from onward.ledger.definitions import Definitions
from onward.ledger.executions import Executions
from onward.ledger.hold import CountFile, Hold, no_count_file
from onward.ledger.migrate import migrate
from onward.ledger.notifications import Notifications, Routing
from onward.ledger.pauses import Pauses
from onward.ledger.prune import Pruning
from onward.ledger.steps import Steps
from onward.ledger.totals import Totals
from onward.rules.records import ExecutionRecord


class Tables:
    """One connection to the record of executions and events, with an attribute for each table."""

    def __init__(
        self,
        database: Database,
        folder_of: Callable[[str], str],
        routing: Routing,
        count_file_for: Callable[[str], CountFile] = no_count_file,
    ) -> None:
        """`count_file_for` takes the ledger's id."""
        try:
            migrate(database)
        except BaseException:
            database.close()
            raise
        self.database = database
        self.folder_of = folder_of
        self.definitions = Definitions(database)
        self.executions = Executions(database)
        self.notifications = Notifications(database, routing)
        self.audit = Audit(database, self.notifications)
        self.totals = Totals(database)
        self.pruning = Pruning(database, self.totals)
        self.pauses = Pauses(database)
        self.hold = Hold(database)
        self.count_file = count_file_for(self.id)

    def transaction(
        self, *, writes: bool = True, is_shared: bool = False
    ) -> AbstractContextManager[None]:
        return self.database.transaction(writes=writes, is_shared=is_shared)

    def is_behind_or_held(self) -> bool:
        """Never ask this in a read transaction, which lacks the commits that were counted since."""
        count = self.count_file.read()
        commits, is_held = self.hold.standing(count.folder)
        return is_held or commits < count.commits

    @property
    def id(self) -> str:
        return str(self.database.rows("SELECT id FROM identity")[0][0])

    def steps_of(self, id: str) -> Steps:
        return Steps(self.database, id, self.definitions)

    def record_of(self, id: str) -> ExecutionRecord:
        if (record := self.executions.get(id)) is None:
            raise NotFound(f"no execution has the id '{id}'")
        return record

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
