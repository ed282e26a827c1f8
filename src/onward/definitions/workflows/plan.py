"""A definition spelled out: one node per step, with modules' steps and loops' items under them."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

from onward.definitions.inputs import described
from onward.definitions.steps.base import ProcessStep, Step
from onward.definitions.steps.control import (
    WAITS,
    Parking,
    has_body,
    module_of,
    parking_of,
)
from onward.definitions.steps.undoing import Undoing
from onward.definitions.templates.render import Reference, is_template, references, templates_in
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.model import Workflow
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.outline import Outline, PlannedStep
from onward.definitions.workflows.paths import (
    ANY_ITEM,
    MAIN,
    UNDO,
    UNDOS,
    generic,
    undo_of,
)
from onward.errors import NotFound, did_you_mean

_MAX_COMPARED = 10_000  # to suggest a path


class Plan:
    """A definition's steps as a tree of nodes, each with a path that is unique in it.

    A new plan has no items, and executions share it. One whose plan `grows` takes a plan of its own
    from `own_copy`, and only that one is ever changed.
    """

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.workflow = definition.workflow
        self.secrets = sorted({s for one in definition.workflows.values() for s in one.secrets})
        self.nodes: dict[str, Node] = {}
        self._uses: dict[tuple[int, bool], tuple[frozenset[Reference], ...]] = {}
        self.top = self._expand(self.workflow, None)
        bodies = list(definition.bodies())
        self.step_on_queue = next((step.id for step in bodies if step.stated_queue), None)
        self.pools = sorted({pool for step in bodies if (pool := step.stated_pool)})
        self.events = [step for step in bodies if parking_of(step) is Parking.FOR_EVENT]
        self.has_flows = any(map(has_body, bodies))
        may_undo = self.has_flows or any(step.undo_step for step in bodies)
        self.undos = self._add_undoing() if may_undo else None
        """The step that holds the undos, if a step has a `compensate` or a flow may add one."""
        self.called: dict[str, Definition] = {}
        """The definitions of its flows' calls, by hash."""
        self.newer: dict[str, Plan] = {}
        """For `retry --latest`: the new plan of each call whose module changed, by its old hash."""
        self.grows = any(node.loop or node.takes_steps for node in self.nodes.values())

    def find(self, path: str) -> Node:
        if path not in self.nodes:
            hint = did_you_mean(path, self.nodes if len(self.nodes) <= _MAX_COMPARED else ())
            raise NotFound(f"workflow '{self.workflow.name}' has no step '{path}'{hint}")
        return self.nodes[path]

    def in_order(self) -> Iterator[Node]:
        for node in self.top:
            yield from node.with_descendants()

    def own_copy(self) -> "Plan":
        """Returns a plan with no items, to which an execution may add its own."""
        return Plan(self.definition) if self.grows else self

    @cached_property
    def sample(self) -> "Plan":
        """The plan with one item in each loop, which stands for any."""
        plan = self.own_copy()
        for node in plan.in_order():
            if node.loop:
                plan.set_items(node, [ANY_ITEM])
        if plan.undos:
            plan.set_undos([node for node in plan.in_order() if node.undo][::-1])
        return plan

    @cached_property
    def env_files(self) -> list[tuple[str, str]]:
        """The `cwd` and `envFile` of each step that names them without a template."""
        places = {
            (s.cwd_ or ".", s.env_file_)
            for s in self.definition.bodies()
            if isinstance(s, ProcessStep) and s.env_file_
        }
        return sorted(place for place in places if not any(map(is_template, place)))

    @cached_property
    def vars(self) -> set[str | None]:
        """The names in `vars` that its templates use, with None if one uses the whole."""
        return {name for one in self.definition.workflows.values() for _, name in one.vars_used()}

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.workflow.name, map(_planned, self.sample.in_order()))

    @cached_property
    def unsafe_steps(self) -> list[str]:
        """The steps that a new execution would repeat unmarked. A loop stands for its items."""

        def is_unmarked(node: Node) -> bool:
            return node.is_unsafe or (node.is_flow and not node.idempotent)

        outside = (n for n in self.sample.in_order() if not (n.item or n.module or n.phase == UNDO))
        return [node.path for node in outside if any(map(is_unmarked, node.with_descendants()))]

    @cached_property
    def may_have_effects(self) -> bool:
        """Whether anything in it may be unsafe, be that an undo or a call of a marked flow."""
        return self.has_flows or any(node.is_unsafe for node in self.sample.nodes.values())

    def like(self, path: str) -> Node | None:
        """Returns the node in `sample` that stands for this step, whichever item it is in."""
        return self.sample.nodes.get(generic(path))

    def size_of_item(self, loop: Node) -> int:
        """Returns how many steps each item of the loop adds."""

        def size(step: Step) -> int:
            inner = loop.definition.workflows[name].steps if (name := module_of(step)) else ()
            return 1 + sum(map(size, inner))

        return size(loop.step)

    def set_items(self, loop: Node, names: Iterable[str]) -> list[Node]:
        """Makes these the loop's items, in this order. Returns the nodes that are gone."""
        old = {item.name: item for item in loop.children}
        loop.children = [old.pop(n) if n in old else self._item(loop, n) for n in names]
        gone = [node for item in old.values() for node in item.with_descendants()]
        for node in gone:
            del self.nodes[node.path]
        return gone

    def add_call(self, flow: Node, path: str, definition: Definition) -> Node:
        """Adds a call to a flow, after those that it has."""
        if not isinstance(flow.children, list):
            flow.children = []
        flow.children.append(call := self._call(flow, path, definition, len(flow.children)))
        return call

    def replace_call(self, call: Node, definition: Definition) -> Node:
        """Gives a call with no steps inside it another definition, and returns its new node."""
        assert call.parent and isinstance(call.parent.children, list) and not call.children
        new = self._call(call.parent, call.path, definition, call.rank)
        call.parent.children[call.rank] = new
        return new

    def _call(self, flow: Node, path: str, definition: Definition, rank: int) -> Node:
        if definition.hash not in self.called:
            secrets = (name for one in definition.workflows.values() for name in one.secrets)
            self.secrets = sorted({*self.secrets, *secrets})
            pools = (step.stated_pool for step in definition.bodies())
            self.pools = sorted({*self.pools, *filter(None, pools)})
        definition = self.called.setdefault(definition.hash, definition)
        (step,), (tree,) = definition.workflow.steps, definition.trees[definition.name][MAIN]
        node = _node(step, tree, flow.phase, None, definition)
        node.path, node.parent, node.home, node.item = path, flow, flow.home, flow.item
        assert flow.control
        node.retry = step.retry or (flow.retry if flow.control.marks_its_steps else None)
        node.is_call = node.output_is_used = True
        node.rank = rank
        return self._add(node)

    def keep_calls(self, flow: Node, count: int) -> list[Node]:
        """Keeps the first `count` calls of a flow. It removes the others, and returns them."""
        flow.children, gone = [*flow.children[:count]], [*flow.children[count:]]
        for node in (node for call in gone for node in call.with_descendants()):
            del self.nodes[node.path]
        return gone

    def set_undos(self, steps: Iterable[Node]) -> None:
        """Gives the plan an undo for each of these steps, to run in this order, and no other."""
        assert self.undos
        old = {node.path: self.nodes.pop(node.path) for node in self.undos.children}
        self.undos.children = [old.get(undo_of(step.path)) or self._undo(step) for step in steps]
        for node in self.undos.children:
            self.nodes[node.path], node.needs, node.dependants = node, (), ()
        for earlier, later in pairwise(self.undos.children):
            earlier.dependants, later.needs = [later], [earlier]

    def _add_undoing(self) -> Node:
        step = Undoing.model_construct(id=UNDOS, type=UNDO)
        node = self._add(Node(UNDOS, step, {}, UNDO, None, None, None, None, self.definition))
        self.top.insert(len(self.workflow.steps), node)
        return node

    def _undo(self, of: Node) -> Node:
        step = of.undo
        assert step
        path, tree = undo_of(of.path), of.tree["compensate"]
        marks = step.idempotent, step.retry
        node = Node(path, step, tree, UNDO, self.undos, of.home, *marks, of.definition)
        node.undoes = of
        return self._add(node)

    def _expand(self, workflow: Workflow, parent: Node | None) -> list[Node]:
        definition = parent.definition if parent else self.definition
        trees, nodes = definition.trees[workflow.name], dict[str, Node]()
        for (phase, index), step in workflow.placed():
            if parent is None or phase == MAIN:
                nodes[step.id] = _node(step, trees[phase][index], phase, parent, definition)
        dependants: dict[Node, list[Node]] = {node: [] for node in nodes.values()}
        needs = workflow.needs()
        for name, node in nodes.items():
            node.needs, node.dependants = [nodes[need] for need in needs[name]], dependants[node]
            for need in node.needs:
                dependants[need].append(node)
        templates = [text for node in nodes.values() for _, text in node.step.templates()]
        for root, step_id, member in output_references(workflow) | _references(templates):
            if root == "steps" and step_id:
                nodes[step_id].artifacts_are_used |= member in ("artifacts", None)
                nodes[step_id].output_is_used |= member == "output"
        for node in (node for node in nodes.values() if node.step.repeat_ or node.step.undo_step):
            own = (text for at, text in node.step.templates() if at[-2:] != ("verify", "answer"))
            node.output_is_used |= any(r.root in ("output", "previous") for r in _references(own))
        return [self._add(node) for node in nodes.values()]

    def _item(self, loop: Node, name: str) -> Node:
        path, step = f"{loop.path}[{name}]", loop.step
        marks = loop.marked, loop.retry
        node = Node(path, step, loop.tree, loop.phase, loop, loop.home, *marks, loop.definition)
        node.item, node.when = node, None if loop.when else step.when
        node.artifacts_are_used, node.output_is_used = loop.artifacts_are_used, loop.output_is_used
        return self._add(node)

    def _add(self, node: Node) -> Node:
        step, is_loop = node.step, bool(node.loop)
        if (id(step), is_loop) not in self._uses:
            templates = step.list_templates() if is_loop else step.body_templates()
            of_verify = step.verify.templates() if step.verify else ()
            self._uses[id(step), is_loop] = (
                _references(text for _, text in templates),
                _references(text for _, text in of_verify),
            )
        node.uses, node.verify_uses = self._uses[id(step), is_loop]
        node.is_process = not is_loop and isinstance(step, ProcessStep) and not has_body(step)
        self.nodes[node.path] = node
        if name := module_of(node.control):
            node.module = node.definition.workflows[name]
            node.children = self._expand(node.module, node)
        return node


def _planned(node: Node) -> PlannedStep:
    return PlannedStep(
        path=node.path,
        type=node.step.type,
        phase=node.phase,
        idempotent=node.idempotent,
        has_verify=node.step.verify is not None,
        is_module=bool(node.module),
        is_loop=bool(node.loop),
        is_repeat=bool(node.repeat),
        takes_steps=node.takes_steps,
        is_flow=node.is_flow,
        is_wait=node.parking in WAITS,
        is_process=node.is_process,
        output_is_used=node.output_is_used,
        approvers=node.control.answerers if node.control else (),
        answer_fields=described(node.control.answer_fields) if node.control else (),
        has_undo=node.undo is not None,
        queue=node.queue,
        needs=[need.step.id for need in node.needs],
        inside=[child.step.id for child in node.children] if node.module else (),
        description=node.step.description,
    )


def path_in(parent: Node | None, step_id: str) -> str:
    return f"{parent.path}/{step_id}" if parent else step_id


def output_references(workflow: Workflow) -> frozenset[Reference]:
    return _references(template for _, template in templates_in(workflow.outputs, ()))


def _references(templates: Iterable[str]) -> frozenset[Reference]:
    return frozenset(reference for template in templates for reference in references(template))


def _node(step: Step, tree: Any, phase: str, parent: Node | None, definition: Definition) -> Node:
    marks = {step.idempotent, parent.marked if parent else None}
    only_waits = parking_of(step) in WAITS
    is_per_item = any(used.root == "item" for used in references(step.when or ""))
    return Node(
        path=path_in(parent, step.id),
        step=step,
        tree=tree,
        phase=parent.phase if parent else phase,
        parent=parent,
        home=parent,
        marked=only_waits or (False if False in marks else True in marks or None),
        retry=step.retry or (parent.retry if parent else None),
        definition=definition,
        when=None if is_per_item else step.when,
        loop=step.for_each or step.repeat_,
        item=parent.item if parent else None,
        artifacts_are_used=bool(parent and parent.artifacts_are_used),
    )
