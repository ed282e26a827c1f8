"""The pages that show executions and their logs."""

import os
import time
from functools import partial
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Request, Response

from onward.errors import BucketError, Refused
from onward.project.bulk import STATUSES
from onward.project.downloads import Log
from onward.project.execution_detail import URGENT, ExecutionDetail
from onward.project.filters import TRIGGERS, Filters, filters_of
from onward.project.paging import Page, page_of
from onward.project.times import zone_named
from onward.project.views import UNDO, Execution, Status, Step, runs_processes
from onward.web.api.executions import AttemptNumber
from onward.web.api.replies import Cursor, next_url
from onward.web.auth import Viewer
from onward.web.console import step_rows
from onward.web.console.time_axis import time_axis
from onward.web.console.turns import turn_of
from onward.web.render import PAGE_ROWS, render, url
from onward.web.words import without_terminal_codes

router = APIRouter(prefix="/executions")

_FILTERS = ("search", "status", "workflow", "trigger", "since", "until", "zone")
_FORMS = 20
_FILES, _FILES_PER_PAGE = 30, 500
_TAIL_BYTES, _WINDOW_BYTES = 4_000, 100_000


class Window(NamedTuple):
    """A part of a log, between two byte offsets."""

    step: str
    attempt: int
    text: str = ""
    start: int = 0
    end: int = 0
    size: int = 0


def query_of(request: Request) -> dict[str, str]:
    """Returns the filters of a list of executions, as they were typed."""
    return {name: text for name in _FILTERS if (text := request.query_params.get(name, "").strip())}


def filters_in(request: Request) -> Filters:
    query = query_of(request)
    zone = zone_named(query.pop("zone", "UTC"))
    return filters_of(**query, zone=zone)


@router.get("")
def executions(
    request: Request, caller: Viewer, cursor: Cursor = None, after: Cursor = None
) -> Response:
    """Shows those older than `cursor` or, going back, the ones just newer than `after`."""
    query, page, error = query_of(request), Page[Execution]([], None), None
    try:
        page = caller.opened.executions.page(
            PAGE_ROWS,
            cursor if after is None else after,
            goes_back=after is not None,
            **filters_in(request)._asdict(),
        )
    except Refused as refusal:
        error = str(refusal)
    older, newer = (
        (page.cursor, cursor and cursor - 1) if after is None else (after + 1, page.cursor)
    )
    workflows = sorted({*caller.opened.workflows.names(), query.get("workflow", "")} - {""})
    statuses = {execution.status for execution in page.items}
    return render(
        "executions.html",
        422 if error else 200,
        frame=caller.frame,
        executions=page.items,
        query=query,
        error=error,
        choices={"status": list(map(str, Status)), "workflow": workflows, "trigger": TRIGGERS},
        actions=[action for action, meant in STATUSES.items() if not statuses.isdisjoint(meant)],
        older=older and url("executions", **query, cursor=older),
        newer=None if newer is None else url("executions", **query, after=newer),
    )


@router.get("/{id}")
def execution(
    request: Request, caller: Viewer, id: str, loop: str | None = None, cursor: Cursor = None
) -> Response:
    detail = caller.opened.executions.detail(id, loop, cursor)
    outline, steps = detail.outline, detail.steps
    planned = {step.id: outline.step(step.id) for step in steps}
    shown = detail.outside_loops | {step.id: step for step in steps}
    looks = {path: step_rows.look_of(detail, step) for path, step in shown.items()}
    asking = [step for step in detail.urgent if step.status == "AWAITING_APPROVAL"]
    events = [
        (s, detail.awaited_events[s.id]) for s in detail.urgent if s.id in detail.awaited_events
    ]
    pools = caller.opened.pools() if detail.in_line else []
    lines = [(p, [s.id for s in detail.in_line if s.awaited_pool == p.name]) for p in pools]
    is_queued = detail.execution.status == Status.QUEUED
    course = caller.opened.history.course(detail.execution, outline, steps, time.time())
    in_doubt = [step for step in detail.urgent if step.status == "INTERRUPTED"]
    has_graph = len(outline.paths) > 1 and not loop
    return render(
        "execution.html",
        frame=caller.frame,
        execution=detail.execution,
        planned=planned,
        looks=looks,
        kinds={path: step_rows.kind_of(step) for path, step in planned.items()},
        loop_shown=loop,
        item_counts={
            step.id: step_rows.tally(detail, [step])
            for step in steps
            if step.item_count or step.call_count
        },
        files={s.id: _files(id, s.id, detail.artifact_names(s)[:_FILES]) for s in steps},
        file_counts={step.id: len(step.artifacts) for step in steps},
        counts=step_rows.tally(detail, detail.outside_loops.values()),
        in_doubt=[(step, outline.step(step.id)) for step in in_doubt],
        out_of_reach=[s.id for s in in_doubt if caller.opened.executions.may_still_run(id, s.id)],
        approvals=[(step, outline.step(step.id)) for step in asking[:_FORMS]],
        events=events[:_FORMS],
        lines=[(pool, paths) for pool, paths in lines if paths],
        hold=caller.opened.executions.hold_on(id) if is_queued else None,
        rounds=[step.id for step in steps if step_rows.is_round(outline, step)],
        gone_past=list(detail.gone_past),
        calls=[step.id for step in steps if step_rows.flow_of(outline, step.id)],
        turns={step.id: turn_of(outline, step) for step in steps},
        with_logs=[step.id for step in steps if detail.has_log(step)],
        changed_call=detail.changed_call,
        undo_count=detail.undo_count,
        may_go_on_undoing=bool(
            (detail.undo_stop and detail.undo_stop.reason != "result_gone")
            or (detail.is_undoing and detail.execution.status == Status.INTERRUPTED)
        ),
        interruption=detail.interruption,
        drawing=step_rows.step_graph(outline, looks, has_links=True) if has_graph else None,
        steps=steps,
        more_steps=next_url(request, detail.cursor),
        log=_telling_log(detail),
        time_axis=time_axis(course),
        timeline=detail.timeline,
        left_out=detail.left_out,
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
        log=window_of(found, end, _WINDOW_BYTES),
        attempts=found.attempts,
        span=_WINDOW_BYTES,
        is_tail=end is None,
    )


@router.get("/{id}/artifacts")
def artifacts(
    request: Request, caller: Viewer, id: str, step: str, cursor: Cursor = None
) -> Response:
    names = caller.opened.executions.artifact_names(id, step)
    page = page_of(names, _FILES_PER_PAGE, cursor)
    return render(
        "artifacts.html",
        frame=caller.frame,
        execution=caller.opened.executions.without_steps(id),
        step=step,
        count=len(names),
        files=_files(id, step, page.items),
        more=next_url(request, page.cursor),
    )


def _files(id: str, step: str, names: list[str]) -> list[tuple[str, str]]:
    """Pairs each name, which need not be text, as it can be shown with its address."""
    link = partial(url, "api", "v1", "executions", id, "artifacts", step=step)
    return [
        (os.fsencode(name).decode(errors="backslashreplace"), link(file=name)) for name in names
    ]


def _telling_log(detail: ExecutionDetail) -> Window | None:
    """Returns the tail of the step that most needs a person, or else of the last that printed."""
    begun = [step for step in detail.urgent if step.attempts and runs_processes(step)]
    begun += (s for s in detail.steps if s.status == "FAILED" and s.is_group and detail.has_log(s))

    def rank(step: Step) -> tuple[bool, int, bool]:
        return step.id in detail.gone_past, URGENT.index(step.status), step.phase != UNDO

    if step := min(begun, key=rank, default=None):
        return window_of(detail.latest_log(step), None, _TAIL_BYTES)
    tails = (window_of(detail.latest_log(step), None, _TAIL_BYTES) for step in detail.last_begun)
    return next((tail for tail in tails if tail.text), None)


def window_of(log: Log, end: int | None, span: int) -> Window:
    step, attempt = log.step, log.attempt
    try:
        size, read = log.open()
        end = size if end is None else min(end, size)
        data = b"".join(read(start := max(0, end - span), end))
    except BucketError as error:
        return Window(step, attempt, f"[onward: {error}]")
    partial_line = data.find(b"\n", 0, min(span // 4, len(data) - 1)) + 1 if start else 0
    text = without_terminal_codes(data[partial_line:].decode(errors="replace"))
    return Window(step, attempt, text, start + partial_line, end, size)
