"""The pages of workflows."""

import hashlib
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Request, Response

from onward.errors import BadInputs, Refused
from onward.project.outline import Outline
from onward.project.paging import page_of
from onward.project.rare_views import Backfill
from onward.project.start import StartRequest
from onward.project.text import as_text
from onward.web.api.replies import Cursor, next_url
from onward.web.auth import Caller, Form, Operator, Viewer
from onward.web.console.forms import fields_of, inputs_in
from onward.web.console.graph_layout import Drawing
from onward.web.console.run_pictures import RUNS_IN_LIST, RUNS_ON_PAGE, durations, strips
from onward.web.console.step_rows import Look, kind_of, step_graph
from onward.web.errors import status_of
from onward.web.notices import done, not_done
from onward.web.render import PAGE_ROWS, digest, render, url

router = APIRouter(prefix="/workflows")

_TICK_ROWS = 200


@router.get("")
def workflows(request: Request, caller: Viewer, cursor: Cursor = None) -> Response:
    opened = caller.opened
    page = opened.workflows.page(4 * PAGE_ROWS, cursor, ticks=1)
    recent = [(w, opened.history.runs(w.name, RUNS_IN_LIST)) for w in page.items]
    return render(
        "workflows.html",
        frame=caller.frame,
        rows=[(w, runs[-1:], strips(runs, time.time())) for w, runs in recent],
        problems=opened.workflows.problems(),
        more=next_url(request, page.cursor),
    )


@router.get("/{name}")
def workflow(caller: Viewer, name: str) -> Response:
    return _page(caller, name, {})


@router.post("/{name}")
def run(caller: Operator, name: str, form: Form) -> Response:
    """A form that is sent twice runs once."""
    unique = hashlib.sha256(repr(form).encode()).hexdigest()  # `once` differs from page to page
    at, delivery = form.get("at", "").strip() or None, unique if "once" in form else None
    try:
        schedule = _number(form.get("schedule", ""), "schedule")
        given = inputs_in(form)
        inputs = caller.opened.workflows.inputs_for(name, given, at, schedule)
        defaults = {key: value for key, value in inputs.items() if key not in given}
        if news := _unseen(defaults, form):
            return _page(caller, name, form, BadInputs(news), defaults=defaults)
        wanted = StartRequest(name, given | defaults, at=at, delivery=delivery, schedule=schedule)
        execution, is_new = caller.start(wanted)
    except Refused as error:
        return _page(caller, name, form, error)
    if is_new or execution.key is None:
        return done(url("executions", execution.id), f"'{name}' is started.")
    used = f"its key '{execution.key}' has been used, by this earlier execution"
    return not_done(url("executions", execution.id), f"Nothing new was started: {used}.")


def _unseen(defaults: Mapping[str, Any], form: Mapping[str, str]) -> list[tuple[str, str]]:
    """Tells of each input left empty that would not get the value which the form showed for it."""
    return [
        (name, f"Nothing was started, as '{name}' would be {shown}. Check that, and run it again.")
        for name, value in defaults.items()
        if form.get(f"shown.{name}", digest(None)) != digest(value)
        for shown in ["empty" if value is None else as_text(value)[:200]]
    ]


@router.post("/{name}/pause")
def pause(caller: Operator, name: str, form: Form) -> Response:
    reason, until = (form.get(key, "").strip() or None for key in ("reason", "until"))
    if known := caller.opened.workflows.show(name).pause:  # a new pause would replace theirs
        return not_done(_back(name, form), f"Nothing was done: {known.by} has paused it already.")
    try:
        caller.project.pause(name, reason=reason, until=until)
    except Refused as error:
        return _page(caller, name, form, error, "pause")
    return done(_back(name, form), f"'{name}' is paused.")


@router.post("/{name}/unpause")
def unpause(caller: Operator, name: str, form: Form) -> Response:
    caller.project.unpause(name)
    return done(_back(name, form), f"'{name}' is no longer paused.")


@router.get("/{name}/backfill")
def show_backfill(request: Request, caller: Viewer, name: str, cursor: Cursor = None) -> Response:
    """A dry run is the preview and, as the ticks get their executions, also the progress."""
    return _backfill_page(request, caller, name, cursor)


@router.post("/{name}/backfill")
def backfill(request: Request, caller: Operator, name: str, form: Form) -> Response:
    try:
        ticks = _backfill(caller, name, request.query_params, yes="yes" in form, detach=True).ticks
    except Refused as error:
        return _backfill_page(request, caller, name, None, error)
    back = f"{url('workflows', name, 'backfill')}?{request.query_params}"
    return done(back, f"Queued {sum(tick.is_new for tick in ticks):,} of {len(ticks):,} ticks.")


def _backfill(caller: Caller, name: str, span: Mapping[str, str], **how: Any) -> Backfill:
    concurrency = _number(span.get("concurrency") or "1", "concurrency")
    start, end = span.get("from", ""), span.get("to", "")
    return caller.project.backfill(name, start, end, concurrency=concurrency or 0, **how)


def _backfill_page(
    request: Request, caller: Caller, name: str, cursor: int | None, error: Refused | None = None
) -> Response:
    workflow, span = caller.opened.workflows.show(name), dict(request.query_params)
    found = Backfill(name, (), 0)
    try:
        found = _backfill(caller, name, span, dry_run=True) if span else found
    except Refused as refusal:
        error = refusal
    page = page_of(found.ticks, _TICK_ROWS, cursor)
    return render(
        "backfill.html",
        status_of(error) if error else 200,
        frame=caller.frame,
        workflow=workflow,
        span=span,
        error=error and str(error),
        total=len(found.ticks),
        unknown=found.unknown,
        counts=dict(Counter(tick.status or "NEW" for tick in found.ticks)),
        ticks=page.items,
        more=next_url(request, page.cursor),
    )


def _number(text: str, noun: str) -> int | None:
    try:
        return int(text) if text else None
    except ValueError:
        raise Refused(f"the {noun} must be a whole number") from None


def _back(name: str, form: Mapping[str, str]) -> str:
    return url("workflows") if "from_list" in form else url("workflows", name)


def _page(
    caller: Caller,
    name: str,
    form: Mapping[str, str],
    error: Refused | None = None,
    refused: str = "run",
    defaults: Mapping[str, Any] | None = None,
) -> Response:
    detail = caller.opened.workflows.detail(name)
    runs = caller.opened.history.runs(name, RUNS_ON_PAGE)
    return render(
        "workflow.html",
        status_of(error) if error else 200,
        frame=caller.frame,
        workflow=detail.workflow,
        warnings=list(map(str, detail.warnings)),
        drawing=detail.outline and _drawing(detail.outline),
        forecasts=[(forecast, *map(_fate, forecast.in_words)) for forecast in detail.forecasts],
        executions=caller.opened.executions.page(10, workflow=name).items,
        strips=strips(runs, time.time()),
        durations=durations(runs, time.time()),
        hook=f"{detail.address}{url('hooks', name)}",
        secrets=detail.secrets,
        form=dict(form),
        error=error and str(error),
        fields=fields_of(error, "until" if refused == "pause" else "at") if error else [],
        defaults={one.name: one.default for one in detail.workflow.inputs} | dict(defaults or {}),
        refused=refused,
    )


def _fate(words: str) -> str:
    """Leaves out the code of the reason, since the page says what to change."""
    return "stops, and waits for a person" if words.startswith("stops:") else words


def _drawing(outline: Outline) -> Drawing | None:
    kinds = {step.path: kind_of(step) for step in outline.in_order()}
    looks = {path: Look(kind.rpartition(", ")[2], kind) for path, kind in kinds.items()}
    return step_graph(outline, looks, has_links=False)
