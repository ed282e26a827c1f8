"""An execution's steps, indexed by what each waits for.

The indexes make the cost of a step independent of how many others there are.
"""

import heapq
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any

from onward.core.attempts import ArtifactRef
from onward.definitions.workflows.plan import Node, Plan
from onward.rules.records import ExecutionRecord, StepRecord
from onward.rules.transitions import DONE, STOPPED_SHORT, StepStatus

Nodes = dict[Node, None]
"""A set that keeps its order."""


class StepIndex:
    record: ExecutionRecord
    plan: Plan
    steps: dict[str, StepRecord]

    def reindex(self) -> None:
        self.ready: OrderedDict[Node, None] = OrderedDict()
        """PENDING steps that wait for nothing but a slot."""
        self.delayed: Nodes = {}
        """PENDING steps that wait out a retry delay."""
        self.waits: Nodes = {}
        """RUNNING steps that wait for a time."""
        self.closable: list[Node] = []
        """Modules and loops with every step over, and waits whose time has come."""
        self.tolerated: Counter[Node] = Counter()
        """By loop, how many of its items it has gone on past."""
        self.artifact_lists: dict[Node, tuple[str, Sequence[ArtifactRef]]] = {}
        self.results: dict[Node, list[dict[str, Any]]] = {}
        """The outputs of completed loops, kept once a template has read them."""
        self._having: defaultdict[StepStatus, Nodes] = defaultdict(dict)
        self._times: list[tuple[float, str]] = []  # a heap; entries that no longer apply stay
        self._over: set[Node] = set()
        self._unmet: dict[Node, int] = {}
        self._left: dict[Node | str, int] = Counter(node.phase for node in self.plan.top)
        self._lined_up: dict[Node, deque[Node]] = {}
        self._admitted: dict[Node, set[Node]] = {}
        self._count(self.plan.nodes.values())
        self._file(self.plan.in_order())

    def step(self, node: Node) -> StepRecord:
        return self.steps[node.path]

    def having(self, status: StepStatus) -> Nodes:
        """The steps with that status, less open modules, loops and waits, and less those that
        stopped short and are set aside.
        """
        return self._having[status]

    def is_set_aside(self, node: Node) -> bool:
        """It neither starts nor holds back if its phase is not on, or its item is given up."""
        if node.phase != self.record.phase:
            return True
        return bool(node.item) and any(self.step(i).is_tolerated for i in node.items_around())

    @property
    def running(self) -> Nodes:
        return self._having[StepStatus.RUNNING]

    @property
    def approvals(self) -> Nodes:
        return self._having[StepStatus.AWAITING_APPROVAL]

    @property
    def is_done(self) -> bool:
        """With its phase."""
        return self._left[self.record.phase] == 0

    @property
    def first_deadline(self) -> float | None:
        deadlines = (self.step(node).due_at for node in self.approvals)
        return min((at for at in deadlines if at is not None), default=None)

    @property
    def next_timer(self) -> float | None:
        times = (self.first_deadline, self._times[0][0] if self._times else None)
        return min((at for at in times if at is not None), default=None)

    def pass_time(self, now: float) -> None:
        while self._times and self._times[0][0] <= now:
            due_at, path = heapq.heappop(self._times)
            if (node := self.plan.nodes.get(path)) and self.step(node).due_at == due_at:
                if node in self.delayed:
                    del self.delayed[node]
                    self.ready[node] = None
                elif node in self.waits:
                    self.closable.append(node)

    def _count(self, nodes: Iterable[Node], inside: Node | None = None) -> None:
        """As if none of them were over; filing them counts down."""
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
        self.tolerated[loop] = sum(self.step(item).is_tolerated for item in loop.children)
        begun = {item for item in loop.children if self._has_begun(item)}
        self._admitted[loop] = {item for item in begun if not self._has_ended(item)}
        self._lined_up[loop] = deque(item for item in loop.children if item not in begun)

    def _has_begun(self, item: Node) -> bool:
        step = self.step(item)
        if step.status != StepStatus.PENDING or step.due_at is not None:
            return True
        inner = item.with_descendants() if item.children else ()
        return any(self.step(node).status == StepStatus.RUNNING for node in inner)

    def _has_ended(self, node: Node) -> bool:
        step = self.step(node)
        return step.status in DONE or (step.is_tolerated and step.status in STOPPED_SHORT)

    def _unfile(self, node: Node) -> None:
        for index in (self._having[self.step(node).status], self.ready, self.delayed, self.waits):
            index.pop(node, None)

    def _file(self, nodes: Iterable[Node]) -> None:
        """And all that this frees."""
        queue = deque(nodes)
        while queue:
            node = queue.popleft()
            step = self.step(node)
            if step.status == StepStatus.RUNNING and node.is_group:
                queue += self._admit(node)
                if self._left[node] == 0:
                    self.closable.append(node)
            elif step.status == StepStatus.RUNNING and node.is_wait:
                self._set_timer(node, self.waits)
            elif step.status == StepStatus.PENDING:
                if self._may_start(node):
                    self._set_timer(node, self.ready if step.due_at is None else self.delayed)
            else:
                if step.status not in STOPPED_SHORT or not self.is_set_aside(node):
                    self._having[step.status][node] = None
                # One that is kept while a step above it runs again holds its dependants until then.
                if self._has_ended(node) and not self._unmet.get(node) and node not in self._over:
                    queue += self._pass(node)

    def _set_timer(self, node: Node, index: Nodes) -> None:
        if node not in index:
            index[node] = None
            if (due_at := self.step(node).due_at) is not None:
                heapq.heappush(self._times, (due_at, node.path))

    def _may_start(self, node: Node) -> bool:
        if parent := node.parent:
            if self.step(parent).status != StepStatus.RUNNING:
                return False
            if parent.loop and node not in self._admitted[parent]:
                return False
        return not self._unmet.get(node) and node not in self.ready and not self.is_set_aside(node)

    def _pass(self, node: Node) -> list[Node]:
        """Returns those that waited for it."""
        self._over.add(node)
        self._left[node.parent or node.phase] -= 1
        for dependant in node.dependants:
            self._unmet[dependant] -= 1
        if node.parent and node.parent.loop:
            self._admitted[node.parent].discard(node)
        return [*node.dependants, *filter(None, [node.parent])]

    def _admit(self, group: Node) -> list[Node]:
        items: list[Node] = []
        if group.loop:
            lined_up, admitted = self._lined_up[group], self._admitted[group]
            while lined_up and len(admitted) < group.loop.concurrency:
                if not self._has_ended(item := lined_up.popleft()):
                    items.append(item)
                    admitted.add(item)
        return items
