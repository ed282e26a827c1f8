"""Reading an HTTP reply within the limits on size, and wording the failures that it causes."""

import json
import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from httpx2 import Headers, RequestError, Response

from onward.core.iso_times import with_zone
from onward.errors import StepFailed

_MAX_BYTES = 20_000_000
_SHOWN_BYTES = 50_000  # the keeper cuts a message further, once secrets are masked


def summary(reply: Response) -> dict[str, Any]:
    """Returns a reply's status and headers, less cookies: nothing would mask those credentials."""
    headers = {name: value for name, value in reply.headers.items() if name != "set-cookie"}
    return {"status": reply.status_code, "headers": headers}


def body(reply: Response, name: str) -> Any:
    content = _read(reply, _MAX_BYTES)
    # One that was cut short here is far over the limit on outputs, so nobody will see it.
    if _type(reply).endswith(("/json", "+json")) and len(content) <= _MAX_BYTES:
        return _parsed(reply, content, name) if content.strip() else None
    return _text(reply, content)


def json_body(reply: Response, name: str) -> Any:
    """Reads a reply's body as JSON, whatever type it claims to be."""
    if len(content := _read(reply, _MAX_BYTES)) > _MAX_BYTES:
        raise StepFailed(f"the reply to {name} is over the limit of 20 MB")
    return _parsed(reply, content, name)


def parse_json(content: bytes | str) -> Any:
    """Parses JSON, and raises ValueError even for NaN, infinity or too deep a nesting."""
    try:
        return json.loads(content, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def bad_reply(message: str) -> StepFailed:
    return StepFailed(message, causes=["BadReply"])


def quoted(data: Any) -> str:
    """Returns the data of a reply as one line, for a message."""
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return " ".join(text[:_SHOWN_BYTES].splitlines())


def unexpected(reply: Response, name: str, remark: str) -> StepFailed:
    content = b""
    with suppress(RequestError):
        content = _read(reply, _SHOWN_BYTES)
    status = f"{reply.status_code} {reply.reason_phrase}".strip()
    return StepFailed(
        f"{name} answered {status}{remark}{_excerpt(reply, content)}",
        causes=[reply.status_code],
        retry_after_seconds=retry_after(reply.headers, datetime.now(UTC)),
    )


def retry_after(headers: Headers, now: datetime) -> float | None:
    """Returns the seconds that Retry-After asks for, by the server's clock where that is known."""
    asked = headers.get("Retry-After", "")
    if re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)?", asked):
        return float(asked)
    if until := http_date(asked):
        return max(0, (until - (http_date(headers.get("Date", "")) or now)).total_seconds())
    return None


def http_date(text: str) -> datetime | None:
    try:
        time = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return with_zone(time, UTC)


def _read(reply: Response, limit: int) -> bytes:
    """Reads a reply's body, but stops soon after `limit` bytes."""
    content = bytearray()
    for chunk in reply.iter_bytes():
        content += chunk
        if len(content) > limit:
            break
    return bytes(content)


def _parsed(reply: Response, content: bytes, name: str) -> Any:
    try:
        return parse_json(content.decode(reply.encoding or "utf-8").removeprefix("\ufeff"))
    except ValueError as error:
        raise bad_reply(
            f"{name} answered {reply.status_code}, but its reply ({_type(reply) or 'of no type'}) "
            f"is not JSON: {error}{_excerpt(reply, content)}"
        ) from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _type(reply: Response) -> str:
    return reply.headers.get("Content-Type", "").partition(";")[0].strip().lower()


def _text(reply: Response, content: bytes) -> str:
    return content.decode(reply.encoding or "utf-8", errors="replace").removeprefix("\ufeff")


def _excerpt(reply: Response, content: bytes) -> str:
    lines = _text(reply, content[:_SHOWN_BYTES]).strip().splitlines()
    return f": {' '.join(map(str.strip, lines))}" if lines else ""
