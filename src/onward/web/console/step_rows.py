"""The words in which a page shows an execution's steps."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from onward.project.execution_detail import LONG_LOOP, URGENT, ExecutionDetail
from onward.project.outline import Outline, PlannedStep
from onward.project.views import MAIN, ON_FAILURE, UNDO, Step
from onward.web.console.graph_layout import MAX_BOXES, Box, Drawing, draw


class Look(NamedTuple):
    tone: str  # a class of the style sheet
    words: str


_UNDONE = Look("undone", "undone")
_CAUGHT = Look("gone_past", "failed, caught")
_TONES = ("completed", "skipped", "undone", "gone_past", *map(str.lower, URGENT), "pending")


def look_of(detail: ExecutionDetail, step: Step) -> Look:
    if step.undone_at:
        return _UNDONE
    if step.resolved_by:
        return Look(step.status.lower(), "resolved" if step.status == "COMPLETED" else "skipped")
    if step.id in detail.gone_past and step.status == "FAILED":
        is_caught = flow_of(detail.outline, step.id)
        return _CAUGHT if is_caught else Look("gone_past", "failed, gone past")
    if step.awaited_pool:
        return Look("pending", "waits for a pool")
    if step.status == "COMPLETED" and step.item_count:
        items = detail.tallies[step.id]
        if bad := items.get("FAILED", 0) + items.get("INTERRUPTED", 0):
            return Look("failed", f"{bad:,} bad {'item' if bad == 1 else 'items'}")
    return _look(detail.outline.step(step.id), step.status)


def _look(planned: PlannedStep, status: str) -> Look:
    if status == "PENDING":
        return Look("pending", "if it fails" if planned.phase == ON_FAILURE else "to run")
    if status == "RUNNING" and (planned.is_wait or planned.type == "event"):
        return Look("running", "waiting")
    if status == "INTERRUPTED" and not (
        planned.is_module or planned.is_loop or planned.takes_steps
    ):
        return Look("interrupted", "in doubt")
    return Look(status.lower(), status.lower().replace("_", " "))


def tally(detail: ExecutionDetail, steps: Iterable[Step]) -> list[tuple[Look, int]]:
    """Counts steps, or their items or calls, by how they look, with those that are done first."""
    counts = Counter[Look]()
    for step in steps:
        if step.item_count:
            item = detail.outline.step(f"{step.id}[*]")
            counts.update({_look(item, status): n for status, n in detail.tallies[step.id].items()})
            undone = detail.undone_items[step.id]
            counts.update({_UNDONE: undone, _look(item, "COMPLETED"): -undone})
        elif step.call_count:
            flow = detail.outline.step(step.id)._replace(phase=MAIN)
            counts.update({_look(flow, status): n for status, n in detail.tallies[step.id].items()})
            caught = detail.caught_calls[step.id]
            counts.update({_CAUGHT: caught, _look(flow, "FAILED"): -caught})
        elif not step.is_group and (step.phase, step.status) != (ON_FAILURE, "PENDING"):
            counts[look_of(detail, step)] += 1
    return sorted((+counts).items(), key=lambda count: _TONES.index(count[0].tone))


def kind_of(step: PlannedStep) -> str:
    if step.type == UNDO:
        return "undos, latest step first"
    if step.is_flow:
        return step.type
    loop = "repeats" if step.is_repeat else "loop"
    if step.is_module or step.is_wait:
        return "module" if step.is_module else "event" if step.type == "event" else "wait"
    if step.type in ("sub_workflow", "wait", "event", "flow", "agent"):
        return loop if step.is_loop else step.type
    unmarked = "has verify" if step.has_verify else "not idempotent"
    safety = "idempotent" if step.idempotent else unmarked
    kind = "approval" if step.type == "manual_approval" else safety
    return f"{loop}, {kind}" if step.is_loop else kind


def flow_of(outline: Outline, path: str) -> PlannedStep | None:
    """Returns the flow or agent that made this call, or None for any other step."""
    outer = outline.like(path.rpartition("/")[0]) if "/" in path and path[-1] == "]" else None
    return outer if outer and outer.is_flow else None


def is_round(outline: Outline, step: Step) -> bool:
    loop = outline.like(step.id.rpartition("[")[0]) if step.id.endswith("]") else None
    return bool(loop and loop.is_repeat)


def folded(paths: Sequence[str]) -> list[str]:
    """Returns the paths with a count in place of a loop's many items."""
    items: dict[str, set[str]] = {}
    for path in paths:
        loop, _, rest = path.partition("[")
        items.setdefault(loop, set()).add(rest.partition("]")[0])
    counts = {
        loop: f"{loop}: {len(names):,} items"
        for loop, names in items.items()
        if len(names) > LONG_LOOP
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
