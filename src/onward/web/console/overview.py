"""The home page, the inbox and the audit log."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from onward.errors import Refused
from onward.project.times import parse_time
from onward.web.api.replies import Cursor, next_url
from onward.web.auth import Admin, Form, ThisApp, Viewer
from onward.web.notices import done, redirect
from onward.web.render import render

router = APIRouter()

PAGE_ROWS = 50
_HOME_ROWS = 8


@router.get("/")
def home(app: ThisApp, caller: Viewer) -> Response:
    overview = caller.opened.overview(_HOME_ROWS)
    return render(
        "home.html",
        frame=caller.frame,
        complaints=app.server.complaints,
        is_held=caller.opened.is_held,
        is_clock_behind=caller.opened.is_clock_behind,
        groups=overview.executions,
        rows=_HOME_ROWS,
        troubled=overview.troubled_assets,
        errors=overview.workflow_errors,
        halt=overview.halt,
        halted=overview.halted_assets,
        has_invalid_resources=overview.has_invalid_assets,
        backlogs=caller.opened.inbox.failing_channels(),
        upcoming=overview.upcoming,
        pauses=overview.pauses,
        pools=[pool for pool in caller.opened.pools() if pool.holders or pool.waiting],
    )


@router.post("/ledger/confirm")
def confirm_ledger(caller: Admin) -> Response:
    caller.project.confirm_ledger()
    return done("/", "The ledger is confirmed, and work starts again.")


@router.post("/ledger/reset-clock")
def reset_clock(caller: Admin) -> Response:
    caller.project.reset_clock()
    return done("/", "Schedules and assets go on from now.")


@router.get("/inbox")
def inbox(request: Request, caller: Viewer, cursor: Cursor = None) -> Response:
    page = caller.opened.inbox.page(caller.identity, PAGE_ROWS, cursor, newest_first=True)
    return render(
        "inbox.html",
        frame=caller.frame,
        notes=[(entry.notification, entry.is_unread) for entry in page.items],
        newest=page.items[0].number if page.items else 0,
        backlogs=caller.opened.inbox.failing_channels(),
        older=next_url(request, page.cursor),
    )


@router.post("/inbox")
def mark_read(caller: Viewer, form: Form) -> Response:
    """Marks notifications as read, but only up to the newest that the page showed."""
    with suppress(ValueError, OverflowError):
        caller.opened.inbox.mark_read(caller.identity, int(form.get("until", "")))
    return redirect("/inbox")


@router.get("/audit")
def audit(
    request: Request,
    caller: Admin,
    type: str = "",
    execution: str = "",
    actor: str = "",
    since: str = "",
    until: str = "",
    zone: Annotated[str, Query(max_length=64)] = "UTC",
    cursor: Cursor = None,
) -> Response:
    with suppress(Refused):  # it then matches nothing
        execution = execution and caller.opened.executions.full_id(execution.strip())
    page = caller.opened.audit.page(
        PAGE_ROWS,
        cursor,
        newest_first=True,
        type=type or None,
        execution=execution or None,
        actor=actor.strip() or None,
        since=parse_time(since, zone) if since else None,
        until=parse_time(until, zone) if until else None,
    )
    return render(
        "audit.html",
        frame=caller.frame,
        events=page.items,
        types=sorted({*caller.opened.audit.types(), type} - {""}),
        query=dict(request.query_params),
        older=next_url(request, page.cursor),
    )
