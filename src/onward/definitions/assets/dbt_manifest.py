"""What Onward takes from the manifest of a dbt project."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from onward.definitions.assets.dbt_recipes import Node, Recipes, digest
from onward.definitions.assets.dbt_tests import Owners

BUILT = ("model", "seed", "snapshot")

_PERIOD_SECONDS = {"minute": 60, "hour": 3600, "day": 86400}


class DbtNode(NamedTuple):
    name: str  # of its asset, less the origin
    kind: str  # model, ephemeral, seed, snapshot, source, or a test that reads none of these
    selector: str
    id: str = ""
    upstreams: Sequence[str] = ()
    built_after: Sequence[str] = ()  # the ids of its upstreams, or of those behind ephemeral ones
    tags: Sequence[str] = ()
    table: str = ""
    relation: Sequence[str | None] = ()  # its database, schema and identifier
    recipe: str | None = None
    tests: Sequence[str] = ()  # ids
    test_selectors: Sequence[str] = ()  # for those of them that its own selector does not bring
    tests_digest: str = ""
    tested_with: Sequence[str] = ()
    may_follow: bool = True
    latest_query: str | None = None  # when a source was last loaded
    max_age_seconds: float | None = None
    is_plugged_in: bool = False  # a source that a plug-in of the adapter loads


def nodes_of(manifest: Node, recipes: Recipes) -> list[DbtNode]:
    listed = manifest["nodes"] | manifest["sources"] | manifest.get("unit_tests", {})
    # A test of a model that is disabled or gone stays listed, and dbt never runs it.
    every = {id: n for id, n in sorted(listed.items()) if n["config"].get("enabled", True)}
    nodes = {id: n for id, n in every.items() if n["resource_type"] in (*BUILT, "source")}
    parents = {id: [p for p in _parents(n) if p in nodes] for id, n in every.items()}
    tests = {id: n for id, n in every.items() if n["resource_type"] in ("test", "unit_test")}
    owners = Owners({id: parents[id] for id in nodes})
    owned, apart = defaultdict[str, list[str]](list), set()
    for id, test in tests.items():
        if parents[id]:
            owner, comes_along = owners.assign(parents[id], test.get("attached_node"))
        else:
            owner, comes_along, nodes[id] = id, True, test
        owned[owner].append(id)
        apart |= set() if comes_along else {id}
    names = {id: _name(node) for id, node in nodes.items()}

    def built_after(id: str) -> set[str]:
        above = parents[id]
        behind = (built_after(p) if _kind(nodes[p]) == "ephemeral" else {p} for p in above)
        return set[str]().union(*behind)

    return [
        DbtNode(
            name=names[id],
            kind=_kind(node),
            selector=_selector(node),
            id=id,
            upstreams=[names[parent] for parent in parents[id]],
            built_after=sorted(built_after(id)),
            tags=node.get("tags", []),
            table=_table(node),
            relation=[node["database"], node["schema"], node.get("alias") or node["identifier"]],
            recipe=_recipe(node, recipes),
            tests=owned[id],
            test_selectors=[_selector(tests[test]) for test in owned[id] if test in apart],
            tests_digest=digest([[tests[t]["checksum"], recipes.of(tests[t])] for t in owned[id]]),
            tested_with=[names[other] for other in owners.tested_with.get(id, ())],
            may_follow=id in tests or owners.may_follow(id),
            latest_query=_latest_query(node),
            max_age_seconds=_max_age(node),
            is_plugged_in=_is_plugged_in(node),
        )
        for id, node in nodes.items()
    ]


def _parents(node: Node) -> list[str]:
    return list(dict.fromkeys(node.get("depends_on", {}).get("nodes", [])))


def _kind(node: Node) -> str:
    is_ephemeral = node["config"].get("materialized") == "ephemeral"
    return "ephemeral" if is_ephemeral else str(node["resource_type"])


def _name(node: Node) -> str:
    if node["resource_type"] == "source":
        return f"{node['source_name']}.{node['name']}"
    if node["resource_type"] == "test":
        return f"test.{node['name']}"
    return f"{node['name']}.v{node['version']}" if node.get("version") else str(node["name"])


def _recipe(node: Node, recipes: Recipes) -> str | None:
    is_built = node["resource_type"] in BUILT
    return f"{node['checksum']['checksum']}+{recipes.of(node)}" if is_built else None


def _selector(node: Node) -> str:
    """Stands in a wildcard for each character that dbt would split a selector at, or act on."""
    if node["resource_type"] == "source":
        parts = (node[key] for key in ("package_name", "source_name", "name"))
        return "source:" + ".".join(re.sub(r"[^\w-]", "?", part) for part in parts)
    path = re.sub(r"[^\w.-]", "?", ".".join(node["fqn"]))
    # With a wildcard it must match whole, so it does not select a folder that is called the same.
    exact = path if "?" in path else f"{path[:-1]}[{path[-1]}]"
    return f"fqn:{exact},resource_type:test" if node["resource_type"] == "test" else f"fqn:{exact}"


def _is_plugged_in(node: Node) -> bool:
    metas = (node.get("source_meta"), node.get("meta"), node["config"].get("meta"), node["config"])
    return node["resource_type"] == "source" and any("plugin" in (meta or ()) for meta in metas)


def _table(node: Node) -> str:
    return str(node.get("relation_name") or node["name"])


def _latest_query(node: Node) -> str | None:
    if query := node.get("loaded_at_query"):
        return str(query).replace("{{ this }}", _table(node)).replace("{{this}}", _table(node))
    if not node.get("loaded_at_field"):
        return None
    where = (node.get("freshness") or {}).get("filter")
    query = f"select max({node['loaded_at_field']}) from {_table(node)}"
    return f"{query} where {where}" if where else query


def _max_age(node: Node) -> float | None:
    """Returns a source's `error_after` in seconds. As with tests, a warning holds nothing up."""
    limit = (node.get("freshness") or {}).get("error_after") or {}
    if node["resource_type"] != "source" or limit.get("count") is None or not limit.get("period"):
        return None
    return float(limit["count"] * _PERIOD_SECONDS[limit["period"]])
