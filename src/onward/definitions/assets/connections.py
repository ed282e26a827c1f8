"""Resolving a Connection to the database that checks and `sql` steps will open."""

import json
import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from onward.core.variables import MissingVariable, expand
from onward.definitions.assets import models
from onward.definitions.assets.dbt_profiles import render_setting, variables_read
from onward.definitions.assets.load import Placed
from onward.definitions.fields import Model
from onward.definitions.problems import InvalidDefinition
from onward.definitions.scalars import as_data, as_typed
from onward.definitions.yaml_files import read_documents
from onward.errors import did_you_mean

_DRIVERS = {"duckdb": "duckdb", "postgres": "psycopg", "sqlite": "apsw"}
_POSTGRES_KEYS = (
    *("host", "port", "user", "password", "pass", "dbname", "database"),
    *("sslmode", "sslcert", "sslkey", "sslrootcert", "schema"),
)
_DUCKDB_SETUP = {"attach", "extensions", "filesystems", "plugins", "secrets", "settings"}


class Target(NamedTuple):
    """The database that a Connection names, with what Onward and dbt need to open it."""

    type: str
    address: Mapping[str, Any]  # variables in it are read only when the database is opened
    exclusive_file: str | None = None
    dbt_arguments: tuple[str, ...] = ()
    profiles: Path | None = None
    env: Mapping[str, str] = {}  # what the profile reads, for dbt to see it as Onward does
    catalog: str = ""  # the name of a DuckDB file in queries
    needs_setup: bool = False  # a view in it may work only once dbt has attached or loaded more

    @property
    def is_queryable(self) -> bool:
        return self.type in _DRIVERS and bool(self.address)

    @property
    def is_in_memory(self) -> bool:
        return self.type == "duckdb (:memory:)"

    def why_not_queryable(self) -> str | None:
        if not self.is_queryable:
            return f"Onward reaches a '{self.type}' database only through dbt, in an asset's checks"
        if find_spec(_DRIVERS[self.type]) is None:
            return f"{self.type} needs its driver; run: pip install 'onward[{self.type}]'"
        return None


def resolve(
    connection: Placed[Model], project: Path, dbt_project: Path | None, env: Mapping[str, str]
) -> Target | None:
    """Returns a Connection's database, or reports why it has none and returns None.

    `env` is what dbt will see, and `dbt_project` is where it would look for profiles.
    """
    spec = connection.spec
    if isinstance(spec, models.PostgresConnection):
        return Target("postgres", {"url": spec.url})
    if isinstance(spec, models.FileConnection):
        exclusive_file = _real(project, expand_if_set(spec.path)) if spec.type == "duckdb" else None
        return Target(spec.type, {"path": spec.path}, exclusive_file)
    assert isinstance(spec, models.DbtConnection)
    try:
        return _from_profile(spec, project, dbt_project, env)
    except InvalidDefinition as invalid:
        connection.place.problems.update(invalid.problems)
    except ValueError as error:
        connection.place.at("profile").report(str(error))
    return None


def expand_if_set(text: str) -> str:
    """Expands each `${VAR}`, or returns the text as it is if one of them is not set.

    A missing variable is reported elsewhere, and only to commands that need it.
    """
    try:
        return expand(text, os.environ)
    except MissingVariable:
        return text


def _real(project: Path, path: str) -> str:
    return os.path.realpath(project / os.path.expanduser(path))


def _from_profile(
    spec: models.DbtConnection,
    project: Path,
    dbt_project: Path | None,
    env: Mapping[str, str],
) -> Target:
    seen = {**os.environ, **{name: expand_if_set(value) for name, value in env.items()}}
    stated = spec.profiles_dir or seen.get("DBT_PROFILES_DIR")
    folders = [stated] if stated else [dbt_project or project, project, "~/.dbt"]
    files = [Path(_real(project, expand_if_set(str(folder))), "profiles.yml") for folder in folders]
    file = next((file for file in files if file.exists()), None)
    if file is None:
        raise ValueError(f"{files[-1]} does not exist; set profilesDir")
    documents = read_documents(file, project)
    profile = _member(documents[0].tree if documents else {}, spec.profile, "profile", file)
    chosen = spec.target or str(as_typed(profile.get("target", "default")))
    target = render_setting(chosen, seen)
    output = _member(profile.get("outputs"), target, "target", file)
    settings = {key: str(as_typed(value)) for key, value in output.items()}
    read = variables_read([chosen, json.dumps(as_data(output), default=str)], seen)
    arguments = ("--profiles-dir", str(file.parent), "--profile", spec.profile, "--target", target)
    found = Target(settings.get("type", ""), {}, None, arguments, file, read)
    if found.type == "postgres":
        kept = {key: settings[key] for key in _POSTGRES_KEYS if key in settings}
        return found._replace(address={"profile": kept, "env": env})
    if found.type != "duckdb":
        return found
    path = render_setting(settings.get("path", ":memory:"), read | seen)
    if ":" in path:  # in memory or remote
        return found._replace(type=f"duckdb ({path.partition('?')[0]})")
    return found._replace(
        address={"path": path},
        exclusive_file=_real(project, path),
        catalog=Path(path).stem,
        needs_setup=not _DUCKDB_SETUP.isdisjoint(output),
    )


def _member(mapping: Any, key: str, noun: str, file: Path) -> dict[str, Any]:
    known = mapping if isinstance(mapping, dict) else {}
    if not isinstance(member := known.get(key), dict):
        raise ValueError(f"{file} has no {noun} '{key}'{did_you_mean(key, known)}")
    return member
