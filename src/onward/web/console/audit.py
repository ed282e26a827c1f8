"""The page of the audit log."""

from collections.abc import Mapping
from math import inf
from typing import Any

from fastapi import APIRouter, Request, Response

from onward.errors import Refused, did_you_mean
from onward.project.open_project import OpenProject
from onward.project.paging import Page
from onward.project.times import parse_time
from onward.project.views import AuditEvent
from onward.web.api.replies import Cursor, next_url
from onward.web.auth import Admin
from onward.web.render import PAGE_ROWS, render

router = APIRouter()

_FILTERS = ("type", "workflow", "execution", "actor", "since", "until")


@router.get("/audit")
def audit(request: Request, caller: Admin, zone: str = "UTC", cursor: Cursor = None) -> Response:
    query = {
        name: text for name in _FILTERS if (text := request.query_params.get(name, "").strip())
    }
    opened, page = caller.opened, Page[AuditEvent]([], None)
    filters, mistakes = _read(query, zone, opened)
    if not mistakes:
        page = opened.audit.page(PAGE_ROWS, cursor, newest_first=True, **filters)
    return render(
        "audit.html",
        422 if mistakes else 200,
        frame=caller.frame,
        events=page.items,
        types=sorted({*opened.audit.types(), query.get("type", "")} - {""}),
        workflows=opened.workflows.names(),
        query=query,
        error="\n".join(dict.fromkeys(mistakes.values())),
        fields=list(mistakes),
        older=next_url(request, page.cursor),
    )


def _read(
    query: Mapping[str, str], zone: str, opened: OpenProject
) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the filters as the log takes them, and what is wrong with each that it cannot."""
    filters: dict[str, Any] = dict(query)
    mistakes = {}
    for name, text in query.items():
        try:
            if name == "execution":
                filters[name] = opened.executions.full_id(text)
            elif name == "workflow":
                _require_known(text, opened)
            elif name in ("since", "until"):
                filters[name] = parse_time(text, zone)
        except Refused as error:
            mistakes[name] = str(error)
    if not mistakes and filters.get("since", -inf) > filters.get("until", inf):
        mistakes = dict.fromkeys(("since", "until"), "“Since” is later than “Until”.")
    return filters, mistakes


def _require_known(workflow: str, opened: OpenProject) -> None:
    """One whose file is gone is still known by its events."""
    names = opened.workflows.names()
    if workflow not in names and not opened.audit.page(1, None, workflow=workflow).items:
        raise Refused(f"no workflow is named '{workflow}'{did_you_mean(workflow, names)}")
