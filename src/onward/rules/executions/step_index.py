"""An execution's steps, indexed by what each waits for.

The indexes make the cost of a step independent of how many others there are.
"""

import heapq
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

from onward.core.earliest import earliest
from onward.definitions.steps.control import WAITS, Parking
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import is_within
from onward.rules.executions.window import Window
from onward.rules.records import StepRecord
from onward.rules.transitions import DONE, STOPPED_SHORT, StepStatus

Nodes = dict[Node, None]
"""A set that keeps its order."""


class StepIndex:
    """Tells which steps are ready, parked, running or over, without looking at all of them.

    It is derived from the plan and the steps' records, and is never stored. Whoever changes a
    step's status or time calls `remove` before that, and `add` after it.
    """

    def __init__(self, window: Window, phase: str) -> None:
        self._window = window
        self._plan = window.plan
        self._steps = window.steps
        self._phase = phase
        self.ready: OrderedDict[Node, None] = OrderedDict()
        """PENDING steps that wait for nothing but a slot."""
        self.parked: dict[Parking, Nodes] = {parking: {} for parking in Parking}
        self.flows: Nodes = {}
        """The flows that have started, and are neither over nor set aside."""
        self.closable: list[Node] = []
        """Modules and loops with every step over, and waits whose time has come."""
        self.tolerated: Counter[Node] = Counter()
        """By loop, how many of its items it has gone on past."""
        self.finished_items: list[Node] = []
        """The items that are over, and that the window may be able to drop."""
        self._having: defaultdict[StepStatus, Nodes] = defaultdict(dict)
        # The only parking that has a status of its own.
        self._having[StepStatus.AWAITING_APPROVAL] = self.parked[Parking.FOR_PERSON]
        self._times: list[tuple[float, str]] = []  # a heap; entries that no longer apply stay
        self._unsettled: set[str] = set()  # even those that are set aside
        self._over: set[Node] = set()
        self._unmet: dict[Node, int] = {}
        self._left: dict[Node | str, int] = Counter(node.phase for node in self._plan.top)
        self._lined_up: dict[Node, deque[Node]] = {}
        self._admitted: dict[Node, set[Node]] = {}
        self.count(self._plan.nodes.values())
        self.add(self._plan.in_order())

    def _step(self, node: Node) -> StepRecord:
        return self._steps[node.path]

    def having(self, status: StepStatus) -> Nodes:
        """Returns the steps with that status that bear on what the execution does next.

        So RUNNING gives only those with a process, and steps that are set aside are left out.
        """
        return self._having[status]

    def is_set_aside(self, node: Node) -> bool:
        """Tells whether it is in another phase, or is or is inside a step that was given up.

        Such a step neither starts nor holds back others.
        """
        return node.phase != self._phase or any(self._given_up_around(node))

    def is_excused(self, node: Node) -> bool:
        """Tells whether `continueOnFailure` has let the execution go on past it, for good.

        That is not so while a step beside it, in the same module or loop, is unsettled.
        """
        return any(
            not outer.is_item and not any(is_within(path, outer.path) for path in self._unsettled)
            for outer in self._given_up_around(node)
            if not outer.is_call or self._step(outer).is_final
        )

    def _is_unsettled(self, node: Node) -> bool:
        """Tells whether it is in doubt, or is an item that completed after its loop had gone on."""
        step = self._step(node)
        if step.status == StepStatus.COMPLETED:
            return node.is_item and step.is_tolerated
        if step.status == StepStatus.INTERRUPTED:
            return not node.is_group
        return bool(step.doubt) and any(outer.is_item for outer in self._given_up_around(node))

    def _given_up_around(self, node: Node) -> Iterator[Node]:
        around: Node | None = node
        while around:
            if self._steps[around.path].is_tolerated:
                yield around
            around = around.parent

    def _holds_back(self, node: Node) -> bool:
        """Tells whether a step that stopped short bears on the execution.

        Only a loop passes doubt, and not one inside a flow, whose body would hear of it.
        """
        if self._step(node).status != StepStatus.INTERRUPTED or node.is_group:
            return not self.is_set_aside(node)
        passed = (outer.is_item and not outer.is_in_flow for outer in self._given_up_around(node))
        return node.phase == self._phase and not any(passed)

    def release_stuck_items(self) -> None:
        """Lets loops go on past the items in which a step has failed and no other can start."""
        for _, admitted in sorted(self._admitted.items(), key=lambda pair: -len(pair[0].path)):
            for item in [item for item in admitted if self._is_stuck(item)]:
                admitted.discard(item)
                self.add(filter(None, [item.parent]))

    def _is_stuck(self, item: Node) -> bool:
        active = (self.ready, self.flows, self._having[StepStatus.RUNNING], *self.parked.values())
        inside = list(item.with_descendants())
        has_more = any(
            n.loop
            and (self._lined_up[n] or self._window.has_more(n))
            and self._step(n).status == StepStatus.RUNNING
            for n in inside
        )
        is_active = has_more or any(node in index for index in active for node in inside)
        return not is_active and any(node in self._having[StepStatus.FAILED] for node in inside)

    @property
    def is_done(self) -> bool:
        """Tells whether every step of the current phase is over."""
        return self._left[self._phase] == 0

    @property
    def first_deadline(self) -> float | None:
        return earliest(*[self._step(node).due_at for node in self.parked[Parking.FOR_PERSON]])

    @property
    def next_timer(self) -> float | None:
        return earliest(self.first_deadline, self._times[0][0] if self._times else None)

    def wake(self, now: float) -> None:
        """Makes the parked steps whose time has come ready to start, or to complete."""
        while self._times and self._times[0][0] <= now:
            due_at, path = heapq.heappop(self._times)
            if (node := self._plan.nodes.get(path)) and self._step(node).due_at == due_at:
                if node in self.parked[Parking.BEFORE_START]:
                    del self.parked[Parking.BEFORE_START][node]
                    self.ready[node] = None
                elif node.parking in WAITS and node in self.parked[node.parking]:
                    self.closable.append(node)

    def call_up(self, node: Node) -> bool:
        """Makes a step that waits for a place ready to ask for one. Tells whether it waited."""
        if is_waiting := node in self.parked[Parking.BEFORE_START] and self._step(node).pool:
            del self.parked[Parking.BEFORE_START][node]
            self.ready[node] = None
        return bool(is_waiting)

    def is_all_over(self, group: Node) -> bool:
        return self._left[group] == 0

    def add_last(self, nodes: list[Node]) -> None:
        """Indexes a round or a call that has just been added, with the steps inside it."""
        group = nodes[0].parent
        assert group
        self.count(nodes)
        self._left[group] += 1
        if group.loop:
            self._lined_up[group].append(nodes[0])
        self.add([*nodes, group])

    def count(self, nodes: Iterable[Node], inside: Node | None = None) -> None:
        """Counts what these steps wait for, as if none were over. `add` then counts down."""
        for node in nodes:
            if node is not inside:
                self._over.discard(node)
                if node.needs:
                    self._unmet[node] = len(node.needs)
            if node.is_group:
                self._left[node] = len(node.children)
            if node.loop:
                self._line_up(node)

    def _line_up(self, loop: Node) -> None:
        self.tolerated[loop] = sum(self._step(item).is_tolerated for item in loop.children)
        begun = {item for item in loop.children if self._has_begun(item)}
        self._admitted[loop] = {item for item in begun if not self.has_ended(item)}
        self._lined_up[loop] = deque(i for i in self._window.reached(loop) if i not in begun)

    def _line_up_more(self, loop: Node) -> list[Node]:
        """Has the window read the loop's next items, and returns the steps that are new."""
        nodes, reached = self._window.move_on(loop)
        self.count(nodes)
        self._left[loop] += sum(node.parent is loop for node in nodes)
        self._lined_up[loop] += (item for item in reached if not self._has_begun(item))
        return nodes

    def forget(self, nodes: Iterable[Node]) -> None:
        """Drops the steps that have left the window."""
        by_node: list[dict[Any, Any]] = [self._unmet, self._left, self._lined_up, self._admitted]
        by_node += [self.tolerated, *self._having.values()]
        for node in nodes:
            self._over.discard(node)
            for index in by_node:
                index.pop(node, None)
        self.finished_items.clear()

    def _has_begun(self, item: Node) -> bool:
        step = self._step(item)
        if step.status != StepStatus.PENDING or step.due_at is not None:
            return True
        inner = item.with_descendants() if item.children else ()
        return any(self._step(node).status == StepStatus.RUNNING for node in inner)

    def has_ended(self, node: Node) -> bool:
        step = self._step(node)
        return step.status in DONE or (step.is_tolerated and step.status in STOPPED_SHORT)

    def remove(self, node: Node) -> None:
        self._unsettled.discard(node.path)
        for index in (self._having[self._step(node).status], self.ready, *self.parked.values()):
            index.pop(node, None)
        self.flows.pop(node, None)

    def add(self, nodes: Iterable[Node]) -> None:
        """Indexes the steps by their status, and then the steps that waited for them."""
        queue = deque(nodes)
        while queue:
            node = queue.popleft()
            step = self._step(node)
            if step.status == StepStatus.RUNNING and node.is_group:
                queue += self._admit(node)
                if node.is_flow:
                    self.flows |= {} if self.is_set_aside(node) else {node: None}
                elif self._left[node] == 0:
                    self.closable.append(node)
            elif step.status == StepStatus.RUNNING and node.parking:
                self._put(node, self.parked[node.parking])
            elif step.status == StepStatus.PENDING:
                if self._may_start(node):
                    delayed = self.parked[Parking.BEFORE_START]
                    self._put(node, delayed if step.pool or step.due_at is not None else self.ready)
            else:
                if self._is_unsettled(node):
                    self._unsettled.add(node.path)
                if step.status not in STOPPED_SHORT or self._holds_back(node):
                    self._having[step.status][node] = None
                # One that is kept while a step above it runs again holds its dependants until then.
                if self.has_ended(node) and not self._unmet.get(node) and node not in self._over:
                    queue += self._pass(node)

    def _put(self, node: Node, index: Nodes) -> None:
        if node not in index:
            index[node] = None
            if (step := self._step(node)).due_at is not None and not step.pool:
                heapq.heappush(self._times, (step.due_at, node.path))

    def _may_start(self, node: Node) -> bool:
        if parent := node.parent:
            if self._step(parent).status != StepStatus.RUNNING:
                return False
            unmatched = self._step(parent).unmatched_from if node.is_call else None
            if unmatched is not None and (self._step(node).rank or 0) >= unmatched:
                return False
            if parent.loop and node not in self._admitted[parent]:
                return False
        return not self._unmet.get(node) and node not in self.ready and not self.is_set_aside(node)

    def _pass(self, node: Node) -> list[Node]:
        """Counts the step as over, and returns the steps that waited for it."""
        self._over.add(node)
        self._left[node.parent or node.phase] -= 1
        for dependant in node.dependants:
            self._unmet[dependant] -= 1
        if node.parent and node.parent.loop:
            self._admitted[node.parent].discard(node)
            self.finished_items.append(node)
        return [*node.dependants, *filter(None, [node.parent])]

    def _admit(self, group: Node) -> list[Node]:
        """Lets in the items that a loop has room for. Returns the steps that have to be indexed."""
        nodes: list[Node] = []
        if group.loop:
            lined_up, admitted = self._lined_up[group], self._admitted[group]
            while len(admitted) < group.loop.concurrency:
                if lined_up:
                    item = lined_up.popleft()
                    if item.path in self._steps and not self.has_ended(item):
                        nodes.append(item)
                        admitted.add(item)
                elif self._window.has_more(group):
                    nodes += self._line_up_more(group)
                else:
                    break
        return nodes
