"""Building a URL so that the values in it stay text."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode

from httpx2 import URL, InvalidURL

from onward.errors import StepFailed

_HAS_PATH = re.compile(r"[^/]*//[^/?#]*[/?#]")
_ENDS_CREDENTIALS = re.compile(r"[^/?#]*@")
_PART_OF_HOST = re.compile(r"[\w.:\[\]-]*")


def join_pieces(pieces: Sequence[Any]) -> str:
    """Joins a URL from pieces that alternate between written text and a template's values.

    A value is percent-encoded, unless it starts the URL or is part of its host.
    """
    url = pieces[0].lstrip()
    for at in range(1, len(pieces), 2):
        value, written = pieces[at : at + 2]
        if value is None:
            raise StepFailed(f"url: the value after '{url}' is null")
        text = as_text(value)
        if not url:
            url = text.strip()
            url += written.removeprefix("/") if url.endswith("/") else written
        elif _HAS_PATH.match(url):
            is_segment = url.endswith("/") and written.strip()[:1] in "/?#" and "?" not in url
            if is_segment and text in ("", ".", ".."):
                raise StepFailed(f"url: '{text}' after '{url}' would lead to another path")
            url += quote(text, safe="") + written
        elif "//" in url and _ENDS_CREDENTIALS.match("".join(pieces[at + 1 :: 2])):
            url += quote(text, safe="") + written
        elif _PART_OF_HOST.fullmatch(text):
            url += text + written
        else:
            raise StepFailed(
                f"url: '{text}' cannot be part of a host's name; "
                "to join two parts of a URL as they are, write {{ first ~ second }}"
            )
    return str(url.rstrip())


def parse(text: str, field: str, base: URL | None = None) -> URL:
    try:
        url = base.join(text) if base else URL(text)
        is_whole = url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 1 << 16
        url.raw_host.decode().encode("idna")  # as connecting will
    except (InvalidURL, ValueError):
        is_whole = False
    if not is_whole:
        raise StepFailed(f"{field}: '{text}' is not a valid http:// or https:// URL")
    return url


def with_query(url: URL, query: Mapping[str, Any]) -> URL:
    """Sets parameters in a URL. The others keep their spelling, which may be signed."""
    if not (added := urlencode(pairs(query, "query"), quote_via=quote)):
        return url
    written = filter(None, url.query.decode().split("&"))
    kept = [pair for pair in written if query.get(unquote_plus(pair.partition("=")[0])) is None]
    return url.copy_with(query="&".join([*kept, added]).encode())


def pairs(values: Mapping[str, Any], field: str) -> list[tuple[str, str]]:
    """Flattens a mapping into names and texts. A list repeats its name, and null leaves it out."""
    found = []
    for name, value in values.items():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, dict | list):
                raise StepFailed(f"{field}.{name}: expected text; for JSON, add | tojson")
            if each is not None:
                found.append((name, as_text(each)))
    return found


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
