"""The pages that show executions and their logs."""

import re
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Request, Response

from onward.errors import BucketError
from onward.project.downloads import Log
from onward.project.executions import ExecutionDetail
from onward.project.paging import page_of
from onward.project.views import (
    ON_FAILURE,
    STOPPED_SHORT,
    Status,
    Step,
    runs_processes,
)
from onward.web.api.executions import TRIGGERS, AttemptNumber
from onward.web.api.replies import Cursor, next_url
from onward.web.auth import Viewer
from onward.web.console import step_rows
from onward.web.console.overview import PAGE_ROWS
from onward.web.render import render

router = APIRouter(prefix="/executions")

_STEP_ROWS = 200
_APPROVALS = 20
_TIMELINE_ROWS = 100
_TAIL_BYTES, _WINDOW_BYTES = 4_000, 100_000
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


class Window(NamedTuple):
    """A part of a log, between two byte offsets."""

    step: str
    attempt: int
    text: str = ""
    start: int = 0
    end: int = 0
    size: int = 0


@router.get("")
def executions(
    request: Request,
    caller: Viewer,
    status: str = "",
    workflow: str = "",
    trigger: str = "",
    cursor: Cursor = None,
) -> Response:
    filters = {"status": status, "workflow": workflow, "trigger": trigger}
    given = {name: value for name, value in filters.items() if value}
    page = caller.opened.executions.page(PAGE_ROWS, cursor, **given)
    workflows = sorted({*caller.opened.workflows.names(), workflow} - {""})
    return render(
        "executions.html",
        frame=caller.frame,
        executions=page.items,
        query=given,
        choices={"status": list(map(str, Status)), "workflow": workflows, "trigger": TRIGGERS},
        older=next_url(request, page.cursor),
    )


@router.get("/{id}")
def execution(
    request: Request, caller: Viewer, id: str, loop: str | None = None, cursor: Cursor = None
) -> Response:
    detail = caller.opened.executions.detail(id)
    shown, outline, timeline = detail.execution, detail.outline, detail.timeline
    by_path = {step.id: step for step in shown.steps}
    innermost = [step for step in shown.steps if not step.is_group]
    asking = [step for step in innermost if step.status == "AWAITING_APPROVAL"]
    counted = [s for s in innermost if (s.phase, s.status) != (ON_FAILURE, "PENDING")]
    whole = None if loop is None else outline.step(loop).path
    listed = step_rows.rows(outline, [whole] if whole else outline.top, by_path, whole)
    rows = [by_path[path] for path in listed]
    page = page_of(rows, _STEP_ROWS, cursor)
    on_page = {step.id for step in page.items}
    stopped = [s for s in rows if s.status in STOPPED_SHORT and not (s.is_group or whole)]
    steps = [*(step for step in stopped[:_STEP_ROWS] if step.id not in on_page), *page.items]
    bare = detail.outline_without_items
    paths = {*bare.paths, *(step.id for step in steps)} & by_path.keys()
    looks = {path: step_rows.look_of(outline, path, by_path) for path in paths}
    brief = step_rows.in_brief(timeline, paths)[-_TIMELINE_ROWS:]
    has_graph = len(bare.paths) > 1 and not whole
    return render(
        "execution.html",
        frame=caller.frame,
        execution=shown,
        planned={step.id: outline.step(step.id) for step in steps},
        looks=looks,
        kinds={step.id: step_rows.kind_of(outline.step(step.id)) for step in steps},
        loop_shown=loop,
        item_counts={
            step.id: step_rows.tally(outline, outline.inside(step.id), by_path)
            for step in steps
            if step.item_count
        },
        artifacts={step.id: detail.artifact_names(step) for step in steps},
        counts=step_rows.tally(outline, [step.id for step in counted], by_path),
        in_doubt=[step.id for step in innermost if step.status == "INTERRUPTED"],
        approvals=[(step, outline.step(step.id)) for step in asking[:_APPROVALS]],
        interruption=next((m for m in timeline[::-1] if m.type == "execution.interrupted"), None),
        drawing=step_rows.step_graph(bare, looks, has_links=True) if has_graph else None,
        steps=steps,
        more_steps=next_url(request, page.cursor),
        log=_telling_log(detail, innermost),
        timeline=brief,
        left_out=len(timeline) - len(brief),
    )


@router.get("/{id}/logs")
def log(
    caller: Viewer,
    id: str,
    step: str,
    attempt: AttemptNumber = None,
    end: Annotated[int | None, Query(ge=0)] = None,
) -> Response:
    """Without `end` it shows the tail, and follows it."""
    found = caller.opened.downloads.log(id, step, attempt)
    return render(
        "log.html",
        frame=caller.frame,
        execution=found.execution,
        log=_window(found, end, _WINDOW_BYTES),
        attempts=found.attempts,
        span=_WINDOW_BYTES,
        is_tail=end is None,
    )


def _telling_log(detail: ExecutionDetail, steps: list[Step]) -> Window | None:
    """Returns the tail of the step that most needs a person, or else of the last that printed."""
    begun = [step for step in steps if step.attempts and runs_processes(step)]
    step = min(begun, key=step_rows.urgency, default=None)
    if step and (step.status == "RUNNING" or step.status in STOPPED_SHORT):
        return _window(detail.latest_log(step), None, _TAIL_BYTES)
    tails = (_window(detail.latest_log(s), None, _TAIL_BYTES) for s in begun[:-6:-1])
    return next((tail for tail in tails if tail.text), None)


def _window(log: Log, end: int | None, span: int) -> Window:
    step, attempt = log.step, log.attempt
    try:
        size, read = log.open()
        end = size if end is None else min(end, size)
        data = b"".join(read(start := max(0, end - span), end))
    except BucketError as error:
        return Window(step, attempt, f"[onward: {error}]")
    partial_line = data.find(b"\n", 0, min(span // 4, len(data) - 1)) + 1 if start else 0
    text = _TERMINAL_CODES.sub("", data[partial_line:].decode(errors="replace"))
    return Window(step, attempt, text, start + partial_line, end, size)
