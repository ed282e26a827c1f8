"""Working out a loop's items, and which of them are items that it had before."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any
from unicodedata import normalize

from onward.core.attempts import MAX_OUTPUT_BYTES
from onward.definitions.scalars import describe
from onward.definitions.steps.control import AddItems
from onward.definitions.templates.render import render
from onward.definitions.workflows.plan import Node
from onward.errors import Refused
from onward.rules.executions.added_steps import set_items
from onward.rules.executions.artifact_deps import needs_in
from onward.rules.executions.preparation import Preparing, ReadRows
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.template_scope import Scope
from onward.rules.transitions import StepStatus

MAX_UNROLLED_STEPS = 500_000
_MAX_LIST_BYTES = 100_000_000
_MAX_NAME_BYTES = 150  # it names a folder
_NOT_IN_A_NAME = re.compile(r"^\.|[\x00-\x1f\x7f/\[\]%~]")


def list_items(
    state: ExecutionState, loop: Node, source: AddItems, scope: Scope
) -> Preparing[None]:
    """Gives a loop its items. Raises Refused, TemplateError or NotYet, having changed nothing."""
    assert loop.loop
    rest = len(state.plan.nodes) - sum(1 for _ in loop.with_descendants())
    room = (MAX_UNROLLED_STEPS - rest) // state.plan.size_of_item(loop)
    if (path := source.file) is None:
        values = list(encode_items(source.values, room))
    else:
        needs = [need for listed in needs_in(state, path, loop).values() for need in listed]
        within, decimal = path.removeprefix(f"{state.folder}/"), loop.loop.decimal
        values = yield from ReadRows(state.record.uid, within, within != path, needs, decimal, room)
    if loop.loop.key is None:
        items = _by_value(state, loop, values)
    else:
        items = _by_key(loop.loop.key, values, scope)
    # One that has run stays on record, even if the list no longer has it.
    for old in loop.children:
        if (step := state.step(old)).started_at is not None or step.status != StepStatus.PENDING:
            items.setdefault(old.name, step.item or "null")
    _refuse_shared_folders(items)
    set_items(state, loop, items)
    state.edit(loop).is_listed = True


def encode_items(values: Iterable[Any], room: int) -> Iterator[str]:
    """Yields the JSON of each value. Raises Refused as soon as a limit is passed."""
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


def _refuse_shared_folders(names: Iterable[str]) -> None:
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
