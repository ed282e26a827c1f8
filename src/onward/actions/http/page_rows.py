"""Finding the rows in a page of a list."""

import re
from typing import Any

from onward.actions.http.replies import bad_reply
from onward.errors import did_you_mean

_LABEL = re.compile(r"kind|etag|.*(page|sync)_?token", re.I)
_AMOUNT = re.compile(r"total|count|size", re.I)


def rows_in(body: Any, path: str | None, next: str | None, *, may_be_absent: bool) -> list[Any]:
    rows, missing = find(body, path)
    if missing is not None:
        if isinstance(rows, dict) and (may_be_absent or _is_bare(body, "", next or "")):
            return []
        hint = did_you_mean(missing, rows) if isinstance(rows, dict) else ""
        raise bad_reply(f"paginate.rows: the reply has no '{path}'{hint}")
    if not isinstance(rows, list | None):
        lists = [k for k in rows if isinstance(rows[k], list)] if isinstance(rows, dict) else []
        hint = f"; it has a list at '{lists[0]}'" if lists else ""
        raise bad_reply(f"paginate.rows: {path or 'the reply'} is not a list{hint}")
    return rows or []


def require_none_counted(body: Any, path: str | None) -> None:
    """Fails if a list that is absent from its only page is said to have rows."""
    holder, missing = find(body, path)
    for key, value in holder.items() if missing is not None else ():
        if "total" in key.lower() and value not in (None, "", 0, "0"):
            raise bad_reply(f"paginate.rows: the reply has no '{path}', though '{key}' is {value}")


def _is_bare(value: Any, key: str, next: str) -> bool:
    """Tells whether a reply has only what an empty page has, from which Google leaves out the list.

    Anything else may be the rows under another name, or a refusal in words of the service's own.
    """
    if isinstance(value, dict):
        return all(_is_bare(inner, name, next) for name, inner in value.items())
    if isinstance(value, list):
        return False
    is_amount = _AMOUNT.search(key) and str(value).isdigit()
    is_next = f".{next}".endswith(f".{key}")
    return bool(value in (None, "") or is_amount or is_next or _LABEL.fullmatch(key))


def find(value: Any, path: str | None) -> tuple[Any, str | None]:
    """Follows a dotted path. Returns the last value reached, and the missing name, if any."""
    while path:
        name, _, rest = path.partition(".")
        if isinstance(value, dict) and path in value:  # such as @odata.nextLink
            return value[path], None
        is_index = isinstance(value, list) and re.fullmatch(r"-?[0-9]+", name)
        try:
            value, path = value[int(name) if is_index else name], rest
        except (LookupError, TypeError):
            return value, name
    return value, None
