"""Working out a loop's items, and which of them are items that it had before."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import count, islice
from typing import Any
from unicodedata import normalize

from onward.core.attempts import MAX_OUTPUT_BYTES
from onward.definitions.scalars import describe
from onward.definitions.steps.control import AddItems
from onward.definitions.steps.for_each import ForEach
from onward.definitions.templates.render import render
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.row_use import use_of_rows
from onward.errors import Refused
from onward.rules.executions.added_steps import append_items, set_items
from onward.rules.executions.artifact_deps import needs_in
from onward.rules.executions.preparation import NotYet, Preparation, Preparing, ReadRows
from onward.rules.executions.state import ExecutionState
from onward.rules.executions.template_scope import Scope
from onward.rules.transitions import StepStatus

MAX_UNROLLED_STEPS = 500_000
SLICE = 1000  # items that one turn works out
_PAUSE_SECONDS = 0.005
_MAX_LIST_BYTES = 100_000_000
_MAX_NAME_BYTES = 150  # it names a folder
_NOT_IN_A_NAME = re.compile(r"^\.|[\x00-\x1f\x7f/\[\]%~]")

_Slices = Generator[Preparation | None, None, None]
"""A rule that also yields None, wherever other work may go first."""


def list_items(
    state: ExecutionState, loop: Node, source: AddItems, scope: Scope
) -> Preparing[None]:
    """Gives a loop its items. Raises Refused or TemplateError, having changed nothing.

    A long list takes many turns, so that other work goes on between them. After NotYet, a loop that
    is in `state.listings` goes on with `go_on_listing`, and any other starts over.
    """
    state.listings[loop] = _list_in_slices(state, loop, source, scope)
    yield from go_on_listing(state, loop)


def go_on_listing(state: ExecutionState, loop: Node) -> Preparing[None]:
    for preparation in (listing := state.listings.pop(loop)):
        if preparation:
            yield preparation
        elif state.window.stored:
            state.listings[loop] = listing
            raise NotYet(_PAUSE_SECONDS)


def _list_in_slices(state: ExecutionState, loop: Node, source: AddItems, scope: Scope) -> _Slices:
    assert loop.for_each
    values, by_key, folders = list[str](), dict[str, str](), dict[str, str]()
    read_slice = _reader(state, loop, source)
    while True:
        more = yield from read_slice()
        if loop.for_each.key is not None:
            names = _add_by_key(by_key, loop.for_each, more, scope)
            _refuse_shared_folders(names, folders)
        values += more
        if len(more) < SLICE:
            break
        yield None
    state.unfold(loop)
    earlier = (step for step in state.window.records_within(loop.path) if step.path != loop.path)
    if len(values) >= SLICE and state.window.stored and not any(earlier):
        named = zip(by_key or map(str, count()), values, strict=False)
        for first in range(0, len(values), SLICE):
            append_items(state, loop, dict(islice(named, SLICE)), first)
            yield None
    else:
        items = _by_value(state, loop, values) if loop.for_each.key is None else by_key
        # One that has run stays on record, even if the list no longer has it.
        for old in loop.children:
            step = state.step(old)
            if step.started_at is not None or step.status != StepStatus.PENDING:
                items.setdefault(old.name, step.item or "null")
        _refuse_shared_folders(items, folders)
        set_items(state, loop, items)
    state.edit(loop).is_listed = True


def _reader(
    state: ExecutionState, loop: Node, source: AddItems
) -> Callable[[], Preparing[list[str]]]:
    """Returns a rule that gives the JSON of the next slice of items."""
    assert loop.for_each
    free = MAX_UNROLLED_STEPS - state.window.size + 1
    room = free // state.plan.size_of_item(loop) + state.window.count(loop)
    if (path := source.file) is not None:
        needs = [need for listed in needs_in(state, path, loop).values() for need in listed]
        within = path.removeprefix(f"{state.folder}/")
        use = use_of_rows(loop)
        return ReadRows(
            state.record.uid, within, within != path, needs, source.reading, room, SLICE, use
        ).__iter__
    texts = encode_items(source.values, room)

    def next_slice() -> Preparing[list[str]]:
        yield from ()
        return list(islice(texts, SLICE))

    return next_slice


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


def _add_by_key(items: dict[str, str], loop: ForEach, values: list[str], scope: Scope) -> list[str]:
    """Adds the values to `items`, each under the name that its key gives. Returns those names."""
    names = []
    for number, value in enumerate(values, len(items)):
        field = f"forEach.key of item {number}"
        key = render(loop.key, scope | {"item": loop.item_from(value)}, field, is_text=True)
        if not key:
            raise Refused(f"{field} is empty")
        name = _NOT_IN_A_NAME.sub(lambda found: f"%{ord(found[0]):02X}", key)
        if len(name.encode(errors="replace")) > _MAX_NAME_BYTES:
            raise Refused(f"{field} is over the limit of {_MAX_NAME_BYTES} bytes")
        if name in items:
            first = list(items).index(name)
            raise Refused(f"forEach.key: items {first} and {number} both have {describe(key)}")
        items[name] = value
        names.append(name)
    return names


def _refuse_shared_folders(names: Iterable[str], seen: dict[str, str]) -> None:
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
    unsettled, wanted = _dropped_in_doubt(state, loop), set(values)
    returning = {name: value for name, value in unsettled.items() if value in wanted}
    for name, value in returning.items():
        names[value].append(name)
    unused = (name for name in map(str, count()) if name not in taken and name not in returning)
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


def _dropped_in_doubt(state: ExecutionState, loop: Node) -> dict[str, str | None]:
    """Returns the values of items that a retry took off the list, and that may have had an effect.

    Only under its old number does such an item keep its idempotency key, and its `verify`.
    """
    inside = (step for step in state.window.records_within(loop.path) if step.path != loop.path)
    names = {
        step.path.removeprefix(f"{loop.path}[").partition("]")[0]
        for step in inside
        if step.doubt or step.is_unclear
    }
    items = {name: state.window.record_at(f"{loop.path}[{name}]") for name in sorted(names)}
    return {name: item.item for name, item in items.items() if item and item.position is None}


def has_had_effect(state: ExecutionState, node: Node) -> bool:
    steps = (state.steps.get(n.path) for n in node.with_descendants() if n.is_unsafe)
    return any(step and step.started_at is not None for step in steps)
