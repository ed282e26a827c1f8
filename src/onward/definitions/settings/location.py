"""Where a project's state is. Commands that only look find that out without the settings' model."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from onward.errors import Refused

SETTINGS_FILES = ("onward.yaml", "onward.yml", "nagi.yaml")
_OVERRIDES = {"state_dir": "ONWARD_STATE_DIR", "database": "ONWARD_DATABASE_URL"}
DEFAULT_STATE_DIR = ".onward"
POSTGRES = ("postgresql://", "postgres://")
_SQLITE = "sqlite:///"


class Location(NamedTuple):
    state_dir: str = DEFAULT_STATE_DIR
    database: str | None = None

    @property
    def is_postgres(self) -> bool:
        return (self.database or "").startswith(POSTGRES)

    def state_folder(self, project: Path) -> Path:
        """Follows links, so that whoever has asked once stays with that folder if they move."""
        return Path(os.path.realpath(project / Path(self.state_dir).expanduser()))

    def pinned(self, project: Path) -> "Location":
        """Returns where it leads now, for a server whose project is a link that deploys move."""
        is_file = self.database and not self.is_postgres
        database = f"{_SQLITE}{self.ledger_path(project).resolve()}" if is_file else self.database
        return Location(str(self.state_folder(project)), database)

    def ledger_path(self, project: Path) -> Path:
        """Returns the way to the SQLite ledger, with any links in it."""
        if self.database is None:
            return project / Path(self.state_dir).expanduser() / "ledger.db"
        if not self.database.startswith(_SQLITE) or self.database == _SQLITE:
            # The address is left out because it may hold a password.
            raise Refused(f"database: use {_SQLITE}PATH or postgresql://USER@HOST/DATABASE")
        return project / self.database.removeprefix(_SQLITE)


def read_location(project: Path) -> Location:
    """Reads only those keys. If the file has a mistake, the result may name no ledger at all."""
    stated = _stated(project)
    location = Location(
        stated.get("stateDir") or stated.get("nagiDir") or DEFAULT_STATE_DIR, stated.get("database")
    )
    return location._replace(**read_overrides())


def read_overrides() -> dict[str, str]:
    """Returns the settings that environment variables override, by the name of the field."""
    return {field: value for field, name in _OVERRIDES.items() if (value := os.environ.get(name))}


def _stated(project: Path) -> dict[str, Any]:
    for path in (project / name for name in SETTINGS_FILES if os.path.lexists(project / name)):
        from onward.definitions.scalars import as_typed, is_null
        from onward.definitions.yaml_files import read_documents

        trees = [document.tree for document in read_documents(path, project)] or [{}]
        if len(trees) > 1 or not isinstance(trees[0], dict):
            raise Refused(f"{path.name} is not one mapping")
        return {key: str(as_typed(value)) for key, value in trees[0].items() if not is_null(value)}
    return {}
