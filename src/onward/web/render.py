"""Pages from templates, in which everything is escaped and an unknown name is an error."""

import hashlib
import json
import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import minijinja
from fastapi.responses import HTMLResponse

from onward.project.text import as_text, attempt_name, format_duration
from onward.web.notices import COOKIE
from onward.web.words import as_html, time_tag, without_terminal_codes

PAGE_ROWS = 50

_SHOWN_CHARACTERS, _BRIEF_CHARACTERS = 5000, 60


def url(*parts: str, **query: Any) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    path = "/".join(quote(part, safe="") for part in parts)
    return f"/{path}?{urlencode(given, errors='surrogateescape')}" if given else f"/{path}"


def digest(value: Any) -> str:
    """Stands for a value in a form, so that the reply shows whether it is still the same."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _time(at: datetime | None) -> str:
    return minijinja.safe(time_tag(at)) if at else ""


def _sentence(text: str) -> str:
    is_path = "/" in text.partition(" ")[0]
    return text if is_path else text[:1].upper() + text[1:]


def _printed(value: Any) -> Any:
    if isinstance(value, str) and (clean := without_terminal_codes(value)) != value:
        return clean
    return "" if value is None else NotImplemented


def _took(started: datetime | None, finished: datetime | None, status: str) -> str:
    if started is None or (finished is None and status.upper() != "RUNNING"):
        return ""
    seconds = max(0, ((finished or datetime.now(UTC)) - started).total_seconds())
    return format_duration(seconds if finished else round(seconds))


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    rest = len(text) - _SHOWN_CHARACTERS
    return text if rest <= 0 else f"{text[:_SHOWN_CHARACTERS]}\n… and {rest:,} more characters"


def _brief(value: Any) -> str:
    text = as_text(value)
    return text if len(text) <= _BRIEF_CHARACTERS else f"{text[:_BRIEF_CHARACTERS]}…"


def _size(count: int) -> str:
    power = min((len(str(round(count * 1.0005))) - 1) // 3, 4)  # 999,999 rounds up to 1 MB
    return f"{count / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


class _Fields:
    """A named tuple, which a template would otherwise see as a plain one."""

    def __init__(self, record: tuple[Any, ...]) -> None:
        self._record = record

    def __getattr__(self, name: str) -> Any:
        return _exposed(getattr(self._record, name))


def _exposed(value: Any) -> Any:
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return _Fields(value)
    if isinstance(value, tuple | list):
        return [_exposed(item) for item in value]
    if isinstance(value, dict):
        return {key: _exposed(item) for key, item in value.items()}
    return value


_TEMPLATES = minijinja.Environment(
    loader=minijinja.load_from_path(Path(__file__).with_name("templates")),
    filters={
        "time": _time,
        "shown": _shown,
        "brief": _brief,
        "text": as_text,
        "size": _size,
        "sentence": _sentence,
        "words": lambda message: minijinja.safe(as_html(message or "")),
        "digest": digest,
    },
    globals={"url": url, "took": _took, "attempt_name": attempt_name}
    | {"once": lambda: secrets.token_hex(16)}
    | {"frame": None, "section": None, "is_still": False},
    undefined_behavior="strict",
    finalizer=_printed,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, code: int = 200, **values: Any) -> HTMLResponse:
    page = _TEMPLATES.render_template(template, **_exposed(values))
    response = HTMLResponse(page.encode(errors="replace"), code)
    if values.get("frame") and values["frame"].notice:
        response.delete_cookie(COOKIE)
    return response
