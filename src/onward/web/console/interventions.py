"""The forms by which a person changes an execution's course."""

import json
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from onward.errors import Conflict, Refused
from onward.project.retry import retry_at_once
from onward.project.views import Execution
from onward.web.api.executions import Revision
from onward.web.auth import Caller, Form, Operator
from onward.web.console.step_rows import folded
from onward.web.render import redirect, render, url

router = APIRouter(prefix="/executions/{id}")

Start = Annotated[str | None, Query(alias="from")]
Verdict = Literal["approve", "reject"]


@router.get("/retry")
def confirm_retry(caller: Operator, id: str, start: Start = None, latest: bool = False) -> Response:
    preview = caller.project.preview_retry(id, start=start, latest=latest)
    execution = caller.project.show(id)
    steps = {step.id: step for step in execution.steps}
    repeats: dict[str, list[str]] = {}
    for path in preview.repeats:
        status = steps[path].status if path in steps else ""
        is_known = status in ("RUNNING", "COMPLETED", "FAILED")
        repeats.setdefault(status if is_known else "INTERRUPTED", []).append(path)
    values = {"preview": preview, "start": start, "latest": latest, "steps": steps}
    return _confirmation("retry.html", caller, execution, repeats=repeats, folded=folded, **values)


@router.post("/retry")
def retry(
    caller: Operator,
    id: str,
    revision: Revision,
    start: Start = None,
    latest: bool = False,
    force: bool = False,
) -> Response:
    execution = retry_at_once(
        caller.acting(), id, start=start, latest=latest, force=force, revision=revision
    )
    return redirect(url("executions", execution.id))


@router.get("/resolve")
def confirm_resolve(caller: Operator, id: str, step: str) -> Response:
    return _resolve_form(caller, id, step)


@router.post("/resolve")
def resolve(caller: Operator, id: str, step: str, revision: Revision, form: Form) -> Response:
    skip, text = form.get("verdict") == "skip", form.get("output", "").strip()
    try:
        output = _from_json(text) if text and not skip else ...
        execution = caller.acting().resolve(
            id, step, output=output, skip=skip, revision=revision, detach=True
        )
    except Conflict:
        raise
    except Refused as error:
        return _resolve_form(caller, id, step, text, str(error))
    return redirect(url("executions", execution.id))


@router.get("/cancel")
def confirm_cancel(caller: Operator, id: str) -> Response:
    return _confirmation("cancel.html", caller, caller.opened.executions.without_steps(id))


@router.post("/cancel")
def cancel(caller: Operator, id: str) -> Response:
    return redirect(url("executions", caller.acting().cancel(id, detach=True).id))


@router.post("/{verdict}")
def answer(
    caller: Operator, id: str, verdict: Verdict, step: str, revision: Revision, form: Form
) -> Response:
    give = caller.acting().approve if verdict == "approve" else caller.acting().reject
    comment = form.get("comment", "")[:2000] or None
    execution = give(id, step, comment=comment, revision=revision, detach=True)
    return redirect(url("executions", execution.id))


def _from_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refused(f'the output is not JSON ({error}); text needs quotes: "text"') from None


def _resolve_form(
    caller: Caller, id: str, step: str, output: str = "", error: str | None = None
) -> Response:
    execution = caller.opened.executions.without_steps(id)
    node = caller.opened.executions.planned_step(execution.id, step)
    values = {"step": step, "is_used": node.output_is_used, "output": output, "error": error}
    return _confirmation("resolve.html", caller, execution, code=422 if error else 200, **values)


def _confirmation(template: str, caller: Caller, execution: Execution, **values: Any) -> Response:
    """Renders a page that holds still, so that a person confirms what they have read."""
    return render(template, frame=caller.frame, execution=execution, is_still=True, **values)
