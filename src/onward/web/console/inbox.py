"""The page of the inbox."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from onward.web.api.replies import Cursor, next_url
from onward.web.auth import Form, Viewer
from onward.web.notices import done, not_done, redirect
from onward.web.render import PAGE_ROWS, render

router = APIRouter(prefix="/inbox")


@router.get("")
def inbox(request: Request, caller: Viewer, cursor: Cursor = None) -> Response:
    page = caller.opened.inbox.page(caller.identity, PAGE_ROWS, cursor, newest_first=True)
    return render(
        "inbox.html",
        frame=caller.frame,
        entries=page.items,
        backlogs=caller.opened.inbox.failing_channels(),
        older=next_url(request, page.cursor),
    )


@router.get("/{number}")
def follow(caller: Viewer, number: Annotated[int, Path(ge=0, le=2**53)]) -> Response:
    return redirect(caller.opened.inbox.follow(caller.identity, number))


@router.post("")
def mark_read(caller: Viewer, form: Form) -> Response:
    """Marks notifications as read, but only up to the newest that the page showed."""
    try:
        until = max(0, int(form.get("until", "")))
    except ValueError:
        return not_done("/inbox", "Nothing was marked as read. Try it again.")
    caller.opened.inbox.mark_read(caller.identity, until)
    return done("/inbox", "Those notifications, and all older ones, are marked as read.")
