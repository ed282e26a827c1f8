"""Telling a reply that succeeded from one that only has the status of success."""

import re
from typing import Any, NamedTuple

from onward.actions.http import replies
from onward.actions.http.page_rows import find

# GraphQL and JSON:API have `errors`, JSON-RPC `error`, Slack `ok`, and WeCom `errcode`. With the
# flags, Elasticsearch, GitHub and Google Drive say that a search has left rows out.
_EMPTY_IF_WELL = ("errors", "error")
_UNSET_IF_WELL = ("errcode", "timed_out", "incomplete_results", "incompleteSearch")
_TRUE_IF_WELL = ("ok", "success")
_NO_ERROR = re.compile(r"0+|200|ok|success|none|null|false|no[ _]?errors?\.?", re.I)
_ERROR_KEY = re.compile(r"err(ors?)?([_-]?code)?", re.I)
_NO_MORE = re.compile(r"no (more )?(result|record|row|item|page|data)s?( found)?[.!]?", re.I)
_MILD = ("warning", "warn", "info", "notice")
# Those of JSend and Google Maps. Beside rows, a status more likely describes a job or the like.
_FAILED = (
    "error",
    "fail",
    "INVALID_REQUEST",
    "OVER_QUERY_LIMIT",
    "REQUEST_DENIED",
    "UNKNOWN_ERROR",
)


class Condition(NamedTuple):
    """A step's `succeedIf`, with the values that it uses beside the reply."""

    expression: str
    scope: dict[str, Any]

    def require(self, reply: dict[str, Any], name: str) -> None:
        from onward.definitions.templates.render import TemplateError, render  # few steps need it

        try:
            verdict = render(self.expression, self.scope | {"reply": reply})
        except TemplateError as error:
            why = f"cannot be worked out ({error})"
        else:
            if verdict is True:
                return
            why = "is false" if verdict is False else "gives neither true nor false"
        said = replies.quoted(reply.get("body", reply["headers"]))
        raise replies.bad_reply(f"{name} answered {reply['status']}, but succeedIf {why}: {said}")


def require_no_errors(page: Any, rows_path: str | None, name: str) -> None:
    """Fails at a page that reports trouble, since its rows may be only some, or none."""
    rows, missing = find(page, rows_path)
    has_rows = bool(rows) and missing is None
    if not isinstance(page, dict) or (not has_rows and _says_no_more(page)):
        return
    rows_key = (rows_path or "").partition(".")[0]
    for key, value in page.items():
        if key != rows_key and _is_trouble(key, value, has_rows, rows_path):
            raise replies.bad_reply(
                f"{name} reports {replies.quoted({key: value})[1:-1]}, so rows may be missing "
                f"('succeedIf' can judge pages instead): {replies.quoted(page)}"
            )


def _says_no_more(page: dict[str, Any]) -> bool:
    """Tells whether a page is the end of the list, which some services word as an error."""
    said = page.get("error") or page.get("errors") or page.get("message")
    return isinstance(said, str) and bool(_NO_MORE.fullmatch(said))


def _is_trouble(key: str, value: Any, has_rows: bool, rows_path: str | None) -> bool:
    if not has_rows:  # so any spelling will do
        key = "error" if _ERROR_KEY.fullmatch(key) else key.lower() if key.istitle() else key
    if key in _TRUE_IF_WELL:
        return value is False
    if key == "status":
        return value in _FAILED and not has_rows
    if key == "errors" and has_rows and type(value) is int:  # a count, as in a summary of the rows
        return False
    if key in _EMPTY_IF_WELL:
        errors = value if isinstance(value, list) else [value]
        return any(_is_error(one) and not _is_elsewhere(one, rows_path) for one in errors)
    return key in _UNSET_IF_WELL and _is_error(value)


def _is_error(value: Any) -> bool:
    if not isinstance(value, dict):
        return bool(value) and not _NO_ERROR.fullmatch(str(value))
    if any(str(value.get(key)).lower() in _MILD for key in ("severity", "level")):
        return False
    if value.get("code") is not None:  # beside which there may be an id for the service's log
        return _is_error(value["code"]) or _is_error(value.get("message") or value.get("msg"))
    return any(value.values())


def _is_elsewhere(error: Any, rows_path: str | None) -> bool:
    """Tells whether a GraphQL error is in another field of the query than the one with the rows."""
    path = error.get("path") if isinstance(error, dict) else None
    top, field, *_ = f"{rows_path}.".split(".")
    return (
        top == "data" and bool(field) and isinstance(path, list) and path[:1] not in ([], [field])
    )
