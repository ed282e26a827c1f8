"""Naming steps in a message."""

from collections.abc import Iterable, Sequence

from onward.definitions.workflows.node import Node


def listed(nodes: Iterable[Node]) -> str:
    return listed_paths([node.path for node in nodes])


def listed_paths(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - 10} more" if len(paths) > 10 else ""
    return ", ".join(f"'{path}'" for path in paths[:10]) + more
