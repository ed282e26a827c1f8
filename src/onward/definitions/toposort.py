"""Order among things that depend on one another."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter


def order(needs: Mapping[str, Iterable[str]]) -> tuple[list[str], list[list[str]]]:
    """Sorts names so that each follows what it needs, and lists the cycles that it had to cut.

    A cycle reads `[a, b, a]`: a needs b, which needs a. Unknown names are passed over.
    """
    graph = {name: [need for need in needed if need in needs] for name, needed in needs.items()}
    cycles: list[list[str]] = []
    while len(cycles) < 20:
        try:
            return list(TopologicalSorter(graph).static_order()), cycles
        except CycleError as error:
            cycle = error.args[1][::-1]
            cycles.append(cycle)
            graph[cycle[0]] = [need for need in graph[cycle[0]] if need != cycle[1]]
    return list(graph), cycles


def show_cycle(cycle: list[str]) -> str:
    return " -> ".join(cycle if len(cycle) <= 12 else [*cycle[:6], "...", *cycle[-3:]])
