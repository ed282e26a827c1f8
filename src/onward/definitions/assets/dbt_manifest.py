"""What Onward takes from a dbt project: the files that make it, and the nodes of its manifest."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from onward.definitions.scalars import as_data
from onward.definitions.yaml_files import read_documents

_FOLDERS = {
    "model-paths": ["models"],
    "seed-paths": ["seeds"],
    "snapshot-paths": ["snapshots"],
    "macro-paths": ["macros"],
    "test-paths": ["tests"],
    "packages-install-path": "dbt_packages",
}
_TOP_FILES = (
    "dbt_project.yml",
    "packages.yml",
    "dependencies.yml",
    "package-lock.yml",
    ".dbtignore",
)
_SUFFIXES = (".sql", ".py", ".yml", ".yaml", ".csv", ".jinja", ".jinja2", ".j2")
_PERIOD_SECONDS = {"minute": 60, "hour": 3600, "day": 86400}


class DbtNode(NamedTuple):
    name: str  # of its asset, less the origin
    kind: str  # model, ephemeral, seed, snapshot or source
    selector: str
    upstreams: Sequence[str] = ()
    tags: Sequence[str] = ()
    table: str = ""
    checksum: str | None = None
    has_tests: bool = False
    latest_query: str | None = None  # when a source was last loaded
    max_age_seconds: float | None = None


def project_files(folder: Path, project: Path) -> list[Path]:
    """Lists the files of a dbt project whose change can change its manifest."""
    documents = read_documents(folder / "dbt_project.yml", project)
    config = as_data(documents[0].tree) if documents else {}
    files = [folder / name for name in _TOP_FILES if (folder / name).exists()]
    for key, default in _FOLDERS.items():
        stated = (config.get(key) if isinstance(config, dict) else None) or default
        for name in stated if isinstance(stated, list) else [stated]:
            found = (folder / str(name)).rglob("*")
            files += sorted(file for file in found if file.suffix in _SUFFIXES and file.is_file())
    return files


def nodes_of(manifest: dict[str, Any]) -> list[DbtNode]:
    every = manifest["nodes"] | manifest["sources"]
    kinds = ("model", "seed", "snapshot", "source")
    nodes = {id: node for id, node in every.items() if node["resource_type"] in kinds}
    names = {id: _name(node) for id, node in nodes.items()}
    tests = (node for node in every.values() if node["resource_type"] == "test")
    tested = {id for test in tests for id in _parents(test)}
    return [
        DbtNode(
            name=names[id],
            kind=_kind(node),
            selector=_selector(node),
            upstreams=[names[parent] for parent in _parents(node) if parent in names],
            tags=node.get("tags", []),
            table=_table(node),
            checksum=node.get("checksum", {}).get("checksum"),
            has_tests=id in tested,
            latest_query=_latest_query(node),
            max_age_seconds=_max_age(node),
        )
        for id, node in nodes.items()
    ]


def _parents(node: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys(node.get("depends_on", {}).get("nodes", [])))


def _kind(node: dict[str, Any]) -> str:
    is_ephemeral = node["config"].get("materialized") == "ephemeral"
    return "ephemeral" if is_ephemeral else str(node["resource_type"])


def _name(node: dict[str, Any]) -> str:
    if node["resource_type"] == "source":
        return f"{node['source_name']}.{node['name']}"
    return f"{node['name']}.v{node['version']}" if node.get("version") else str(node["name"])


def _selector(node: dict[str, Any]) -> str:
    if node["resource_type"] == "source":
        return f"source:{node['package_name']}.{_name(node)}"
    # A name alone would also select a folder that is called the same.
    return f"fqn:{'.'.join(node['fqn'])},file:{Path(node['original_file_path']).name}"


def _table(node: dict[str, Any]) -> str:
    return str(node.get("relation_name") or node["name"])


def _latest_query(node: dict[str, Any]) -> str | None:
    if query := node.get("loaded_at_query"):
        return str(query).replace("{{ this }}", _table(node)).replace("{{this}}", _table(node))
    if not node.get("loaded_at_field"):
        return None
    where = (node.get("freshness") or {}).get("filter")
    query = f"select max({node['loaded_at_field']}) from {_table(node)}"
    return f"{query} where {where}" if where else query


def _max_age(node: dict[str, Any]) -> float | None:
    """Returns a source's `error_after` in seconds. As with tests, a warning holds nothing up."""
    limit = (node.get("freshness") or {}).get("error_after") or {}
    if node["resource_type"] != "source" or limit.get("count") is None or not limit.get("period"):
        return None
    return float(limit["count"] * _PERIOD_SECONDS[limit["period"]])
