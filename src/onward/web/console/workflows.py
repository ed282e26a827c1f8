"""The pages of workflows."""

import hashlib
import secrets
from collections.abc import Mapping

from fastapi import APIRouter, Request, Response

from onward.errors import Refused
from onward.project.outline import Outline
from onward.project.start import StartRequest
from onward.project.text import Scalar
from onward.web.api.replies import Cursor, next_url
from onward.web.auth import Caller, Form, Operator, Viewer
from onward.web.console.graph_layout import Drawing
from onward.web.console.overview import PAGE_ROWS
from onward.web.console.step_rows import Look, kind_of, step_graph
from onward.web.errors import status_of
from onward.web.render import redirect, render, url

router = APIRouter(prefix="/workflows")

_FIELD = "input."


@router.get("")
def workflows(request: Request, caller: Viewer, cursor: Cursor = None) -> Response:
    opened = caller.opened
    page = opened.workflows.page(4 * PAGE_ROWS, cursor, ticks=1)
    return render(
        "workflows.html",
        frame=caller.frame,
        rows=[(w, opened.executions.page(1, workflow=w.name).items) for w in page.items],
        problems=opened.workflows.problems(),
        more=next_url(request, page.cursor),
    )


@router.get("/{name}")
def workflow(caller: Viewer, name: str) -> Response:
    return _page(caller, name, {})


@router.post("/{name}")
def run(caller: Operator, name: str, form: Form) -> Response:
    """An empty field is an input that is not given. A form that is sent twice runs once."""
    fields = {key.removeprefix(_FIELD): v for key, v in form.items() if key.startswith(_FIELD)}
    inputs = {key: Scalar(value) for key, value in fields.items() if value}
    digest = hashlib.sha256(repr(form).encode()).hexdigest()  # `once` makes it unique to a page
    at, delivery = form.get("at", "").strip() or None, digest if "once" in form else None
    try:
        started = caller.start(StartRequest(name, inputs, at=at, delivery=delivery))
    except Refused as error:
        return _page(caller, name, form, error)
    return redirect(url("executions", started.execution.id))


def _page(
    caller: Caller, name: str, form: Mapping[str, str], error: Refused | None = None
) -> Response:
    detail = caller.opened.workflows.detail(name)
    return render(
        "workflow.html",
        status_of(error) if error else 200,
        frame=caller.frame,
        workflow=detail.workflow,
        warnings=list(map(str, detail.warnings)),
        drawing=detail.outline and _drawing(detail.outline),
        forecasts=[(forecast, *forecast.in_words) for forecast in detail.forecasts],
        executions=caller.opened.executions.page(10, workflow=name).items,
        hook=f"{detail.address}{url('hooks', name)}",
        secrets=detail.secrets,
        form=dict(form),
        error=error and str(error),
        once=secrets.token_hex(16),
    )


def _drawing(outline: Outline) -> Drawing | None:
    kinds = {step.path: kind_of(step) for step in outline.in_order()}
    looks = {path: Look(kind.removeprefix("loop, "), kind) for path, kind in kinds.items()}
    return step_graph(outline, looks, has_links=False)
