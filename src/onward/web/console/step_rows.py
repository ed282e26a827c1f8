"""Which of an execution's steps a page shows, and in what words. A loop can have 500,000."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from onward.project.outline import Outline, PlannedStep
from onward.project.timeline import Moment
from onward.project.views import MAIN, ON_FAILURE, Step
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


def look_of(outline: Outline, path: str, steps: Steps) -> Look:
    step = steps[path]
    if step.status == "PENDING":
        return Look("pending", "if it fails" if step.phase == ON_FAILURE else "to run")
    if step.status == "RUNNING" and outline.step(path).is_wait:
        return Look("running", "waiting")
    if step.status == "INTERRUPTED" and not step.is_group:
        return Look("interrupted", "in doubt")
    if step.status == "COMPLETED" and step.item_count:
        bad = sum(steps[item].status in ("FAILED", "INTERRUPTED") for item in outline.inside(path))
        if bad:
            return Look("failed", f"{bad:,} bad {'item' if bad == 1 else 'items'}")
    return Look(step.status.lower(), step.status.lower().replace("_", " "))


def tally(outline: Outline, paths: Sequence[str], steps: Steps) -> list[tuple[Look, int]]:
    """Counts the steps by how they look, with those that are done first."""
    order = ("completed", "skipped", *map(str.lower, _URGENT), "pending")
    counts = Counter(look_of(outline, path, steps) for path in paths)
    return sorted(counts.items(), key=lambda count: order.index(count[0].tone))


def kind_of(step: PlannedStep) -> str:
    if step.is_module or step.is_wait:
        return "module" if step.is_module else "wait"
    if step.type in ("sub_workflow", "wait"):
        return "loop"
    unmarked = "has verify" if step.has_verify else "not idempotent"
    safety = "idempotent" if step.idempotent else unmarked
    kind = "approval" if step.type == "manual_approval" else safety
    return f"loop, {kind}" if step.is_loop else kind


def rows(
    outline: Outline, paths: Sequence[str], steps: Steps, whole: str | None = None
) -> Iterator[str]:
    """Yields the steps to list. Of a long loop, unless it is `whole`, only a few urgent items."""
    for path in paths:
        yield path
        inner = outline.inside(path)
        if (steps[path].item_count or 0) > _LONG_LOOP:
            inner.sort(key=lambda item: urgency(steps[item]))
            if path != whole:
                inner = [item for item in inner[:_ITEMS_SHOWN] if steps[item].status in _URGENT]
        yield from rows(outline, inner, steps)


def in_brief(timeline: Sequence[Moment], listed: Collection[str]) -> list[Moment]:
    """Leaves out the attempts of items that are not listed, which would crowd out all else."""

    def is_routine(moment: Moment) -> bool:
        if moment.type not in ("attempt", "step.retry"):
            return moment.type == "step.tolerated"
        is_unlisted = "[" in (moment.step or "") and moment.step not in listed
        return is_unlisted and moment.outcome != "in_doubt"

    return [moment for moment in timeline if not is_routine(moment)]


def folded(paths: Sequence[str]) -> list[str]:
    """Returns the paths with a count in place of a loop's many items."""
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


def step_graph(outline: Outline, looks: Mapping[str, Look], *, has_links: bool) -> Drawing | None:
    """Draws an outline that has no items, so that a loop is one box."""
    if len(outline.paths) > MAX_BOXES:
        return None
    boxes = []
    for step in outline.in_order():
        if not step.is_module:
            tone, words = looks[step.path]
            caption = words if step.phase == MAIN else f"{step.phase} · {words}"
            boxes.append(Box(step.path, tone, f"#step-{step.path}" if has_links else "", caption))
    return draw(boxes, list(outline.edges()))
