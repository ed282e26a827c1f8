"""Whose artifacts a job needs: those of each step whose folder it mentions."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from onward.core.attempts import ArtifactRef, attempt_id
from onward.definitions.workflows.plan import Node
from onward.rules.executions.state import ExecutionState, mark_of
from onward.rules.transitions import StepStatus

Needs = dict[str, Sequence[ArtifactRef]]
"""One list for each folder, under a name that changes whenever the list does."""


def needs_in(state: ExecutionState, value: Any, user: Node) -> Needs:
    mention = f"/{state.record.uid}/artifacts/"
    if mention not in repr(value):
        return {}
    paths = (path for text in _texts(value) for path in text.split(mention)[1:])
    owners = dict.fromkeys(_owner(state, path) for path in paths)
    lists = (_needs_of(state, owner) for owner in owners if owner and owner is not user)
    return {name: needs for name, needs in lists if needs}


def artifact_ref_of(state: ExecutionState, node: Node) -> ArtifactRef:
    step = state.step(node)
    attempt = attempt_id(mark_of(state.record.uid, node.path), step.stored_by or step.last_attempt)
    return ArtifactRef(node.path, attempt, step.stored_by is not None)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for inner in value.items() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _owner(state: ExecutionState, path: str) -> Node | None:
    """Returns the innermost step whose folder holds the path. Other text may follow the path."""
    nodes, id = state.plan.nodes, re.split(r"[^\w-]", path, maxsplit=1)[0]
    node, rest = nodes.get(id), path[len(id) :]
    while node and node.is_group and rest.startswith("/"):
        name = rest[1:].partition("/")[0]
        inner = nodes.get(f"{node.path}[{name}]" if node.loop else f"{node.path}/{name}")
        if inner is None:
            break
        node, rest = inner, rest[1 + len(name) :]
    return node


def _needs_of(state: ExecutionState, owner: Node) -> tuple[str, Sequence[ArtifactRef]]:
    if owner in state.artifact_lists:
        return state.artifact_lists[owner]
    steps = {node: state.step(node) for node in owner.with_descendants() if node.is_process}
    needs = [
        artifact_ref_of(state, node)
        for node, step in steps.items()
        # Files that never reached the bucket are only where they were made.
        if step.stored_by or (step.attempts and step.artifacts == "[]")
    ]
    named = hashlib.sha256(json.dumps(needs).encode()).hexdigest()[:24], needs
    if owner.is_group and state.step(owner).status == StepStatus.COMPLETED:
        state.artifact_lists[owner] = named  # each of many items may mention it
    return named
