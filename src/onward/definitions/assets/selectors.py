"""Choosing assets by the selectors of `--select` and `--exclude`."""

import re
from collections.abc import Callable, Iterable, Sequence

from onward.definitions.assets.graph import Graph
from onward.errors import NotFound, Refused, did_you_mean

_PATTERN = re.compile(r"(?:(\d{0,9})(\+))?([^+]+)(?:(\+)(\d{0,9}))?")


def select(graph: Graph, include: Sequence[str], exclude: Sequence[str]) -> list[str]:
    """Returns the chosen assets' names, upstreams first. An empty `include` means all of them."""
    chosen = _union(graph, include) if include else set(graph.assets)
    chosen -= _union(graph, exclude)
    if not chosen and (include or exclude):
        hint = "; a comma intersects, so repeat --select to unite" * any("," in s for s in include)
        raise Refused(f"the selection holds no asset{hint}")
    return [name for name in graph.assets if name in chosen]


def _union(graph: Graph, selectors: Sequence[str]) -> set[str]:
    found: set[str] = set()
    for selector in [selectors] if isinstance(selectors, str) else selectors:
        found |= set.intersection(*(_matches(graph, part.strip()) for part in selector.split(",")))
    return found


def _matches(graph: Graph, pattern: str) -> set[str]:
    if not (parts := _PATTERN.fullmatch(pattern)):
        forms = "name, +name, name+, 2+name, name+1, label:key or label:key=value"
        raise Refused(f"'{pattern}' is not a selector; write {forms}")
    levels_up, is_up, core, is_down, levels_down = parts.groups()
    named = _named(graph, core)
    above = _reach(named, lambda name: graph.assets[name].upstreams, levels_up) if is_up else set()
    below = _reach(named, graph.downstreams.__getitem__, levels_down) if is_down else set()
    return named | above | below


def _named(graph: Graph, core: str) -> set[str]:
    if core.startswith("label:"):
        key, has_value, value = core.removeprefix("label:").partition("=")
        labels = {name: asset.labels or {} for name, asset in graph.assets.items()}
        return {
            n for n, its in labels.items() if key in its and (not has_value or its[key] == value)
        }
    if core.startswith("tag:"):
        raise Refused(f"a dbt tag is selected as label:dbt/{core.removeprefix('tag:')}")
    require_asset(graph, core)
    return {core}


def require_asset(graph: Graph, name: str) -> None:
    """Raises NotFound unless the graph has an asset of that name."""
    if name not in graph.assets:
        raise NotFound(f"no asset is named '{name}'{did_you_mean(name, graph.assets)}")


def _reach(start: set[str], next_to: Callable[[str], Iterable[str]], levels: str) -> set[str]:
    reached, edge, left = set(start), start, int(levels) if levels else -1
    while edge and left:
        edge = {name for near in edge for name in next_to(near)} - reached
        reached |= edge
        left -= 1
    return reached
