"""Working out a loop's items, and which of them are items that it had before."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple
from unicodedata import normalize

from onward.core.attempts import MAX_OUTPUT_BYTES, ArtifactRef
from onward.definitions.scalars import describe
from onward.definitions.templates.render import render
from onward.definitions.workflows.plan import Node
from onward.errors import Refused
from onward.rules.executions.artifact_deps import needs_in
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.template_scope import Scope
from onward.rules.transitions import StepStatus

MAX_UNROLLED_STEPS = 500_000
_MAX_LIST_BYTES = 100_000_000
_MAX_NAME_BYTES = 150  # it names a folder
_NOT_IN_A_NAME = re.compile(r"^\.|[\x00-\x1f\x7f/\[\]%~]")


class RowsFile(NamedTuple):
    uid: str
    path: str  # if it is an artifact, within the execution's folder
    is_artifact: bool
    needs: Sequence[ArtifactRef]


ReadRows = Callable[[RowsFile, str | None], Iterable[Any]]
"""Given a file and its decimal mark. Raises Refused or NotYet."""


class NotYet(Exception):
    """The file is on its way from the bucket."""


def list_items(state: ExecutionState, loop: Node, scope: Scope, read_rows: ReadRows) -> None:
    """Raises Refused, TemplateError or NotYet, having changed nothing."""
    assert loop.loop
    rest = len(state.plan.nodes) - sum(1 for _ in loop.with_descendants())
    room = (MAX_UNROLLED_STEPS - rest) // state.plan.size_of_item(loop)
    values = list(_bounded(_values(state, loop, scope, read_rows), room))
    if loop.loop.key is None:
        items = _by_value(state, loop, values)
    else:
        items = _by_key(loop.loop.key, values, scope)
    # One that has run stays on record, even if the list no longer has it.
    for old in loop.children:
        if (step := state.step(old)).started_at is not None or step.status != StepStatus.PENDING:
            items.setdefault(old.name, step.item or "null")
    _check_folders(items)
    set_items(state, loop, items)
    state.edit(loop).is_listed = True


def set_items(state: ExecutionState, loop: Node, items: dict[str, str]) -> None:
    """By name, each item's JSON."""
    for gone in state.plan.set_items(loop, items):
        state.edit(gone).position = None
    state.add_records(loop.with_descendants())
    for position, (item, value) in enumerate(zip(loop.children, items.values(), strict=True)):
        step = state.edit(item)
        if step.item not in (None, value) and loop.loop and loop.loop.key is None:
            for node in item.with_descendants():  # its number has passed to other work
                state.edit(node).generation += 1
                state.step(node).doubt = None
        if step.status != StepStatus.COMPLETED:
            step.item = value
        step.position = position


def _values(state: ExecutionState, node: Node, scope: Scope, read_rows: ReadRows) -> Iterable[Any]:
    loop = node.loop
    assert loop
    if loop.file is not None:
        path = render(loop.file, scope, "forEach.file", is_text=True) or ""
        needs = [need for listed in needs_in(state, path, node).values() for need in listed]
        within = path.removeprefix(f"{state.folder}/")
        return read_rows(RowsFile(state.record.uid, within, within != path, needs), loop.decimal)
    if not isinstance(items := render(loop.items, scope, "forEach"), list):
        hint = "; to give JSON, a command writes it to $ONWARD_OUTPUT" * isinstance(items, str)
        found = "null" if items is None else describe(items)
        raise Refused(f"forEach: expected a list, not {found}{hint}")
    return items


def _bounded(values: Iterable[Any], room: int) -> Iterator[str]:
    total = 0
    for number, value in enumerate(values):
        try:
            total += len(text := json.dumps(value, allow_nan=False))
        except ValueError:
            raise Refused(f"forEach: item {number} holds a number that is too large") from None
        if number >= room:
            raise Refused(f"forEach: over the limit of {MAX_UNROLLED_STEPS:,} steps, with items")
        if len(text) > MAX_OUTPUT_BYTES or total > _MAX_LIST_BYTES:
            raise Refused("forEach: over the limit of 1 MiB for an item, or 100 MB for all")
        yield text


def _by_key(template: str, values: list[str], scope: Scope) -> dict[str, str]:
    items: dict[str, str] = {}
    for number, value in enumerate(values):
        field = f"forEach.key of item {number}"
        key = render(template, scope | {"item": json.loads(value)}, field, is_text=True)
        if not key:
            raise Refused(f"{field} is empty")
        name = _NOT_IN_A_NAME.sub(lambda found: f"%{ord(found[0]):02X}", key)
        if len(name.encode(errors="replace")) > _MAX_NAME_BYTES:
            raise Refused(f"{field} is over the limit of {_MAX_NAME_BYTES} bytes")
        if name in items:
            first = list(items).index(name)
            raise Refused(f"forEach.key: items {first} and {number} both have {describe(key)}")
        items[name] = value
    return items


def _check_folders(names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (first := seen.setdefault(normalize("NFD", name).casefold(), name)) != name:
            raise Refused(
                f"forEach.key: {describe(first)} and {describe(name)} differ only in case or in "
                "how an accent is encoded, so on some disks their items would share a folder"
            )


def _by_value(state: ExecutionState, loop: Node, values: list[str]) -> dict[str, str]:
    """A value keeps the number that it had, so that a list which has shifted repeats nothing."""
    names: defaultdict[str | None, deque[str]] = defaultdict(deque)
    for old in loop.children:
        names[state.step(old).item].append(old.name)
    taken = {old.name for old in loop.children}
    unused = (name for name in map(str, count()) if name not in taken)
    items = {names[v].popleft() if names.get(v) else next(unused): v for v in values}
    if items.keys() - taken:
        for old in loop.children:
            if old.name not in items and has_had_effect(state, old):
                raise Refused(
                    f"forEach: '{old.path}' has run and its value has left the list, so a new "
                    "value may be the same work. Add a 'key' to tell items apart. To go on, add a "
                    "'when' that skips the items that are done, and retry with "
                    f"--latest --from {loop.path}, which runs all the others"
                )
    return items


def has_had_effect(state: ExecutionState, node: Node) -> bool:
    steps = (state.steps.get(n.path) for n in node.with_descendants() if n.is_unsafe)
    return any(step and step.started_at is not None for step in steps)
