"""Finding the YAML files below a folder, and telling of all else that is there."""

import os
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from onward.definitions.problems import Problem, Unreadable
from onward.definitions.yaml_files import failed_read, short_path

_YAML = (".yaml", ".yml")
_NAME = attrgetter("name")


class Contents(NamedTuple):
    files: list[str]  # the YAML files, in the order of their paths
    passed_over: list[Problem]  # a warning for each other thing
    failures: list[Problem]  # an error for each folder that could not be read


def list_folder(folder: Path, project: Path) -> Contents:
    """Lists a folder and those below it. One that is not there is empty."""
    found = Contents([], [], [])
    _walk(str(folder), short_path(folder, project), found)
    return found


def _walk(folder: str, shown: str, found: Contents) -> None:
    try:
        with os.scandir(folder) as listed:
            entries = [(entry, _is_folder(entry)) for entry in sorted(listed, key=_NAME)]
    except OSError as error:
        if isinstance(failure := failed_read(error, folder, shown), Unreadable):
            found.failures.extend(failure.problems)
        elif os.path.lexists(folder):
            found.passed_over.extend(p._replace(severity="warning") for p in failure.problems)
        return
    for entry, is_folder in entries:
        name, why = entry.name, None
        is_yaml = name.lower().endswith(_YAML)
        if name.startswith("..") or name == "lost+found":
            continue  # the workings of a Kubernetes volume, or of a disk
        if name.startswith("."):
            # Editors, Git and the Finder keep files of their own here.
            if (is_yaml and not name.startswith((".#", "._"))) or (is_folder and name != ".git"):
                why = "its name starts with a dot"
        elif is_folder and entry.is_symlink():
            why = "it is a link to a folder; link each file instead"
        elif is_folder:
            _walk(entry.path, f"{shown}/{name}", found)
        elif is_yaml:
            found.files.append(entry.path)
        elif entry.is_symlink() and not os.path.exists(entry):
            why = "it is a link that leads nowhere"
        else:
            why = "its name does not end in .yaml or .yml"
        if why:
            message = f"this is not read, because {why}"
            found.passed_over.append(Problem(f"{shown}/{name}", 1, message, "warning"))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # links may form a circle
