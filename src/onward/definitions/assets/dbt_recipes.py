"""A dbt node's recipe: a hash of all in the project that decides what it builds, and no more."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

Node = dict[str, Any]

_OPENING = re.compile(r"\{#.*?(?:#\}|\Z)|(\{[{%])", re.S)  # a comment, or the start of a tag
_TEXT_OR_BRACE = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[{}]""", re.S)
_CALLED = re.compile(r"""\bdispatch\s*\([^)]*?['"](\w+)|(\w+)\s*\(""")
_VARIABLE = re.compile(r"""\b(env_var|var|var\.has_var)\s*\(\s*(?:['"]([^'"]+)['"]\s*[,)])?""")
_NAMING = re.compile(r"generate_\w+_name|test_\w+|materialization_\w+")
_ONLY_DESCRIBES = {"access", "description", "docs", "freshness", "group", "meta", "tags"}
_PARENT_ADAPTERS = ("postgres", "spark")


class Recipes:
    """Reads the text of nodes and macros, since dbt notes only the calls that a parse makes."""

    def __init__(
        self, manifest: Node, configs: Sequence[Node], env: Mapping[str, str], target: str
    ) -> None:
        """`configs` are the dbt_project.yml of the project, and then that of each package."""
        self._nodes = manifest["nodes"] | manifest["sources"]
        self._variables = [(config.get("name", ""), config.get("vars") or {}) for config in configs]
        self._dispatch = configs[0].get("dispatch") or []
        self._env, self._target = env, target
        adapters = (manifest["metadata"]["adapter_type"], *_PARENT_ADAPTERS)
        own = {"dbt", *(f"dbt_{adapter}" for adapter in adapters)}
        self._macros: dict[str, list[str]] = {}  # the texts, by the name that calls them
        built_in = set()
        for _, macro in sorted(manifest["macros"].items()):
            if macro["package_name"] in own:
                built_in.add(_called_as(macro["name"]))
            else:
                self._macros.setdefault(_called_as(macro["name"]), []).append(macro["macro_sql"])
        project = manifest["metadata"]["project_name"]
        mine = (m["name"] for m in manifest["macros"].values() if m["package_name"] == project)
        overrides = {name for name in map(_called_as, mine) if name in built_in}
        self._overrides = sorted(name for name in overrides if not _NAMING.fullmatch(name))
        self._on_run_start = [
            node["raw_code"] for node in self._nodes.values() if _is_start_hook(node)
        ]
        self._uses = cache(_uses)

    def of(self, node: Node) -> str:
        config = {k: v for k, v in node["config"].items() if v not in (None, [], {})}
        settings = {key: value for key, value in config.items() if key not in _ONLY_DESCRIBES}
        stated = [settings, node.get("test_metadata"), node.get("overrides")]
        code = [node.get("raw_code", ""), *_jinja_in(stated)]
        texts = [*code, *self._used_by(node, [*code, *self._on_run_start])]
        parents = node.get("depends_on", {}).get("nodes", [])
        parts = [
            texts,
            stated,
            self._on_run_start,
            [node.get("relation_name"), *(self._relation(id) for id in sorted(set(parents)))],
            config.get("meta") if any("meta" in text for text in texts) else None,
            self._target,  # another may be a database with tables of the same names
            [order for order in self._dispatch if _dispatches(texts, order["macro_namespace"])],
            _documented(node) if any(config.get("persist_docs", {}).values()) else None,
            _contracted(node) if config.get("contract", {}).get("enforced") else None,
            _large_seed(node),
        ]
        return digest(parts)

    def _relation(self, id: str) -> str | None:
        return self._nodes.get(id, {}).get("relation_name")  # type: ignore[no-any-return]

    def _used_by(self, node: Node, code: list[str]) -> list[str]:
        """Returns the macros and the values of the variables that it reads, at any depth."""
        config, seen = node["config"], set[Any]()
        noted = (id.rpartition(".")[2] for id in node.get("depends_on", {}).get("macros", []))
        kind = f"materialization_{config.get('materialized')}_"
        implied = [
            *map(_called_as, noted),
            *self._overrides,
            *(name for name in self._macros if name.startswith(kind)),
            f"get_incremental_{config.get('incremental_strategy')}_sql",
        ]
        texts = [*code, *(f"{{{{ {name}() }}}}" for name in implied)]
        given = len(texts)
        for text in texts:
            calls, variables = self._uses(text)
            for name in calls - seen:
                texts += self._macros.get(name, ())
            for kind, name in variables - seen:
                texts += self._values(kind, name, node["package_name"])
            seen |= calls | variables
        return sorted(texts[given:])

    def _values(self, kind: str, name: str, package: str) -> Iterator[str]:
        """A name that is worked out as it runs could be that of any variable."""
        scopes: Sequence[tuple[str, Any]] = [("", self._env)]
        if kind != "env_var":
            scoped = ((f"{by}.{package}", stated.get(package)) for by, stated in self._variables)
            scopes = [*self._variables, *scoped]
        for place, scope in scopes:
            for key, value in scope.items() if isinstance(scope, dict) else ():
                if name in (key, ""):
                    yield json.dumps([kind, key, place, value], default=str)
                    yield from _jinja_in(value)


def digest(parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _uses(text: str) -> tuple[set[str], set[tuple[str, str]]]:
    """Returns the names that it calls, and the variables that it reads."""
    jinja = " ".join(_tags_in(text))
    calls = {_called_as(called or named) for named, called in _CALLED.findall(jinja)}
    return calls, set(_VARIABLE.findall(jinja))


def _tags_in(text: str) -> Iterator[str]:
    """A tag ends where its braces balance, since a mapping or a text in it may hold `}}` too."""
    end = 0
    while opening := _OPENING.search(text, end):
        end, depth = opening.end(), 0
        for token in _TEXT_OR_BRACE.finditer(text, opening.start()) if opening[1] else ():
            end, depth = token.end(), depth + (token[0] == "{") - (token[0] == "}")
            if not depth:
                break
        if opening[1]:
            yield text[opening.start() : end]


def _dispatches(texts: Sequence[str], namespace: str) -> bool:
    """Any model may use those of dbt's own macros that a package replaces."""
    return namespace == "dbt" or any("dispatch" in text and namespace in text for text in texts)


def _called_as(name: str) -> str:
    """Drops the prefix of an adapter."""
    return name.partition("__")[2] or name


def _jinja_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield f"{{{{ {value} }}}}" if re.match(r"\s*(env_)?var\(", value) else value
    elif isinstance(value, dict | list):
        inner = [value[key] for key in sorted(value, key=str)] if isinstance(value, dict) else value
        for item in inner:
            yield from _jinja_in(item)


def _is_start_hook(node: Node) -> bool:
    return node["resource_type"] == "operation" and "on-run-start" in node["tags"]


def _documented(node: Node) -> list[Any]:
    return [node["description"], {name: c["description"] for name, c in node["columns"].items()}]


def _contracted(node: Node) -> list[Any]:
    columns = [[name, c["data_type"], c["constraints"]] for name, c in node["columns"].items()]
    return [node.get("constraints"), columns]


def _large_seed(node: Node) -> str | None:
    """For a seed of over 1 MiB, dbt's own checksum is only the path."""
    if node["resource_type"] != "seed" or node["checksum"]["name"] != "path":
        return None
    with Path(node["root_path"], node["original_file_path"]).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
