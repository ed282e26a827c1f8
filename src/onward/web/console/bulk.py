"""The page that retries, cancels or dismisses many executions, after showing which."""

import json
from typing import Any

from fastapi import APIRouter, Request, Response

from onward.errors import Refused
from onward.project.bulk import Action
from onward.project.start import MAX_BATCH
from onward.project.views import moment_or_none
from onward.web.auth import Form, Operator
from onward.web.console.executions import filters_in, query_of
from onward.web.console.forms import comment_in, from_json
from onward.web.notices import done, not_done, redirect
from onward.web.render import render, url

router = APIRouter(prefix="/bulk")

_DONE = {"retry": "Retried", "cancel": "Cancelled", "dismiss": "Dismissed"}


@router.get("")
def confirm(request: Request, caller: Operator, action: Action) -> Response:
    query = query_of(request)
    try:
        filters: dict[str, Any] = filters_in(request)._asdict()
    except Refused:
        return redirect(url("executions", **query))  # whose form says what is wrong
    filters |= {end: moment_or_none(filters[end]) for end in ("since", "until")}
    del filters["needs_a_person"]
    bulk = caller.project.bulk(action, **filters, limit=MAX_BATCH)
    ids = (item.execution for item in (*bulk.taken, *bulk.left_out))
    return render(
        "bulk.html",
        frame=caller.frame,
        bulk=bulk,
        executions={id: caller.opened.executions.without_steps(id) for id in ids},
        query=query,
        shown=json.dumps({item.execution: item.revision for item in bulk.taken}),
        back=url("executions", **query),
        is_still=True,
    )


@router.post("")
def act(request: Request, caller: Operator, action: Action, form: Form) -> Response:
    """Acts on those that the page listed, and on none that has come to match since."""
    shown, comment = from_json(form.get("shown", ""), "list"), comment_in(form)
    if not isinstance(shown, dict) or len(shown) > MAX_BATCH:
        raise Refused("this form is damaged; go back, and reload the page")
    how: dict[str, Any] = {"revisions": shown, "comment": comment}
    bulk = caller.project.bulk(action, **how, yes=True, detach=True)
    back, count = url("executions", **query_of(request)), len(bulk.taken)
    said = f"{_DONE[action]} {count:,} execution{'s' * (count != 1)}."
    if not (left := [item.execution for item in bulk.left_out]):
        return done(back, said)
    named = ", ".join(left[:3]) + f" and {len(left) - 3:,} more" * (len(left) > 3)
    return not_done(back, f"{said} Left out, for a change while the page was open: {named}.")
