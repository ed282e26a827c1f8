"""The page that retries, cancels or dismisses many executions, after showing which."""

import json
from typing import Any

from fastapi import APIRouter, Request, Response

from onward.errors import Refused
from onward.project.bulk import Action
from onward.project.start import MAX_BATCH
from onward.project.views import Bulk, moment_or_none
from onward.web.auth import Caller, Form, Operator
from onward.web.console.executions import filters_in, query_of
from onward.web.console.forms import comment_in, from_json
from onward.web.render import render, url

router = APIRouter(prefix="/bulk")


@router.get("")
def confirm(request: Request, caller: Operator, action: Action) -> Response:
    filters: dict[str, Any] = filters_in(request)._asdict()
    filters |= {end: moment_or_none(filters[end]) for end in ("since", "until")}
    del filters["needs_a_person"]
    return _page(request, caller, caller.project.bulk(action, **filters, limit=MAX_BATCH))


@router.post("")
def act(request: Request, caller: Operator, action: Action, form: Form) -> Response:
    """Acts on those that the page listed, and on none that has come to match since."""
    shown, comment = from_json(form.get("shown", ""), "list"), comment_in(form)
    if not isinstance(shown, dict) or len(shown) > MAX_BATCH:
        raise Refused("this form is damaged; go back, and reload the page")
    how: dict[str, Any] = {"revisions": shown, "comment": comment}
    return _page(request, caller, caller.project.bulk(action, **how, yes=True, detach=True))


def _page(request: Request, caller: Caller, bulk: Bulk) -> Response:
    return render(
        "bulk.html",
        frame=caller.frame,
        bulk=bulk,
        shown=json.dumps({item.execution: item.revision for item in bulk.taken}),
        back=url("executions", **query_of(request)),
        is_still=True,
    )
