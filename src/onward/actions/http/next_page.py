"""Finding the rows in a page of a list, and the position of the next page."""

import re
from difflib import get_close_matches
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus, unquote

from httpx2 import URL

from onward.actions.http import urls
from onward.actions.http.client import Call
from onward.actions.http.replies import bad_reply
from onward.errors import StepFailed, did_you_mean

_LINK = re.compile(r'<([^>]*)>((?:"[^"]*"|[^,"])*)')
_RELATION = re.compile(r'"[^"]*"|;\s*rel\s*=\s*(?:"([^"]*)"|([^\s;]+))', re.I)


class PageWalk(NamedTuple):
    """A step's `paginate` settings, which say how to get from one page to the next.

    A page's position is a link, a cursor or a number.
    """

    by: str
    rows: str | None
    next: str | None
    param: str
    max_pages: int

    def first_position(self, call: Call) -> Any:
        if self.by == "link":
            return str(call.url)
        field = self._field_with_param(call)
        given = (getattr(call, field) if field else call.url.params).get(self.param)
        if self.by == "cursor":
            return given
        if given is not None and not re.fullmatch(r"[0-9]{1,18}", urls.as_text(given)):
            raise StepFailed(f"paginate.param: '{self.param}' must start as a number, not {given}")
        return 1 if given is None else int(given)

    def call_at(self, call: Call, position: Any) -> Call:
        if self.by == "link":
            url = URL(position)
            if url.origin != call.url.origin and call.method != "GET":
                raise bad_reply(f"paginate: a {call.method} does not follow a link to {url.host}")
            return call._replace(url=url)
        if not (field := self._field_with_param(call)):
            return call._replace(url=urls.with_query(call.url, {self.param: position}))
        body = getattr(call, field) | {self.param: position}
        if position is None:
            del body[self.param]
        return call._replace(**{field: body})

    def _field_with_param(self, call: Call) -> str | None:
        bodies = {"json": call.json, "form": call.form}
        return next((k for k, b in bodies.items() if isinstance(b, dict) and self.param in b), None)

    def rows_in(self, body: Any) -> list[Any]:
        rows, missing = _find(body, self.rows)
        if missing is not None:
            hint = did_you_mean(missing, rows) if isinstance(rows, dict) else ""
            raise bad_reply(f"paginate.rows: the reply has no '{self.rows}'{hint}")
        if not isinstance(rows, list | None):
            lists = [k for k in rows if isinstance(rows[k], list)] if isinstance(rows, dict) else []
            hint = f"; it has a list at '{lists[0]}'" if lists else ""
            raise bad_reply(f"paginate.rows: {self.rows or 'the reply'} is not a list{hint}")
        return rows or []

    def after(self, position: Any, body: Any, url: URL, link_header: str, is_first: bool) -> Any:
        """Returns the position of the next page, or None if this one is the last."""
        if self.by == "page":
            return position + 1 if self.rows_in(body) else None
        found = _next_in(body, self.next, is_first) if self.next else next_link(link_header)
        if found is None or found is False or found == "":
            return None
        if self.by == "cursor" and type(found) in (str, int, float):
            return found
        if not isinstance(found, str):
            raise bad_reply(f"paginate.next: expected a {self.by}, not {urls.as_text(found)}")
        return str(urls.parse(found, "paginate.next", url))


def next_link(header: str) -> str | None:
    for target, parameters in _LINK.findall(header):
        relations = " ".join(map("".join, _RELATION.findall(parameters)))
        if "next" in relations.lower().split():
            return str(target)
    return None


def _next_in(body: Any, path: str, is_first: bool) -> Any:
    """Returns the link or cursor at `path` in a reply, or None if there is none.

    Many a last page leaves it out, so that is a mistake only if something else is in its place.
    """
    found, missing = _find(body, path)
    if missing is None:
        return found
    for key, value in found.items() if isinstance(found, dict) else ():
        name, wanted = (re.sub(r"[\W_]", "", text).lower() for text in (key, missing))
        if name == wanted or (is_first and _may_lead_on(name, value, wanted)):
            raise bad_reply(f"paginate.next: the reply has no '{missing}'; did you mean '{key}'?")
    print(f"The reply has no '{path}', so it is the last page")
    return None


def _may_lead_on(name: str, value: Any, wanted: str) -> bool:
    """Tells whether a key of a reply looks like a way to the next page.

    An only page may still have a way back, a token for a later sync, or a map of cursors.
    """
    if not value or re.search("prev|before|sync", name):
        return False
    is_cursor = "cursor" in name and not isinstance(value, dict)
    return is_cursor or "next" in name or bool(get_close_matches(wanted, [name], cutoff=0.8))


def _find(value: Any, path: str | None) -> tuple[Any, str | None]:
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


def stored(position: Any, first: URL) -> Any:
    """Returns a position in a form that is safe to store, which `restored` reads.

    A link may repeat a secret of the first URL, so each part that they share becomes a number.
    """
    if not isinstance(position, str):
        return position
    numbers = {spelling: number for number, spelling in enumerate(_spellings(first))}
    pattern = "|".join(map(re.escape, sorted(filter(None, numbers), key=len, reverse=True)))
    pieces = re.split(f"({pattern})", position)
    return [numbers[piece] if index % 2 else piece for index, piece in enumerate(pieces)]


def restored(position: Any, first: URL) -> Any:
    if not isinstance(position, list):
        return position
    spellings = _spellings(first)
    return "".join(spellings[piece] if isinstance(piece, int) else piece for piece in position)


def _spellings(url: URL) -> list[str]:
    """Returns each part of a URL in every way that a server might encode it."""
    parts = [(part, unquote(part)) for part in re.split(r"[/?&=@:]", str(url))]
    return [form for part, text in parts for form in (part, text, quote(text), quote_plus(text))]
