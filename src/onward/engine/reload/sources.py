"""The workflows and the asset graph, as the files have them now."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from onward.definitions.settings.model import Settings
from onward.definitions.workflows.catalog import Catalog
from onward.definitions.workflows.listing import Listing
from onward.definitions.yaml_files import yaml_files
from onward.engine.reload.watcher import Signature, signature_of
from onward.errors import Refused

if TYPE_CHECKING:  # a project without assets never imports them
    from onward.definitions.assets.dbt import DbtProject
    from onward.definitions.assets.dbt_manifest import DbtNode
    from onward.definitions.assets.graph import Graph

_SECRET_ENV = re.compile(rb"""^[^#\n]*\bsecretEnv["']?\s*:\s*["']?(\w+)""", re.M)


def has_resources(project: Path, settings: Settings) -> bool:
    return (project / settings.resources_dir).is_dir()


def webhook_credentials(project: Path) -> set[str]:
    """Finds the webhooks' secret variables in the files' text, which need not be valid yet."""
    names: set[str] = set()
    for file in yaml_files(project / "workflows"):
        with suppress(OSError):
            if file.is_file() and b"secretEnv" in (text := file.read_bytes()):
                names.update(name.decode() for name in _SECRET_ENV.findall(text))
    return names


class WorkflowSource:
    def __init__(self, project: Path) -> None:
        self._project = project

    def load(self) -> Listing:
        return Catalog(self._project).listing()

    def signature(self) -> Signature:
        return signature_of(yaml_files(self._project / "workflows"))


class GraphSource:
    def __init__(self, project: Path, settings: Settings, *, launches: bool = True) -> None:
        """Unless it `launches` checks and syncs, their `${VAR}`s need not be set."""
        self._project = project
        self._settings = settings
        self._launches = launches
        self._dbt_projects: dict[str, DbtProject] = {}
        self._is_in_use = False

    def load(self) -> "Graph":
        """Raises InvalidDefinition."""
        from onward.definitions.assets.compile import compile_graph

        return compile_graph(
            self._project, self._settings, self._nodes, needs_variables=self._launches
        )

    def signature(self) -> Signature | None:
        self._is_in_use |= has_resources(self._project, self._settings)
        if not self._is_in_use:
            return None
        from onward.engine.reload.dbt_parse import sources_of

        folders = (self._settings.resources_dir, "workflows")
        files = [file for folder in folders for file in yaml_files(self._project / folder)]
        for dbt in list(self._dbt_projects.values()):
            with suppress(Refused):
                files += sources_of(dbt, self._project)
        return signature_of(files)

    def _nodes(self, dbt: "DbtProject") -> "list[DbtNode]":
        from onward.engine.reload.dbt_parse import read_nodes

        self._dbt_projects[dbt.origin] = dbt
        return read_nodes(dbt, self._project, self._settings)
