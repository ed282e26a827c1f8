"""The part of an execution that is in memory, so that a turn costs the same in any size of loop."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Protocol

from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import is_within, items_in, split_item, undone_by
from onward.definitions.workflows.plan import Plan
from onward.rules.records import StepRecord
from onward.rules.transitions import StepStatus

SIZE = 250
"""How many waiting items of a loop are read at once, and how many finished ones are dropped."""


class StoredSteps(Protocol):
    """An execution's steps as they were last saved. One that nothing has happened to has no row."""

    def at(self, paths: list[str]) -> Iterable[StepRecord]: ...

    def within(self, path: str | None) -> Iterator[StepRecord]:
        """Yields the steps inside that module or loop or, given None, all."""

    def items(self, loop: str) -> Iterator[StepRecord]:
        """Yields a loop's items, in order."""

    def waiting(self, loop: str, after: int, limit: int) -> list[StepRecord]:
        """Returns the first PENDING items past that position."""

    def count(self, loop: str) -> int: ...

    def added_to(self, group: str) -> list[StepRecord]: ...

    def definition(self, hash: str) -> Definition: ...

    def with_artifacts(self) -> Iterator[StepRecord]: ...

    def item_counts(self) -> dict[str, int]:
        """Returns how many items each loop has, by its path."""

    def outputs(self, steps: list[StepRecord]) -> Iterator[str]:
        """Yields the JSON of each step's output, with few queries."""


class Window:
    """A plan and its steps' records, less the items of loops that no rule has to look at.

    An item may be left out only while it is saved as it is, and all its steps are quiet. Each loop
    has a cursor: every item that waits at or before that position is in memory. So the window is
    only a cache, and what the rules decide does not depend on its size. With nothing `stored`, it
    always holds everything.
    """

    def __init__(
        self, plan: Plan, steps: dict[str, StepRecord], stored: StoredSteps | None = None
    ) -> None:
        self.steps = steps
        self.stored = stored
        self._called: dict[str, Definition] = {}
        self.follow(plan)

    def follow(self, plan: Plan) -> None:
        """Takes a plan as its own, with those of its items that there are records of."""
        self.plan = plan.own_copy()
        self._source = plan
        self._called |= plan.called
        self._cursors: dict[str, float] = {}  # of just those loops that may lack an item
        if plan.grows:
            self._fill(self.plan.nodes.values())
            self.reveal(list(self.steps))
            self._place_undos()
        else:
            self.steps |= {path: StepRecord(path) for path in plan.nodes if path not in self.steps}

    def like(self, path: str) -> Node | None:
        """Does what `Plan.like` does. In a flow's call, it finds only the steps in memory."""
        return self._source.like(path) or self.plan.nodes.get(path)

    def whole_copy(self, plan: Plan, newer: Mapping[str, Definition]) -> Plan:
        """Returns another plan with this one's items and calls. Unfold everything first.

        The calls at the paths in `newer` get those definitions.
        """
        self._called |= {definition.hash: definition for definition in newer.values()}
        renewed = {at: replace(self.steps[at], definition=new.hash) for at, new in newer.items()}
        self._place(copy := plan.own_copy(), copy.in_order(), self.steps | renewed)
        return copy

    def add_call(self, flow: Node, path: str, definition: Definition) -> list[Node]:
        """Adds a call to a flow. Returns it, and the nodes inside it."""
        self._called.setdefault(definition.hash, definition)
        self._fill([*(call := self.plan.add_call(flow, path, definition)).with_descendants()])
        return [*call.with_descendants()]

    def _place(self, plan: Plan, nodes: Iterable[Node], steps: Mapping[str, StepRecord]) -> None:
        """Gives these nodes of a plan, and those that this adds, what `steps` has inside them."""
        items = defaultdict[str, list[StepRecord]](list)
        added = defaultdict[str, list[StepRecord]](list)
        for step in steps.values():
            if step.position is not None:
                items[split_item(step.path)[0]].append(step)
            elif step.added_to:
                added[step.added_to].append(step)
        for node in nodes:
            if node.loop and node.path in items:
                placed = sorted(items[node.path], key=lambda item: item.position or 0)
                plan.set_items(node, [split_item(item.path)[1] for item in placed])
            elif node.is_flow and not node.children:
                self._place_calls(plan, node, added[node.path])

    def _place_calls(self, plan: Plan, flow: Node, calls: Iterable[StepRecord]) -> None:
        for call in sorted(calls, key=lambda call: call.rank or 0):
            if (hash := call.definition or "") not in self._called:
                assert self.stored
                self._called[hash] = self.stored.definition(hash)
            plan.add_call(flow, call.path, self._called[hash])

    def _read_calls(self, flow: Node) -> None:
        """Brings in all of a flow's calls. Unlike a loop's items, none is ever left out."""
        rows = self.stored.added_to(flow.path) if self.stored else []
        known = [self.steps.setdefault(row.path, row) for row in rows]
        calls = (s for s in (known if self.stored else self.steps.values()) if s.added_to)
        self._place_calls(self.plan, flow, [call for call in calls if call.added_to == flow.path])
        self._fill(node for call in flow.children for node in call.with_descendants())

    def _place_undos(self) -> None:
        """Brings in the undos on record. If there are any, it unfolds all, to find their steps."""
        if not (group := self.plan.undos):
            return
        rows = self.stored.added_to(group.path) if self.stored else []
        self.steps |= {row.path: row for row in rows if row.path not in self.steps}
        if undos := [step for step in self.steps.values() if step.added_to == group.path]:
            self.unfold(None)
            undos.sort(key=lambda undo: undo.rank or 0)
            steps = (self.plan.nodes.get(undone_by(undo.path) or "") for undo in undos)
            self.plan.set_undos(step for step in steps if step and step.undo)

    def set_undos(self, steps: Iterable[Node]) -> None:
        assert self.plan.undos
        self.plan.set_undos(steps)
        self._fill(self.plan.undos.children)

    def append_item(self, loop: Node, name: str, position: int) -> list[Node]:
        """Adds an item to a loop whose others are over. Returns it, and the nodes inside it."""
        self._read([path := f"{loop.path}[{name}]"])
        self.steps.setdefault(path, StepRecord(path)).position = position
        self.size += self.plan.size_of_item(loop)
        return self._add(loop, [path])

    def _fill(self, nodes: Iterable[Node]) -> None:
        """Finds a record for each of these new nodes, or else makes one."""
        nodes, steps = list(nodes), self.steps
        self._read([node.path for node in nodes])
        for node in nodes:
            if node.path not in steps:
                steps[node.path] = StepRecord(node.path)
            elif node.loop and self.stored:
                self._cursors[node.path] = -1
            elif node.is_flow and not node.children:
                self._read_calls(node)

    def _read(self, paths: list[str]) -> None:
        if self.stored and (missing := [path for path in paths if path not in self.steps]):
            self.steps |= {step.path: step for step in self.stored.at(missing)}

    def _add(self, loop: Node, paths: Iterable[str]) -> list[Node]:
        """Adds these items, whose records are here, and returns all the new nodes."""
        new = [path for path in paths if path not in self.plan.nodes]
        items = [item.path for item in loop.children] + new
        items.sort(key=lambda path: self.steps[path].position or 0)
        self.plan.set_items(loop, [split_item(path)[1] for path in items])
        self._fill(node for path in new for node in self.plan.nodes[path].with_descendants())
        return [node for path in new for node in self.plan.nodes[path].with_descendants()]

    def reveal(self, paths: Iterable[str]) -> bool:
        """Brings in the items that these steps are in. Returns whether any was left out."""
        wanted = {item: None for path in paths for item in items_in(path)}
        self._read(missing := [item for item in wanted if item not in self.plan.nodes])
        by_loop: dict[str, list[str]] = {}
        for item in missing:
            if item in self.steps and self.steps[item].position is not None:
                by_loop.setdefault(split_item(item)[0], []).append(item)
        for path in sorted(by_loop, key=len):
            if (loop := self.plan.nodes.get(path)) and loop.loop:
                self._add(loop, by_loop[path])
        return bool(by_loop)

    def set_items(self, loop: Node, names: Iterable[str]) -> list[Node]:
        """Makes these the items of a loop that is unfolded. Returns the nodes that are gone."""
        size = self.size - len(self.plan.nodes)
        gone = self.plan.set_items(loop, names)
        self.size = size + len(self.plan.nodes)
        for node in loop.with_descendants():
            if node.path not in self.steps:
                self.steps[node.path] = StepRecord(node.path)
        return gone

    def leave_out_items(self, loop: Node, count: int) -> None:
        """Notes that a loop has gained items of which only the ledger will know."""
        self.size += count * self.plan.size_of_item(loop)
        self._cursors[loop.path] = -1

    def reached(self, loop: Node) -> list[Node]:
        """Returns the items that are not past the loop's cursor."""
        cursor = self._cursors.get(loop.path, math.inf)
        return [item for item in loop.children if (self.steps[item.path].position or 0) <= cursor]

    def has_more(self, loop: Node) -> bool:
        return self._cursors.get(loop.path, math.inf) < math.inf

    def move_on(self, loop: Node) -> tuple[list[Node], list[Node]]:
        """Reads the next waiting items. Returns the new nodes, and the items that are reached."""
        assert self.stored
        before = len(self.reached(loop))
        rows = self.stored.waiting(loop.path, int(self._cursors[loop.path]), SIZE)
        self._cursors[loop.path] = (rows[-1].position or 0) if len(rows) == SIZE else math.inf
        self.steps |= {row.path: row for row in rows if row.path not in self.steps}
        nodes = self._add(loop, [row.path for row in rows])
        return nodes, self.reached(loop)[before:]

    def unfold(self, group: Node | None) -> bool:
        """Brings in all that is inside a step or, given None, everything. Tells if it had to."""
        inside = [
            n for n in (group.with_descendants() if group else self.plan.in_order()) if n.loop
        ]
        if not self.stored or (group and self._cursors.keys().isdisjoint(n.path for n in inside)):
            return False
        rows = self.stored.within(group.path if group else None)
        found = {row.path: self.steps.setdefault(row.path, row) for row in rows}
        known = {item.path: self.steps[item.path] for loop in inside for item in loop.children}
        self._place(
            self.plan, group.with_descendants() if group else self.plan.in_order(), found | known
        )
        for node in group.with_descendants() if group else self.plan.in_order():
            self._cursors.pop(node.path, None)
            if node.path not in self.steps:
                self.steps[node.path] = StepRecord(node.path)
        return bool(found or known)

    def fold(self, items: Iterable[Node]) -> list[Node]:
        """Drops those of these finished, saved items that are quiet. Returns the nodes gone."""
        by_loop: dict[Node, set[Node]] = {}
        for item in items if self.stored else ():
            if self.plan.nodes.get(item.path) is item and item.parent:
                steps = [self.steps[node.path] for node in item.with_descendants()]
                if steps[0].status != StepStatus.PENDING and all(step.is_quiet for step in steps):
                    by_loop.setdefault(item.parent, set()).add(item)
        gone: list[Node] = []
        for loop in sorted(by_loop, key=lambda loop: -len(loop.path)):
            self._cursors.setdefault(loop.path, math.inf)
            kept = [item.name for item in loop.children if item not in by_loop[loop]]
            gone += self.plan.set_items(loop, kept)
        for node in gone:
            del self.steps[node.path]
            self._cursors.pop(node.path, None)
        return gone

    # The rest reads past the window, and leaves it as it is.

    def count(self, loop: Node) -> int:
        if self.stored and loop.path in self._cursors:
            return self.stored.count(loop.path)
        return len(loop.children)

    @cached_property
    def size(self) -> int:
        """Counts the execution's steps, with all items. It is worked out once, and then kept up."""
        counts = self.stored.item_counts() if self.stored else {}
        loops = (n for n in self.plan.nodes.values() if n.loop and n.path not in self._cursors)
        counts |= {loop.path: len(loop.children) for loop in loops}
        likes = ((self.like(path), items) for path, items in counts.items())
        added = sum(items * self.plan.size_of_item(like) for like, items in likes if like)
        return len(self._source.nodes) + added

    def items_of(self, loop: Node) -> Iterator[StepRecord]:
        if self.stored and loop.path in self._cursors:
            return (self.steps.get(row.path, row) for row in self.stored.items(loop.path))
        return (self.steps[item.path] for item in loop.children)

    def record_at(self, path: str) -> StepRecord | None:
        if path in self.steps or not self.stored:
            return self.steps.get(path)
        return next(iter(self.stored.at([path])), None)

    def records_within(self, path: str | None) -> Iterator[StepRecord]:
        """Yields the records of a step and all inside it or, given None, of all, in any order."""
        node = self.plan.nodes.get(path or "")
        if node and not any(inner.loop for inner in node.with_descendants()):
            yield from (self.steps[inner.path] for inner in node.with_descendants())
            return
        yield from (s for s in list(self.steps.values()) if not path or is_within(s.path, path))
        if self.stored and self.plan.grows:
            rows = chain(self.stored.at([path]) if path else (), self.stored.within(path))
            yield from (row for row in rows if row.path not in self.steps)

    def with_artifacts(self) -> Iterator[StepRecord]:
        """Yields the completed steps that left files, as they were last saved."""
        return self.stored.with_artifacts() if self.stored else iter(())

    def outputs(self, steps: list[StepRecord]) -> Iterator[str]:
        return self.stored.outputs(steps) if self.stored else (step.output_text for step in steps)
