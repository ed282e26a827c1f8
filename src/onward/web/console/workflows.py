"""The pages of workflows."""

import hashlib
import os
import secrets
from collections.abc import Mapping

from fastapi import APIRouter, Request, Response

from onward.definitions.scalars import Scalar
from onward.definitions.workflows.plan import Plan
from onward.errors import Refused
from onward.project.explain import explain
from onward.project.views import execution_view
from onward.rules.triggers import TriggerInfo
from onward.web.api.replies import Cursor, next_url, page_of
from onward.web.api.workflows import workflow_view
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
    listing, executions = caller.workspace.workflows.get(), caller.services.ledger.executions
    page = page_of(list(listing.by_name.values()), 4 * PAGE_ROWS, cursor)
    views = [workflow_view(listed, caller.services.now(), 1) for listed in page.items]
    return render(
        "workflows.html",
        frame=caller.frame,
        rows=[(w, executions.newest(1, workflow=w.name).map(execution_view).items) for w in views],
        problems=sorted(listing.problems, key=lambda problem: problem.severity != "error"),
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
    cause = TriggerInfo("manual", delivery=f"form:{digest}" if "once" in form else None)
    try:
        id, _ = caller.start(name, inputs, cause, None, form.get("at", "").strip() or None)
    except Refused as error:
        return _page(caller, name, form, error)
    return redirect(url("executions", id))


def _page(
    caller: Caller, name: str, form: Mapping[str, str], error: Refused | None = None
) -> Response:
    services, listing = caller.services, caller.workspace.workflows.get()
    listed = listing.find(name)
    return render(
        "workflow.html",
        status_of(error) if error else 200,
        frame=caller.frame,
        workflow=workflow_view(listed, services.now()),
        warnings=[
            str(p) for p in listing.problems if p.file == listed.file and p.severity != "error"
        ],
        drawing=listed.plan and _drawing(listed.plan),
        forecasts=[(f, *f.in_words) for f in explain(listed.plan.definition)]
        if listed.plan
        else [],
        executions=services.ledger.executions.newest(10, workflow=name).map(execution_view).items,
        hook=f"{services.address}{url('hooks', name)}",
        secrets={name: bool(os.environ.get(name)) for name in listed.workflow.credentials},
        form=dict(form),
        error=error and str(error),
        once=secrets.token_hex(16),
    )


def _drawing(plan: Plan) -> Drawing | None:
    kinds = {path: kind_of(node) for path, node in plan.nodes.items()}
    looks = {path: Look(kind.removeprefix("loop, "), kind) for path, kind in kinds.items()}
    return step_graph(plan, looks, has_links=False)
