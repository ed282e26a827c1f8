"""Which of an execution's steps a page shows, and in what words. A loop can have 500,000."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from onward.definitions.workflows.model import MAIN, ON_FAILURE
from onward.definitions.workflows.plan import Node, Plan
from onward.project.timeline import Moment
from onward.project.views import Step
from onward.web.console.graph_layout import MAX_BOXES, Box, Drawing, draw

_LONG_LOOP = 20
_ITEMS_SHOWN = 10
_URGENT = ("INTERRUPTED", "AWAITING_APPROVAL", "RUNNING", "FAILED", "CANCELLED")

Steps = Mapping[str, Step]


class Look(NamedTuple):
    tone: str  # a class of the style sheet
    words: str


def urgency(step: Step) -> int:
    return _URGENT.index(step.status) if step.status in _URGENT else len(_URGENT)


def look_of(node: Node, steps: Steps) -> Look:
    step = steps[node.path]
    if step.status == "PENDING":
        return Look("pending", "if it fails" if node.phase == ON_FAILURE else "to run")
    if step.status == "RUNNING" and node.is_wait:
        return Look("running", "waiting")
    if step.status == "INTERRUPTED" and not node.is_group:
        return Look("interrupted", "in doubt")
    if step.status == "COMPLETED" and node.loop:
        bad = sum(steps[item.path].status in ("FAILED", "INTERRUPTED") for item in node.children)
        if bad:
            return Look("failed", f"{bad:,} bad {'item' if bad == 1 else 'items'}")
    return Look(step.status.lower(), step.status.lower().replace("_", " "))


def tally(nodes: Sequence[Node], steps: Steps) -> list[tuple[Look, int]]:
    """What is done first, and what is yet to run last."""
    order = ("completed", "skipped", *map(str.lower, _URGENT), "pending")
    counts = Counter(look_of(node, steps) for node in nodes)
    return sorted(counts.items(), key=lambda count: order.index(count[0].tone))


def kind_of(node: Node) -> str:
    if node.module or node.is_wait:
        return "module" if node.module else "wait"
    if node.step.type in ("sub_workflow", "wait"):
        return "loop"
    safety = (
        "idempotent" if node.idempotent else "has verify" if node.step.verify else "not idempotent"
    )
    kind = "approval" if node.step.type == "manual_approval" else safety
    return f"loop, {kind}" if node.loop else kind


def outline(nodes: Sequence[Node], steps: Steps, whole: Node | None = None) -> Iterator[Node]:
    """Of a long loop, the few items that most need a person. Of `whole`, the rest follow them."""
    for node in nodes:
        yield node
        inner = node.children
        if node.loop and len(inner) > _LONG_LOOP:
            inner = sorted(inner, key=lambda item: urgency(steps[item.path]))
            if node is not whole:
                inner = [n for n in inner[:_ITEMS_SHOWN] if steps[n.path].status in _URGENT]
        yield from outline(inner, steps)


def in_brief(timeline: Sequence[Moment], listed: Collection[str]) -> list[Moment]:
    """Without the attempts of items that are not listed, which would crowd out all else."""

    def is_routine(moment: Moment) -> bool:
        if moment.type not in ("attempt", "step.retry"):
            return moment.type == "step.tolerated"
        is_unlisted = "[" in (moment.step or "") and moment.step not in listed
        return is_unlisted and moment.outcome != "in_doubt"

    return [moment for moment in timeline if not is_routine(moment)]


def folded(paths: Sequence[str]) -> list[str]:
    """With a count in place of a loop's many items."""
    items: dict[str, set[str]] = {}
    for path in paths:
        loop, _, rest = path.partition("[")
        items.setdefault(loop, set()).add(rest.partition("]")[0])
    counts = {
        loop: f"{loop}: {len(names):,} items"
        for loop, names in items.items()
        if len(names) > _LONG_LOOP
    }
    return list(dict.fromkeys(counts.get(path.partition("[")[0], path) for path in paths))


def step_graph(plan: Plan, looks: Mapping[str, Look], *, has_links: bool) -> Drawing | None:
    """From a plan without items, so a loop is one box."""
    if len(plan.nodes) > MAX_BOXES:
        return None
    boxes = []
    for node in plan.in_order():
        if not node.module:
            tone, words = looks[node.path]
            caption = words if node.phase == MAIN else f"{node.phase} · {words}"
            boxes.append(Box(node.path, tone, f"#step-{node.path}" if has_links else "", caption))
    return draw(boxes, list(_edges(plan)))


def _edges(plan: Plan) -> Iterator[tuple[str, str]]:
    """Between the innermost steps, so a module shows as the steps that it has."""
    for node in plan.nodes.values():
        for need in node.needs:
            yield from ((a, b) for a in _rim(need, "dependants") for b in _rim(node, "needs"))


def _rim(node: Node, side: str) -> Iterator[str]:
    if not node.module:
        yield node.path
    for child in node.children:
        if not getattr(child, side):
            yield from _rim(child, side)
