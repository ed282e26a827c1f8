"""The workflows and the asset graph, as the files have them now."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from onward.definitions.folders import list_folder
from onward.definitions.scalars import as_typed
from onward.definitions.settings.model import Settings
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.files import webhook_variables_in
from onward.definitions.workflows.listing import Listing
from onward.definitions.workflows.live_catalog import workflows_of
from onward.definitions.yaml_files import parse_documents, read_content
from onward.errors import Refused

if TYPE_CHECKING:  # a project without assets never imports them
    from onward.definitions.assets.dbt import DbtProject
    from onward.definitions.assets.dbt_manifest import DbtNode
    from onward.definitions.assets.graph import Graph

_SECRETS = re.compile(rb"^secrets\s*:(.*(?:\n(?!\w|---).*)*)", re.M)


def has_resources(project: Path, settings: Settings) -> bool:
    return (project / settings.resources_dir).is_dir()


def webhook_credentials(project: Path) -> set[str]:
    """Finds the webhooks' secret variables in the files' text, which need not be valid yet."""
    names: set[str] = set()
    for file in list_folder(project / "workflows", project).files:
        with suppress(Refused):
            names.update(webhook_variables_in(read_content(file, file)))
    return names


def listed_secrets(project: Path) -> set[str]:
    """Finds the variables that any workflow lists as secrets, even in a file that is broken."""
    names: set[str] = set()
    for file in list_folder(project / "workflows", project).files:
        with suppress(Refused):
            if b"secrets" in (text := read_content(file, file)).replace(b"\0", b""):
                names.update(_secrets_in(text, file))
    return names


def _secrets_in(text: bytes, file: str) -> list[str]:
    try:
        trees = [document.tree for document in parse_documents(text, file)]
    except Refused:
        lists = re.sub(rb"#.*", b"", b"\n".join(_SECRETS.findall(text)))
        return [name.decode() for name in re.findall(rb"\w+", lists)]
    stated = (tree.get("secrets") for tree in trees if isinstance(tree, dict))
    names = (as_typed(n) for some in stated for n in (some if isinstance(some, list) else [some]))
    return [name for name in names if isinstance(name, str)]


class WorkflowSource:
    def __init__(self, project: Path, isolate: Callable[[set[str]], None] | None = None) -> None:
        """`isolate` is told of the workflows' secrets whenever they are loaded."""
        self._project, self._workflows = project, workflows_of(project)
        self._isolate = isolate

    def load(self) -> Listing:
        listing = self._workflows.listing()
        if self._isolate:
            names = {name for w in listing.by_name.values() for name in w.workflow.secrets}
            self._isolate(names | listed_secrets(self._project) if listing.errors else names)
        return listing

    def signature(self) -> object:
        return self._workflows.now()


class GraphSource:
    def __init__(self, project: Path, settings: Settings, *, launches: bool = True) -> None:
        """Unless it `launches` checks and syncs, their `${VAR}`s need not be set."""
        self._project = project
        self._settings = settings
        self._launches = launches
        self._dbt_projects: dict[str, DbtProject] = {}
        self._workflows: dict[str, str] = {}  # those that syncs name, each with its `_version`
        self._workflow_edits = 0
        self._is_in_use = False

    def load(self) -> "Graph":
        """Raises InvalidDefinition."""
        from onward.definitions.assets.compile import compile_graph

        self._workflows = {}
        project, settings, needs = self._project, self._settings, self._launches
        return compile_graph(project, settings, self._nodes, self._workflow, needs_variables=needs)

    def signature(self) -> object:
        self._is_in_use |= has_resources(self._project, self._settings)
        if not self._is_in_use:
            return None
        from onward.engine.reload.dbt_parse import sources_of

        found = list_folder(self._project / self._settings.resources_dir, self._project)
        files = found.files
        for dbt in list(self._dbt_projects.values()):
            with suppress(Refused):
                files += map(str, sources_of(dbt, self._project))
        for name, seen in self._workflows.copy().items():
            if (version := self._version(name)) != seen:
                self._workflows[name] = version
                self._workflow_edits += 1
        return {file: _stamp(file) for file in files}, found.failures, self._workflow_edits

    def _version(self, workflow: str) -> str:
        try:
            return workflows_of(self._project).plan(workflow).definition.hash
        except Refused as error:
            return str(error)

    def _workflow(self, name: str) -> Definition:
        self._workflows[name] = self._version(name)
        return workflows_of(self._project).plan(name).definition

    def _nodes(self, dbt: "DbtProject") -> "list[DbtNode]":
        from onward.engine.reload.dbt_parse import read_nodes

        self._dbt_projects[dbt.origin] = dbt
        return read_nodes(dbt, self._project, self._settings)


def _stamp(file: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
