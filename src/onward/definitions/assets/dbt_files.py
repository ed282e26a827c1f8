"""The files that make a dbt project."""

import os
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path

from onward.core.variables import ALWAYS_PASSED
from onward.definitions.assets.dbt_profiles import variables_read
from onward.definitions.scalars import as_data
from onward.definitions.yaml_files import read_documents

_FOLDERS = {
    "model-paths": ["models"],
    "seed-paths": ["seeds"],
    "snapshot-paths": ["snapshots"],
    "macro-paths": ["macros"],
    "test-paths": ["tests"],
    "analysis-paths": ["analyses"],
    "function-paths": ["functions"],
    "docs-paths": [],
    "packages-install-path": "dbt_packages",
}
_TOP_FILES = (
    "dbt_project.yml",
    "packages.yml",
    "dependencies.yml",
    "package-lock.yml",
    "selectors.yml",
    ".dbtignore",
)
_SUFFIXES = (".sql", ".py", ".yml", ".yaml", ".csv", ".md", ".jinja", ".jinja2", ".j2")


def project_files(folder: Path, project: Path) -> list[Path]:
    """Lists the files of a dbt project whose change can change its manifest."""
    documents = read_documents(folder / "dbt_project.yml", project)
    config = as_data(documents[0].tree) if documents else {}
    files = [folder / name for name in _TOP_FILES if (folder / name).exists()]
    for key, default in _FOLDERS.items():
        stated = (config.get(key) if isinstance(config, dict) else None) or default
        for name in stated if isinstance(stated, list) else [stated]:
            files += sorted(_files_in(folder / str(name), {os.path.realpath(folder)}))
    return files


def withheld_variables(folder: Path, project: Path, given: Container[str]) -> dict[str, Path]:
    """Finds the variables that are set here and that a file reads, but that dbt is not given."""
    found: dict[str, Path] = {}
    for file in project_files(folder, project):
        if file.suffix.lower() not in (".csv", ".md"):
            with suppress(OSError):  # the parse says so
                for name in variables_read([file.read_text(errors="replace")], os.environ):
                    if name in os.environ and name not in given and name not in ALWAYS_PASSED:
                        found.setdefault(name, file)
    return found


def _files_in(top: Path, seen: set[str]) -> Iterator[Path]:
    """Follows links, since a local package is one, but enters no folder twice."""
    for folder, inner, names in os.walk(top, followlinks=True):
        seen.add(os.path.realpath(folder))
        is_package = "dbt_project.yml" in names
        inner[:] = [
            name
            for name in sorted(inner)
            if not (is_package and (name == "target" or name.startswith(".")))
            if os.path.realpath(f"{folder}/{name}") not in seen
        ]
        found = (Path(folder, name) for name in names if name.lower().endswith(_SUFFIXES))
        yield from filter(Path.is_file, found)
