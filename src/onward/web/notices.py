"""Saying on the next page that an action was taken, or why it was not."""

from typing import NamedTuple
from urllib.parse import quote, unquote

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

COOKIE = "onward-notice"
_SECONDS = 600  # long enough to sign in again
_MAX_CHARACTERS = 300  # so that, encoded, it fits a cookie


class Notice(NamedTuple):
    is_done: bool
    text: str


def redirect(to: str) -> Response:
    return RedirectResponse(to, 303)


def done(to: str, text: str) -> Response:
    return _leading_to(to, f"+{text}")


def not_done(to: str, text: str) -> Response:
    return _leading_to(to, f"-{text}")


def notice_in(request: Request) -> Notice | None:
    """A page that only brings itself up to date must not use up the notice of another."""
    text = "" if "onward-refresh" in request.headers else unquote(request.cookies.get(COOKIE, ""))
    return Notice(text[0] == "+", text[1:]) if text else None


def _leading_to(to: str, text: str) -> Response:
    response, value = redirect(to), quote(text[:_MAX_CHARACTERS], safe="", errors="replace")
    response.set_cookie(COOKIE, value, _SECONDS, httponly=True)
    return response
