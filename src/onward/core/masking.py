"""Keeping the values of secrets out of all that is stored."""

import json
import os
import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus

_SHORTEST_PART = 8  # a shorter piece of a secret would match ordinary text
_RESERVED = "!#$%&'()*+,/:;=?@[]"
_LEFT_IN_A_URL = ("", "/", _RESERVED, _RESERVED + "\\^|", _RESERVED + "\\^|`{}")  # clients differ
_URL = re.compile(r"[\w+.-]+://(?:(?:[^/?#:]*:)?([^/?#]*)@)?[^/?#]*([^?#]*)\??([^#]*)")
_ESCAPED_BY_GO = {ord(char): f"\\u{ord(char):04x}" for char in "&<>\u2028\u2029"}


class Mask:
    """Replaces the values of secrets in bytes, text or JSON.

    It knows each value as it is and in the usual encodings, such as those of URLs and JSON. Where
    two forms start at the same place, it replaces the longer.
    """

    def __init__(self, shown_as: Mapping[str, str]) -> None:
        """`shown_as` maps each secret value to the text that is shown in its place."""
        self._shown = {
            os.fsencode(form): shown.encode()
            for value, shown in shown_as.items()
            for form in _forms(value)
            if form.strip()
        }
        longest_first = sorted(self._shown, key=len, reverse=True)
        self._pattern = self._shown and re.compile(b"|".join(map(re.escape, longest_first)))

    def __bool__(self) -> bool:
        return bool(self._shown)

    def on_bytes(self, data: bytes) -> bytes:
        if self._pattern and any(form in data for form in self._shown):
            return self._pattern.sub(lambda found: self._shown[found[0]], data)
        return data

    def on_text(self, text: str) -> str:
        return self.on_bytes(text.encode(errors="replace")).decode(errors="replace")

    def on_json(self, text: str) -> str:
        """Masks JSON text so that it stays JSON: a number that holds a secret becomes text."""

        def masked(value: Any) -> Any:
            if value is None or isinstance(value, bool):
                return value
            return value if (shown := self.on_text(str(value))) == str(value) else shown

        return json.dumps(map_leaves(masked, json.loads(text)), ensure_ascii=False)

    def undecided_from(self, data: bytes) -> int:
        """Returns the index of the tail that more data could make into a secret."""
        cut = min((_start_of_partial(form, data) for form in self._shown), default=len(data))
        if self._pattern and cut < len(data):
            spans = (found.span() for found in self._pattern.finditer(data))
            return next((start for start, end in spans if start < cut < end), cut)
        return cut


class MaskedStream:
    """Masks data that comes in several writes, between which a secret may be split.

    It holds back any tail that could be the start of a secret, until `feed` or `rest` decides it.
    """

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        cut = self._mask.undecided_from(data)
        self._held = data[cut:]
        return self._mask.on_bytes(data[:cut])

    def rest(self) -> bytes:
        held, self._held = self._held, b""
        return self._mask.on_bytes(held)


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {change(key): map_leaves(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(change, item) for item in value]
    return change(value)


def _start_of_partial(form: bytes, data: bytes) -> int:
    start = data.find(form[:1], max(0, len(data) - len(form) + 1))
    while start >= 0 and not form.startswith(data[start:]):
        start = data.find(form[:1], start + 1)
    return len(data) if start < 0 else start


def _forms(value: str) -> Iterator[str]:
    """Yields a value as it is, and as a URL, JSON, a traceback or Base64 would show it."""
    for text in {value, value.strip(), *_parts_of_url(value.strip())}:
        raw = os.fsencode(text)
        yield from (text, repr(text)[1:-1], repr(raw)[2:-1])
        twice = quote(quote(raw, safe=""))
        for form in {quote_plus(raw), twice, *(quote(raw, safe=safe) for safe in _LEFT_IN_A_URL)}:
            yield from (form, re.sub("%[0-9A-F]{2}", lambda found: found[0].lower(), form))
        for form in {json.dumps(text, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False)}:
            yield from (form, form.replace("/", "\\/"), form.translate(_ESCAPED_BY_GO))
    raw = os.fsencode(value)
    encoded = [b64encode(raw[skip:][: (len(raw) - skip) // 3 * 3]).decode() for skip in range(3)]
    parts = [*encoded, *map(str.strip, value.splitlines())]
    yield from (part for part in parts if len(part) >= _SHORTEST_PART)


def _parts_of_url(value: str) -> set[str]:
    """Returns what a server may echo of a URL: password or lone user, segments and query values."""
    if not (url := _URL.match(value)):
        return set()
    password, path, query = url.groups("")
    parts = [password, *path.split("/"), *(pair.split("=", 1)[-1] for pair in query.split("&"))]
    forms = {form for part in parts for form in (part, unquote(part), unquote_plus(part))}
    return {form for form in forms if len(form) >= _SHORTEST_PART}
