"""A project's folder: its settings, its definitions and the way into its ledger."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from onward.core.clock import Clock
from onward.definitions.settings.model import Settings, read_settings
from onward.definitions.workflows.live_catalog import LiveCatalog, workflows_of
from onward.engine.ledger_pool import LedgerPool
from onward.engine.reload.sources import GraphSource, has_resources
from onward.engine.reload.watcher import Watcher
from onward.engine.services import Services
from onward.engine.submission import Submitter
from onward.engine.wiring import services_on
from onward.errors import NotFound, Refused, StillLoading
from onward.ledger.hold import HELD
from onward.ledger.ledger import Ledger

if TYPE_CHECKING:
    from onward.definitions.assets.graph import Graph


class Workspace:
    """A project's folder, with the connections and the parsed files that it keeps between calls.

    With `settings`, as a server has, edits to the settings file do not count.
    """

    def __init__(self, folder: str | os.PathLike[str], settings: Settings | None = None) -> None:
        self.folder = Path(os.path.abspath(folder))
        if not self.folder.is_dir():
            raise Refused(f"the project {self.folder} is not a folder")
        self.is_served = settings is not None
        self._settings = settings
        self._pool = LedgerPool(self.folder)
        self.resources = Watcher(GraphSource(self.folder, settings)) if settings else None
        """A server's engine polls it. Requests only wait for it, so none of them runs dbt."""

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def settings(self) -> Settings:
        return self._settings or read_settings(self.folder)

    @property
    def workflows(self) -> LiveCatalog:
        return workflows_of(self.folder)

    @property
    def has_assets(self) -> bool:
        return has_resources(self.folder, self.settings)

    def graph(self, *, launches: bool = False, patience_seconds: float = 120) -> "Graph":
        """Returns the assets as the files have them now."""
        if not self.has_assets:
            folder = self.folder / self.settings.resources_dir
            raise NotFound(f"there are no assets: {folder} is not a folder")
        if self.resources is None or launches:
            return GraphSource(self.folder, self.settings, launches=launches).load()
        if (loaded := self.resources.await_loaded(patience_seconds)) is None:
            raise StillLoading("the resources are being loaded")
        if isinstance(loaded, Refused):
            raise loaded.with_traceback(None)
        return loaded

    def ledger(self) -> AbstractContextManager[Ledger]:
        """Lends a connection, for work that needs no other service."""
        return self._pool.lend(self.settings, create=False)

    @contextmanager
    def submitting(self) -> Iterator[Submitter]:
        """Lends what queues executions, to one thread at a time."""
        settings = self.settings
        with self._pool.turn_to_write(), self._pool.lend(settings, create=True) as ledger:
            yield Submitter(ledger, settings, Clock())

    @contextmanager
    def open(self, *, create: bool = False, record_orphans: bool = True) -> Iterator[Services]:
        settings = self.settings
        with (
            self._pool.lend(settings, create=create) as ledger,
            services_on(ledger, self.folder, settings) as services,
        ):
            if record_orphans:
                services.orphans.record()
            try:
                yield services
            except Refused:
                services.outbox.see_posted()  # recording the orphans may have left a notification
                raise
            services.outbox.see_posted()
            if not self.is_served:
                ledger.database.gather()

    @contextmanager
    def reading(self) -> Iterator[Ledger]:
        """Lends a ledger that tells the truth, or else says that it may not."""
        with self.open() as services:
            if not self.is_served and services.ledger.is_behind_or_held():
                logging.getLogger("onward").warning("%s.", HELD)
            yield services.ledger

    def close(self) -> None:
        """Closes the connections that it keeps. The next use opens one again."""
        self._pool.close()
