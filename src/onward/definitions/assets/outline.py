"""A graph in JSON, with enough to show and select its assets but not to run them."""

import dataclasses
import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from onward.core.attempts import Job
from onward.definitions.assets.graph import Asks, Asset, Check, Entry, Graph, Stage, Sync

_MAY_HOLD_SECRETS = {"env", "inputs", "exclusive_file"}
_SCALARS = (str, int, float, type(None))
_OF_ASSET = [field.name for field in dataclasses.fields(Asset)]


def outline_of(graph: Graph) -> str:
    def check(check: Check | None) -> dict[str, Any] | None:
        return check and _plain(check, Check._fields)

    def sync(sync: Sync | None) -> dict[str, Any] | None:
        if sync is None:
            return None
        stages = [_plain(stage, Stage._fields) for stage in sync.stages]
        return _plain(sync, Sync._fields) | {"stages": stages}

    def asset(asset: Asset) -> dict[str, Any]:
        entries = [[[*map(check, entry.checks)], sync(entry.sync)] for entry in asset.entries]
        return _plain(asset, _OF_ASSET) | {"entries": entries, "version": check(asset.version)}

    return json.dumps([*map(asset, graph.assets.values())], separators=(",", ":"))


@lru_cache(maxsize=1)
def graph_from(outline: str) -> Graph:
    """Passes over the fields that another release wrote and this one lacks."""

    def check(tree: dict[str, Any]) -> Check:
        return Check(**_known(tree, Check._fields, job=Job(), asks=Asks(tree["asks"])))

    def sync(tree: dict[str, Any]) -> Sync:
        stages = [Stage(**_known(stage, Stage._fields, env={})) for stage in tree["stages"]]
        return Sync(**_known(tree, Sync._fields, stages=stages))

    def asset(tree: dict[str, Any]) -> Asset:
        entries = [
            Entry([*map(check, checks)], its and sync(its)) for checks, its in tree["entries"]
        ]
        version = tree["version"] and check(tree["version"])
        return Asset(**_known(tree, _OF_ASSET, entries=entries, version=version))

    trees = json.loads(outline)
    graph = Graph([*map(asset, trees)])
    for tree in trees:  # the hash of an outline is not that of its asset
        graph.assets[tree["name"]].definition = tree["definition"]
    return graph


def _plain(record: object, fields: Iterable[str]) -> dict[str, Any]:
    return {
        name: value
        for name in fields
        if name not in _MAY_HOLD_SECRETS and _is_plain(value := getattr(record, name))
    }


def _is_plain(value: Any) -> bool:
    if isinstance(value, _SCALARS):
        return True
    inside = value.values() if isinstance(value, dict) else value
    return type(value) in (list, tuple, dict) and all(map(_is_plain, inside))


def _known(tree: dict[str, Any], fields: Iterable[str], **others: Any) -> dict[str, Any]:
    return {name: tree[name] for name in fields if name in tree} | others
