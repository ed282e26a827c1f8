"""The files that make a dbt project."""

import os
from collections.abc import Iterator
from pathlib import Path

from onward.definitions.scalars import as_data
from onward.definitions.yaml_files import read_documents

_FOLDERS = {
    "model-paths": ["models"],
    "seed-paths": ["seeds"],
    "snapshot-paths": ["snapshots"],
    "macro-paths": ["macros"],
    "test-paths": ["tests"],
    "docs-paths": [],
    "packages-install-path": "dbt_packages",
}
_TOP_FILES = (
    "dbt_project.yml",
    "packages.yml",
    "dependencies.yml",
    "package-lock.yml",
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
        found = (Path(folder, name) for name in names if name.endswith(_SUFFIXES))
        yield from filter(Path.is_file, found)
