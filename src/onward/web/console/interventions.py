"""The forms by which a person changes an execution's course."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from onward.errors import Conflict, Forbidden, Refused
from onward.project.retry import retry_at_once
from onward.project.views import FINISHED, STOPPED_SHORT, UNDOS, Execution
from onward.web.api.executions import NewKey, Revision
from onward.web.auth import Caller, Form, Operator
from onward.web.console.forms import comment_in, fields_of, from_json, inputs_in
from onward.web.console.step_rows import folded
from onward.web.errors import status_of
from onward.web.notices import done
from onward.web.render import render, url

router = APIRouter(prefix="/executions/{id}")

Start = Annotated[str | None, Query(alias="from")]
Verdict = Literal["approve", "reject"]


@router.get("/retry")
def confirm_retry(
    caller: Operator, id: str, start: Start = None, latest: bool = False, new_key: NewKey = False
) -> Response:
    preview = caller.project.preview_retry(id, start=start, latest=latest, new_key=new_key)
    execution = caller.project.show(id)
    steps = {step.id: step for step in execution.steps}
    repeats: dict[str, list[str]] = {}
    renewed = set(preview.new_keys)
    for path in preview.repeats:
        status = steps[path].status if path in steps else ""
        if status == "COMPLETED" and (steps[path].undone_at or f"{UNDOS}/{path}" in preview.undos):
            status = "UNDONE"
        if path in renewed and path in steps and steps[path].idempotent:
            continue  # the page names it among those that get new keys
        is_known = status in ("RUNNING", "COMPLETED", "FAILED", "UNDONE")
        repeats.setdefault(status if is_known else "INTERRUPTED", []).append(path)
    values: dict[str, Any] = {"preview": preview, "start": start, "latest": latest, "steps": steps}
    values["new_key"] = new_key or None
    is_undo = (start or "").partition("/")[0] == UNDOS
    stop = caller.opened.executions.undo_stop(id) if is_undo else None
    unclear = stop.step if stop and stop.reason == "may_have_had_effect" else None
    values |= {"is_undo": is_undo, "unclear": None if unclear in preview.undos else unclear}
    return _confirmation("retry.html", caller, execution, repeats=repeats, folded=folded, **values)


@router.post("/retry")
def retry(
    caller: Operator,
    id: str,
    revision: Revision,
    start: Start = None,
    latest: bool = False,
    force: bool = False,
    new_key: NewKey = False,
) -> Response:
    execution = retry_at_once(
        caller.acting(),
        id,
        start=start,
        latest=latest,
        force=force,
        new_key=new_key,
        revision=revision,
    )
    return _done(execution, "It is retried.")


@router.get("/resolve")
def confirm_resolve(caller: Operator, id: str, step: str) -> Response:
    return _resolve_form(caller, id, step)


@router.post("/resolve")
def resolve(caller: Operator, id: str, step: str, revision: Revision, form: Form) -> Response:
    verdict, text = form.get("verdict"), form.get("output", "").strip()
    try:
        output = from_json(text, "output") if text and verdict != "skip" else ...
        execution = caller.acting().resolve(
            id, step, output=output, skip=verdict == "skip", revision=revision, detach=True
        )
    except Conflict:
        raise
    except Refused as error:
        return _resolve_form(caller, id, step, text, str(error))
    if verdict == "correct" and (said := caller.project.audit(type="step.corrected", execution=id)):
        return _done(execution, said[-1].message)
    return _done(execution, f"Step '{step}' is {'skipped' if verdict == 'skip' else 'resolved'}.")


@router.get("/cancel")
def confirm_cancel(caller: Operator, id: str) -> Response:
    execution = caller.opened.executions.without_steps(id)
    lost = _lost_with_places(caller, execution)
    if execution.status in FINISHED and not lost:
        raise Conflict("it has ended, so there is nothing to cancel")
    phase, stops_clean_up = caller.opened.executions.phase_of(id)
    urgent = caller.opened.executions.detail(id, None, None).urgent
    running = [step.id for step in urgent if step.status == "RUNNING"]
    values = {"lost": lost, "phase": phase, "stops_clean_up": stops_clean_up, "running": running}
    return _confirmation("cancel.html", caller, execution, **values)


@router.post("/cancel")
def cancel(caller: Operator, id: str, form: Form) -> Response:
    """Only one who has read which clean-up is under way can stop that."""
    phase, stops_clean_up = caller.opened.executions.phase_of(id)
    if "stops_clean_up" in form and not (stops_clean_up and form["stops_clean_up"] == phase):
        raise Conflict("the clean-up that the page showed is over; look again")
    how = {"force": "force" in form, "spare_clean_up": "stops_clean_up" not in form}
    before = caller.opened.executions.without_steps(id)
    had_places = _lost_with_places(caller, before)
    execution = caller.acting().cancel(id, **how, detach=True)
    said = [] if had_places and before.status in FINISHED else ["It is cancelled."]
    if stops_clean_up:
        said = ["Its clean-up is stopped."]
    elif execution.is_cancelling:
        said = ["It is being cancelled."]
    if _lost_with_places(caller, execution):
        said.append("What may still run on a host that is out of reach keeps its place in a pool.")
    elif had_places:
        said.append("Its places in pools are freed.")
    return _done(execution, " ".join(said))


@router.post("/dismiss")
def dismiss(caller: Operator, id: str, revision: Revision, form: Form) -> Response:
    comment = comment_in(form)
    execution = caller.acting().dismiss(id, comment=comment, revision=revision)
    return _done(execution, "It is dismissed, and no longer among what needs a person.")


@router.post("/events")
def send(caller: Operator, id: str, step: str, name: str, form: Form) -> Response:
    """A form that is sent twice sends one event."""
    text, once = form.get("data", "").strip(), form.get("once")
    try:
        data = from_json(text, "data") if text else None
        execution = caller.acting().send(id, name, data, key=once and f"form:{once}")
    except Conflict:
        raise
    except Refused as error:
        return _answer_form(caller, id, step, form, error, event=name)
    return _done(execution, f"The event '{name}' is sent.")


@router.post("/{verdict}")
def answer(
    caller: Operator, id: str, verdict: Verdict, step: str, revision: Revision, form: Form
) -> Response:
    project, comment = caller.acting(), comment_in(form)
    approve = partial(project.approve, fields=inputs_in(form))
    give = approve if verdict == "approve" else project.reject
    try:
        execution = give(id, step, comment=comment, revision=revision, detach=True)
    except (Conflict, Forbidden):
        raise
    except Refused as error:
        return _answer_form(caller, id, step, form, error, event=None, revision=revision)
    return _done(execution, f"Step '{step}' is {'approved' if give is approve else 'rejected'}.")


def _lost_with_places(caller: Caller, execution: Execution) -> list[str]:
    """Returns its steps that hold a place in a pool from a host that is out of reach."""
    holders = (holder for pool in caller.opened.pools() for holder in pool.holders)
    return [h.step for h in holders if h.unconfirmed and h.execution == execution.id]


def _done(execution: Execution, text: str) -> Response:
    return done(url("executions", execution.id), text)


def _answer_form(
    caller: Caller, id: str, path: str, form: Mapping[str, str], error: Refused, **values: Any
) -> Response:
    """Shows a refused approval or event again, with what was typed."""
    executions = caller.opened.executions
    values |= {"step": executions.step(id, path), "planned": executions.planned_step(id, path)}
    values |= {"form": form, "error": str(error), "fields": fields_of(error, "data")}
    execution = executions.without_steps(id)
    return _confirmation("answer.html", caller, execution, code=status_of(error), **values)


def _resolve_form(
    caller: Caller, id: str, path: str, output: str | None = None, error: str | None = None
) -> Response:
    executions = caller.opened.executions
    execution, step = executions.without_steps(id), executions.step(id, path)
    if not (step.resolved_by or step.status in (*STOPPED_SHORT, "COMPLETED")):
        raise Conflict(f"step '{path}' is {step.status}, so there is nothing to resolve")
    if output is None and step.resolved_by and step.output is not None:
        output = json.dumps(step.output, indent=2, ensure_ascii=False)
    values: dict[str, Any] = {"step": step, "planned": executions.planned_step(id, path)}
    values |= {"readers": executions.readers_of(id, path), "output": output, "error": error}
    values["may_still_run"] = executions.may_still_run(id, path)
    return _confirmation("resolve.html", caller, execution, code=422 if error else 200, **values)


def _confirmation(template: str, caller: Caller, execution: Execution, **values: Any) -> Response:
    """Renders a page that holds still, so that a person confirms what they have read."""
    return render(template, frame=caller.frame, execution=execution, is_still=True, **values)
