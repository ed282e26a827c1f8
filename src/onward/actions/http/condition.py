"""Telling a reply that succeeded from one that only has the status of success."""

from typing import Any, NamedTuple

from onward.actions.http import replies
from onward.actions.http.page_rows import find

# GraphQL and JSON:API have `errors`, JSON-RPC `error`, Slack `ok`, and WeCom `errcode`. With the
# flags, Elasticsearch, GitHub and Google Drive say that a search has left rows out.
_EMPTY_IF_WELL = ("errors", "error")
_UNSET_IF_WELL = ("errcode", "timed_out", "incomplete_results", "incompleteSearch")
_TRUE_IF_WELL = ("ok", "success")
_NO_ERROR = ("0", "ok", "success", "none", "false")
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
    for key, value in page.items() if isinstance(page, dict) else ():
        if key != (rows_path or "").partition(".")[0] and _is_trouble(key, value, has_rows):
            raise replies.bad_reply(
                f"{name} reports {replies.quoted({key: value})[1:-1]}, so rows may be missing "
                f"('succeedIf' can judge pages instead): {replies.quoted(page)}"
            )


def _is_trouble(key: str, value: Any, has_rows: bool) -> bool:
    if key in _TRUE_IF_WELL:
        return value is False
    if key == "status":
        return value in _FAILED and not has_rows
    if key in _EMPTY_IF_WELL and isinstance(value, dict):
        return any(value.values())
    return (
        key in (*_EMPTY_IF_WELL, *_UNSET_IF_WELL)
        and bool(value)
        and str(value).lower() not in _NO_ERROR
    )
