"""The audit log and the inbox."""

from fastapi import APIRouter, Request, Response

from onward.project.times import parse_time
from onward.project.views import AuditEvent, Notification
from onward.web.api.replies import LIMIT, Cursor, Limit, paged, with_plus
from onward.web.auth import ApiAdmin, ApiViewer

router = APIRouter(tags=["records"])


@router.get("/audit", response_model=list[AuditEvent])
def list_audit_events(
    request: Request,
    caller: ApiAdmin,
    type: str | None = None,
    execution: str | None = None,
    asset: str | None = None,
    workflow: str | None = None,
    actor: str | None = None,
    since: str | None = None,
    until: str | None = None,
    limit: Limit = LIMIT,
    cursor: Cursor = None,
) -> Response:
    """Oldest first. `since` and `until` are ISO 8601, in UTC unless they have an offset."""
    page = caller.opened.audit.page(
        limit,
        cursor,
        type=type,
        execution=execution and caller.opened.executions.full_id(execution),
        asset=asset,
        workflow=workflow,
        actor=actor,
        since=_time(since),
        until=_time(until),
    )
    return paged(request, page)


@router.get("/inbox", response_model=list[Notification])
def list_notifications(
    request: Request, caller: ApiViewer, limit: Limit = LIMIT, cursor: Cursor = None
) -> Response:
    """Oldest first."""
    page = caller.opened.inbox.page(caller.identity, limit, cursor)
    return paged(request, page.map(lambda entry: entry.notification))


def _time(text: str | None) -> float | None:
    return parse_time(text) if (text := with_plus(text)) else None
