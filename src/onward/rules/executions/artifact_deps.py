"""Whose artifacts a job needs: those of each step whose folder it mentions."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

from onward.core.attempts import ArtifactRef, attempt_id
from onward.definitions.scalars import texts_in
from onward.definitions.workflows.node import Node
from onward.rules.executions.state import ExecutionState, mark_of
from onward.rules.records import StepRecord
from onward.rules.transitions import StepStatus

Needs = dict[str, Sequence[ArtifactRef]]
"""One list for each folder, under a name that changes whenever the list does."""


def needs_in(state: ExecutionState, value: Any, user: Node) -> Needs:
    mention = f"/{state.record.uid}/artifacts/"
    if mention not in repr(value):
        return {}
    paths = (path for text in texts_in(value) for path in text.split(mention)[1:])
    owners = dict.fromkeys(_owner(state, path) for path in paths)
    lists = (_needs_of(state, owner) for owner in owners if owner and owner != user.path)
    return {name: needs for name, needs in lists if needs}


def artifact_ref_of(uid: str, step: StepRecord) -> ArtifactRef:
    attempt = attempt_id(mark_of(uid, step.path), step.stored_by or step.last_attempt)
    return ArtifactRef(step.path, attempt, step.stored_by is not None)


def _owner(state: ExecutionState, text: str) -> str | None:
    """Returns the innermost step whose folder holds the file. Other text may follow its name."""
    window, path = state.window, re.split(r"[^\w-]", text, maxsplit=1)[0]
    node, rest = window.like(path), text[len(path) :]
    while node and node.is_group and rest.startswith("/"):
        name = rest[1:].partition("/")[0]
        inner = f"{path}[{name}]" if node.loop else f"{path}/{name}"
        if node.loop and ((item := window.record_at(inner)) is None or item.position is None):
            break
        if (like := window.like(inner)) is None or like.parent is not node:
            break
        path, node, rest = inner, like, rest[1 + len(name) :]
    return path if node else None


def _need_of(state: ExecutionState, step: StepRecord) -> ArtifactRef | None:
    if step.stored_by or (step.attempts and step.artifacts == "[]"):
        return artifact_ref_of(state.record.uid, step)
    # Files that never reached the bucket are only where they were made. Other hosts must say so.
    if state.record.folder and step.attempts and step.status == StepStatus.COMPLETED:
        return artifact_ref_of(state.record.uid, step)._replace(has_files=True)
    return None


def _needs_of(state: ExecutionState, owner: str) -> tuple[str, Sequence[ArtifactRef]]:
    if owner in state.artifact_lists:
        return state.artifact_lists[owner]
    window = state.window
    needs = sorted(
        need
        for step in window.records_within(owner)
        if (need := _need_of(state, step))
        if (node := window.like(step.path)) and node.is_process
    )
    named = hashlib.sha256(json.dumps(needs).encode()).hexdigest()[:24], needs
    group = state.plan.nodes.get(owner)
    if group and group.is_group and state.step(group).status == StepStatus.COMPLETED:
        state.artifact_lists[owner] = named  # each of many items may mention it
    return named
