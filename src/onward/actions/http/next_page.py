"""Finding the position of a list's next page, and putting it in the request."""

import re
from difflib import get_close_matches
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus, unquote

from httpx2 import URL

from onward.actions.http import urls
from onward.actions.http.client import Call
from onward.actions.http.page_rows import find
from onward.actions.http.replies import bad_reply
from onward.errors import StepFailed

_LINK = re.compile(r'<([^>]*)>((?:"[^"]*"|[^,"])*)')
_HAS_MORE = re.compile(r"has_?(more|next(_?page)?)", re.I)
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

    @property
    def is_numbered(self) -> bool:
        return self.by in ("page", "offset")

    def first_position(self, call: Call) -> Any:
        if self.by == "link":
            return str(call.url)
        field, keys = self._place_of_param(call)
        given: Any = getattr(call, field) if field else call.url.params
        for key in keys:
            given = None if given is None else given.get(key)
        if self.by == "cursor":
            return given
        if given is not None and not re.fullmatch(r"[0-9]{1,18}", urls.as_text(given)):
            raise StepFailed(f"paginate.param: '{self.param}' must start as a number, not {given}")
        return int(self.by == "page" if given is None else given)

    def call_at(self, call: Call, position: Any) -> Call:
        if self.by == "link":
            url = URL(position)
            if url.origin != call.url.origin and call.method != "GET":
                raise bad_reply(f"paginate: a {call.method} does not follow a link to {url.host}")
            return call._replace(url=url)
        field, keys = self._place_of_param(call)
        if not field:
            return call._replace(url=urls.with_query(call.url, {self.param: position}))
        body = _with(getattr(call, field), keys, position)
        return call._replace(json=body) if field == "json" else call._replace(form=body)

    def _place_of_param(self, call: Call) -> tuple[str | None, list[str]]:
        """Returns the body that takes `param` (None for the query), and the keys to it there."""
        for field, body in {"json": call.json, "form": call.form}.items():
            if isinstance(body, dict) and self.param in body:
                return field, [self.param]
        *outer, _ = keys = self.param.split(".")
        if outer and isinstance(call.json, dict) and self.param not in call.url.params:
            holder: Any = call.json
            for key in outer:
                holder = holder.get(key) if isinstance(holder, dict) else None
            is_graphql = outer == ["variables"] and "query" in call.json and holder is None
            if isinstance(holder, dict) or is_graphql:
                return "json", keys
        return None, [self.param]

    def number_after(self, position: int, rows: int) -> int | None:
        """A short page is not taken for the last, since a service may lower the size asked for."""
        return position + (rows if self.by == "offset" else 1) if rows else None

    def require_last(self, body: Any) -> None:
        """Fails if a page that leads nowhere says that there are more."""
        beside_next = find(body, (self.next or "").rpartition(".")[0])[0]
        for part in (body, beside_next):
            for key, value in part.items() if isinstance(part, dict) else ():
                if value is True and _HAS_MORE.fullmatch(key):
                    raise bad_reply(f"paginate: '{key}' is true, but no next page was found")

    def after(self, position: Any, body: Any, url: URL, link_header: str, is_first: bool) -> Any:
        """Returns the link or cursor of the next page, or None if this one is the last."""
        found = _next_in(body, self.next, is_first) if self.next else next_link(link_header)
        if found is None or found is False or found == "":
            return None
        if self.by == "cursor" and type(found) in (str, int, float):
            return found
        if not isinstance(found, str):
            raise bad_reply(f"paginate.next: expected a {self.by}, not {urls.as_text(found)}")
        return str(urls.parse(found, "paginate.next", url))


def _with(body: dict[str, Any], keys: list[str], value: Any) -> dict[str, Any]:
    """Returns a copy of a body with a value at those keys, or without the last if that is None."""
    key, *inner = keys
    changed = body | {key: _with(body.get(key) or {}, inner, value) if inner else value}
    if changed[key] is None:
        del changed[key]
    return changed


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
    found, missing = find(body, path)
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
