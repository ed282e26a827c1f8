"""A project's folder: its settings, its definitions and the way into its ledger."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from onward.definitions.settings.model import Settings, read_settings
from onward.engine.reload.sources import (
    GraphSource,
    WorkflowSource,
    has_resources,
    webhook_credentials,
)
from onward.engine.reload.watcher import Cached
from onward.engine.services import Services
from onward.engine.wiring import open_services
from onward.errors import NotFound, Refused

if TYPE_CHECKING:
    from onward.definitions.assets.graph import Graph


class Workspace:
    """A project's folder, from which its ledger is opened for each operation.

    With `settings`, as a server has, edits to the settings file do not count.
    """

    def __init__(self, folder: str | os.PathLike[str], settings: Settings | None = None) -> None:
        self.folder = Path(os.path.abspath(folder))
        if not self.folder.is_dir():
            raise Refused(f"the project {self.folder} is not a folder")
        self.workflows = Cached(WorkflowSource(self.folder))
        self._settings = settings
        self._graph = settings and Cached(GraphSource(self.folder, settings, launches=False))

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def settings(self) -> Settings:
        return self._settings or read_settings(self.folder)

    @property
    def has_assets(self) -> bool:
        return has_resources(self.folder, self.settings)

    def graph(self, *, launches: bool = False) -> "Graph":
        if not self.has_assets:
            folder = self.folder / self.settings.resources_dir
            raise NotFound(f"there are no assets: {folder} is not a folder")
        if self._graph and not launches:
            return self._graph.get()
        return GraphSource(self.folder, self.settings, launches=launches).load()

    @contextmanager
    def open(self, *, create: bool = False, record_orphans: bool = True) -> Iterator[Services]:
        with open_services(self.folder, self.settings, create=create) as services:
            if create or self._settings is None:  # a server's requests start no step
                services.runner.withhold(webhook_credentials(self.folder))
            if record_orphans:
                services.orphans.record()
            try:
                yield services
            except Refused:
                services.outbox.see_posted()  # recording the orphans may have left a notification
                raise
            services.outbox.see_posted()
