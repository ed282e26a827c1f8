"""The home page, the inbox and the audit log."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from onward.definitions.times import parse_time
from onward.engine.interventions import full_id
from onward.errors import NotFound, Refused
from onward.ledger.sql import Paging
from onward.project.assets import AssetStatus
from onward.project.reader import ExecutionReader
from onward.project.views import Execution, event_view, execution_view, notification_view
from onward.rules.records import COMMAND_SYNC
from onward.rules.transitions import Status
from onward.web.api.replies import Cursor, next_url
from onward.web.api.workflows import workflow_view
from onward.web.auth import Admin, Caller, Form, ThisApp, Viewer
from onward.web.render import redirect, render

router = APIRouter()

PAGE_ROWS = 50
_HOME_ROWS = 8
_RECENT_SECONDS = 7 * 86400


@router.get("/")
def home(app: ThisApp, caller: Viewer) -> Response:
    now, listing = caller.services.now(), caller.workspace.workflows.get()
    scheduled = [workflow_view(listed, now, 1) for listed in listing.scheduled()]
    assets, has_invalid_resources = _assets(caller)
    return render(
        "home.html",
        frame=caller.frame,
        is_healthy=app.health.is_good,
        groups={status.value: _latest(caller, status) for status in Status},
        rows=_HOME_ROWS,
        troubled=[asset for asset in assets if asset.suspended or asset.state == "ERROR"],
        errors=len(listing.errors),
        has_invalid_resources=has_invalid_resources,
        backlogs=[b for b in caller.services.ledger.notifications.backlogs() if b.error],
        upcoming=sorted((w for w in scheduled if w.next_ticks), key=lambda w: w.next_ticks),
    )


def _latest(caller: Caller, status: Status) -> list[Execution]:
    """A failure needs a person for a week; one of an asset's commands shows as its asset does."""
    services, found, has_ended = caller.services, [], status in (Status.FAILED, Status.COMPLETED)
    unlike = COMMAND_SYNC if status == Status.FAILED else None  # they could crowd out the rest
    for record in services.ledger.executions.newest(PAGE_ROWS, status=status, unlike=unlike).items:
        is_old = (record.finished_at or 0) < services.now() - _RECENT_SECONDS
        if has_ended and (is_old or record.is_command_sync):
            continue
        if status == Status.AWAITING_APPROVAL:
            found.append(ExecutionReader(services, record.id).read())
        else:
            found.append(execution_view(record))
        if len(found) > _HOME_ROWS:
            break
    return found


def _assets(caller: Caller) -> tuple[list[AssetStatus], bool]:
    try:
        return caller.project.assets.status(), False
    except Refused as error:
        return [], not isinstance(error, NotFound)


@router.get("/inbox")
def inbox(request: Request, caller: Viewer, cursor: Cursor = None) -> Response:
    notifications = caller.services.ledger.notifications
    page = notifications.page(Paging(PAGE_ROWS, cursor, newest_first=True))
    return render(
        "inbox.html",
        frame=caller.frame,
        notes=[(notification_view(n), n.number > caller.account.inbox_read) for n in page.items],
        newest=page.items[0].number if page.items else 0,
        backlogs=[backlog for backlog in notifications.backlogs() if backlog.error],
        older=next_url(request, page.cursor),
    )


@router.post("/inbox")
def mark_read(caller: Viewer, form: Form) -> Response:
    """Only up to the newest that the page showed."""
    with suppress(ValueError, OverflowError):
        caller.services.ledger.accounts.note_read(caller.account.name, int(form.get("until", "")))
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
        execution = execution and full_id(caller.services, execution.strip())
    page = caller.services.ledger.audit.events(
        Paging(PAGE_ROWS, cursor, newest_first=True),
        type=type or None,
        execution=execution or None,
        actor=actor.strip() or None,
        since=parse_time(since, zone) if since else None,
        until=parse_time(until, zone) if until else None,
    )
    return render(
        "audit.html",
        frame=caller.frame,
        events=page.map(event_view).items,
        types=sorted({*caller.services.ledger.audit.types(), type} - {""}),
        query=dict(request.query_params),
        older=next_url(request, page.cursor),
    )
