"""Errors as replies: problem details (RFC 9457) for programs, and pages for people."""

import errno
import json
import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from onward.errors import (
    BucketError,
    Conflict,
    Forbidden,
    LedgerUnavailable,
    LedgerUnusable,
    NotFound,
    OnwardError,
    Refused,
)
from onward.project.problems import Unreadable
from onward.project.text import COMMAND_AGENT
from onward.web.notices import not_done, redirect
from onward.web.render import render, url

BUSY = "the server is too busy, and has done nothing with this request; send it again"
RETRY_AFTER = {"Retry-After": "5"}

_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_FLAG = re.compile(r"(?<!\S)--(at|force|from|latest|output|yes)(?![^\s,])")
_TYPE = "application/problem+json"
_STATUSES = (
    (BucketError, 503),
    (NotFound, 404),
    (Conflict, 409),
    (Forbidden, 403),
    (Unreadable, 503),
    (LedgerUnusable, 503),
    (Refused, 422),
    (LedgerUnavailable, 503),
)
_HEADINGS = {403: "You may not do that", 404: "There is no such page", 500: "Something went wrong"}
_FIELDS = {"type": "string", "title": "string", "status": "integer", "detail": "string"}
_SCHEMA = {
    "type": "object",
    "properties": {name: {"type": type} for name, type in _FIELDS.items()},
    "required": list(_FIELDS),
}
RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"description": HTTPStatus(status).phrase, "content": {_TYPE: {"schema": _SCHEMA}}}
    for status in (400, 401, 403, 404, 409, 413, 422, 503)
}


def problem(
    status: int, detail: str, headers: Mapping[str, str] | None = None, **more: object
) -> Response:
    title = HTTPStatus(status).phrase
    body = {"type": "about:blank", "title": title, "status": status, "detail": detail}
    return Response(json.dumps(body | more), status, headers, _TYPE)


def status_of(error: Exception) -> int:
    return next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)


def answer_errors(app: FastAPI) -> None:
    for kind in (HTTPException, RequestValidationError, OnwardError, Exception):
        app.add_exception_handler(kind, _answer)


def _answer(request: Request, error: Exception) -> Response:
    status, detail = _explain(error)
    path = request.scope["path"]
    if status in (404, 405) and detail == HTTPStatus(status).phrase:
        detail = f"nothing answers {request.method} {path[:200]}"
    if isinstance(error, OnwardError) and request.headers.get("user-agent") == COMMAND_AGENT:
        kinds = [kind.__name__ for kind in type(error).__mro__ if issubclass(kind, OnwardError)]
        return problem(status, detail, kinds=kinds)
    if path.startswith(("/api/", "/hooks/", "/metrics", "/healthz", "/events")):
        detail = _FLAG.sub(r"'\1'", detail) if isinstance(error, OnwardError) else detail
        return problem(status, detail, getattr(error, "headers", None))
    frame, id = getattr(request.state, "frame", None), request.path_params.get("id")
    is_sent, referrer = request.method == "POST", urlsplit(request.headers.get("referer", ""))
    came_from = f"{referrer.path}?{referrer.query}".rstrip("?")
    if status == 401 and is_sent:
        sign_in = f"/sign-in?{urlencode({'next': came_from})}"
        return not_done(sign_in, "Your session had ended, so nothing was done. Try it again.")
    if status == 401:
        query = request.scope["query_string"].decode(errors="replace")
        return redirect(f"/sign-in?{urlencode({'next': f'{quote(path)}?{query}'.rstrip('?')})}")
    back = url("executions", id) if id and status != 404 else "/"
    if isinstance(error, Conflict) and id:
        said = "Nothing was done" if is_sent else "That cannot be done now"
        return not_done(back, f"{said}: {detail}.")
    title = _HEADINGS.get(status, "Nothing was done" if is_sent else "This cannot be shown")
    return render(
        "error.html", status, frame=frame, back=back, title=title, detail=detail, is_still=True
    )


def _explain(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        if error.status_code == 400 and isinstance(error.__cause__, RecursionError):
            return 400, "the body is nested too deeply"
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        mistakes = error.errors()[:10]
        if mistakes[0]["type"] == "json_invalid":
            return 400, f"the body is not JSON: {mistakes[0]['ctx']['error']}"
        if isinstance(error.body, bytes):
            return 400, "send the body with Content-Type: application/json"
        return 422, "; ".join(f"{'.'.join(map(str, m['loc']))}: {m['msg']}" for m in mistakes)
    if isinstance(error, OnwardError):
        return status_of(error), str(error)
    if isinstance(error, OSError) and error.errno in _EXHAUSTED:
        return 503, f"the server has run short: {error.strerror}"
    return 500, "Onward has a fault; the server's log has the details"
