"""Validating a project's definitions, of every kind, in one pass."""

from collections.abc import Sequence
from pathlib import Path

from onward.definitions.folders import list_folder
from onward.definitions.problems import InvalidDefinition, Problem, errors_among
from onward.definitions.settings.model import Settings
from onward.definitions.settings.temporal import why_no_queues
from onward.definitions.workflows.catalog import Catalog
from onward.definitions.yaml_files import read_documents
from onward.engine.workspace import Workspace

__all__ = ["errors_among", "find_problems"]


def find_problems(workspace: Workspace, files: Sequence[Path]) -> list[Problem]:
    """Finds the problems in these files and their modules or, with none, in the whole project."""
    from onward.project.validate_references import References  # it loads most step types

    asset_files = [file for file in files if _holds_assets(file, workspace.folder)]
    workflow_files = [file for file in files if file not in asset_files]
    problems: list[Problem] = []
    assets: list[str] | None = None
    settings: Settings | None = None
    try:
        settings = workspace.settings
        if not workspace.has_assets:
            assets = []
            if not files:  # there may be something else of that name
                found = list_folder(
                    workspace.folder / workspace.settings.resources_dir, workspace.folder
                )
                problems = [*found.passed_over, *found.failures]
        elif asset_files or not files:
            graph = workspace.graph(launches=True)
            assets, unset = list(graph.assets), graph.unset
            problems = [p._replace(severity="error") if p in unset else p for p in graph.warnings]
    except InvalidDefinition as invalid:
        problems = invalid.problems
    if workflow_files or not files:
        catalog = Catalog(workspace.folder, workflow_files)
        problems += catalog.problems(assets)
        if settings:
            queueless = why_no_queues(settings.temporal)
            problems += catalog.problems_with_queues(queueless) if queueless else []
            problems += catalog.problems_with_pools(settings.pools)
            problems += catalog.problems_with_vars(settings.vars)
            problems += catalog.problems_by(References(workspace.folder, settings).findings)
    return sorted(set(problems))


def _holds_assets(file: Path, project: Path) -> bool:
    try:
        documents = read_documents(file, project)
    except InvalidDefinition:
        return False
    return any(
        isinstance(document.tree, dict) and "kind" in document.tree for document in documents
    )
