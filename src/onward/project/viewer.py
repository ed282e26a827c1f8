"""Looking at executions and events, which most of the time needs no engine and no models."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from onward.core.paths import execution_folder
from onward.definitions.settings.location import Location, read_location
from onward.errors import OnwardError
from onward.ledger.backends import connect
from onward.ledger.hold import CountFile
from onward.ledger.migrate import is_current
from onward.ledger.notifications import Routing
from onward.ledger.search import find
from onward.ledger.sql import Paging
from onward.ledger.tables import Tables
from onward.project.filters import When, filters_of, require_limit
from onward.project.reader import Detail, ExecutionReader
from onward.project.views import (
    AuditEvent,
    Execution,
    Notification,
    event_view,
    execution_view,
    notification_view,
)
from onward.runners.liveness.engines import LiveEngines

_IDLE_SECONDS = 30  # in a transaction


class Viewer:
    """The part of `Project` that only reads. Importing the rest takes longer than reading."""

    def __init__(self, folder: str | os.PathLike[str], detail: Detail = Detail.LEAN) -> None:
        self._detail = detail
        self.folder = Path(os.path.abspath(folder))

    def show(self, id: str) -> Execution:
        with self._reading() as ledger:
            return ExecutionReader(ledger, ledger.full_id(id), self._detail).read()

    def list(
        self,
        *,
        status: str | None = None,
        workflow: str | None = None,
        trigger: str | None = None,
        since: When | None = None,
        until: When | None = None,
        search: str | None = None,
        limit: int | None = None,
    ) -> Sequence[Execution]:
        """Returns executions, newest first and without their steps.

        `since` and `until` are of their creation: a time, a whole day, or a duration before now.
        Each word of `search` must be somewhere in the id, the key or the inputs.
        """
        filters = filters_of(status, workflow, trigger, since, until, search)
        require_limit(limit)
        with self._reading() as ledger:
            page = find(ledger.database, filters, Paging(limit, newest_first=True))
        return page.map(execution_view).items

    def audit(
        self,
        *,
        type: str | None = None,
        execution: str | None = None,
        asset: str | None = None,
        workflow: str | None = None,
        actor: str | None = None,
    ) -> Sequence[AuditEvent]:
        with self._reading() as ledger:
            id = execution and ledger.full_id(execution)
            page = ledger.audit.events(
                type=type, execution=id, asset=asset, workflow=workflow, actor=actor
            )
        return page.map(event_view).items

    def inbox(self) -> Sequence[Notification]:
        with self._reading() as ledger:
            return ledger.notifications.page(Paging()).map(notification_view).items

    @contextmanager
    def _reading(self) -> Iterator[Tables]:
        """Opens the ledger as it is if that tells the truth, and otherwise as an engine would."""
        with ExitStack() as stack:
            ledger = None
            with suppress(OnwardError, OSError):  # a workspace reports the error in better words
                ledger = _if_up_to_date(self.folder, read_location(self.folder), stack)
            if ledger is None:
                from onward.engine.workspace import Workspace

                ledger = stack.enter_context(Workspace(self.folder).reading())
            yield ledger


def _if_up_to_date(project: Path, location: Location, stack: ExitStack) -> Tables | None:
    """Returns the ledger if nothing has happened that `Orphans.record` would have to write down."""
    state, is_postgres = str(location.state_folder(project)), location.is_postgres
    address = str(
        location.database if is_postgres else location.ledger_path(project).resolve(strict=True)
    )
    database = stack.enter_context(closing(connect(address, _IDLE_SECONDS)))
    if not is_current(database):
        return None
    count_file_for = partial(CountFile, state, database.name)
    ledger = Tables(database, partial(execution_folder, state), Routing(), count_file_for)
    executions, engines = ledger.executions, LiveEngines(f"{address}-engines")
    if is_postgres:  # only leases tell who is alive there
        has_orphans = bool(executions.owners() or executions.keepers_in_use())
    else:
        has_orphans = not all(map(engines.is_alive, executions.owners()))
    has_news = executions.unowned_with_open_attempts() or executions.overdue(time.time())
    return None if has_orphans or has_news or ledger.is_behind_or_held() else ledger
