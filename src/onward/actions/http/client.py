"""Sending a request once, and telling what may have come of it when that fails."""

import os
import re
import ssl
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from typing import Any, NamedTuple

import httpx2
from httpx2 import URL, Headers, Response

from onward.actions.http import bodies, replies, urls
from onward.actions.http.condition import Condition
from onward.errors import StepFailed

_CONNECT_SECONDS = 30
_MAX_REDIRECTS = 20
_NEVER_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_DEFAULT_HEADERS = {"Accept": "*/*", "Accept-Encoding": "gzip", "User-Agent": "onward"}
# Any other header of the step's may be a credential.
_FOR_ANY_ORIGIN = ("accept", "accept-encoding", "user-agent", "range", "if-range")


class Call(NamedTuple):
    """One request as the step states it, with the statuses that it expects in reply."""

    name: str  # for messages; its URL is spelt as it was given, so that a secret in it is masked
    method: str
    url: URL
    headers: Mapping[str, Any]
    key: str
    json: Any = None
    form: Mapping[str, Any] | None = None
    expect: Collection[int] = ()
    file: str | None = None
    files: Mapping[str, Any] | None = None
    condition: Condition | None = None


class Client:
    """Sends the requests of one attempt, and gives the step's headers only to the origin `home`.

    It knows whether anything has been sent yet, and so whether a failure is harmless. It is not
    kept for another attempt: on an older connection, a request could be lost without a sign.
    """

    def __init__(self, home: URL, silence_seconds: float | None) -> None:
        self._home = home.origin
        self._has_sent = False
        self._client = httpx2.Client(
            verify=_tls(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")),
            timeout=httpx2.Timeout(silence_seconds, connect=_CONNECT_SECONDS),
        )

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def send(self, call: Call) -> Iterator[Response]:
        """Sends a request and yields its reply, unread. An unexpected status raises StepFailed."""
        with closing(self._follow(call)) as reply:
            status = reply.status_code
            if not (status in call.expect if call.expect else reply.is_success):
                raise replies.unexpected(reply, call.name, self._remark(call, reply))
            try:
                yield reply
            except httpx2.RequestError as error:
                message = f"{call.name} answered {status}, but its reply broke off ({_why(error)})"
                raise StepFailed(message, causes=["NoReply"]) from None

    def _follow(self, call: Call) -> Response:
        for _ in range(_MAX_REDIRECTS + 1):
            reply = self._send_once(call)
            is_wanted = reply.status_code in call.expect
            if is_wanted or not reply.has_redirect_location or call.method not in ("GET", "HEAD"):
                return reply
            reply.close()
            target = urls.parse(reply.headers["Location"], f"{call.name} redirects", call.url)
            call = call._replace(url=target)
        raise StepFailed(f"{call.name} redirects more than {_MAX_REDIRECTS} times")

    def _send_once(self, call: Call) -> Response:
        try:
            with ExitStack() as opened:
                request = _request(call, opened, is_home=call.url.origin == self._home)
                reply = self._client.send(request, stream=True)
        except _NEVER_CONNECTED as error:
            message = f"{call.name} never connected ({_why(error)})"
            raise StepFailed(message, causes=["NoReply"], is_harmless=not self._has_sent) from None
        except httpx2.RequestError as error:
            raise StepFailed(
                f"{call.name} was sent, but no reply came ({_why(error)}); "
                "it may have had its effect",
                causes=["NoReply"],
            ) from None
        self._has_sent = True
        return reply

    def _remark(self, call: Call, reply: Response) -> str:
        if reply.has_redirect_location:
            return f", to {reply.headers['Location']}; a {call.method} is never redirected"
        if reply.url.origin != self._home:
            return " from another origin, which is not sent the step's headers"
        if reply.is_error and reply.headers.get("Idempotent-Replayed") == "true":
            if reply.is_server_error:
                return ", replayed for its idempotency key; it may have had its effect"
            return ", replayed for its idempotency key; only a retry with a new key gets past it"
        return ", which 'expect' does not list" if reply.is_success else ""


def _request(call: Call, opened: ExitStack, *, is_home: bool) -> httpx2.Request:
    headers = Headers(_DEFAULT_HEADERS, encoding="utf-8")
    content_type, body = _body(call, opened)
    if content_type:
        headers["Content-Type"] = content_type
    own = [(name, _header(f"headers.{name}", v)) for name, v in urls.pairs(call.headers, "headers")]
    headers.update(Headers(own, encoding="utf-8"))
    if "idempotency-key" not in map(str.lower, call.headers):  # a step can only set it to null
        headers["Idempotency-Key"] = _header("idempotencyKey", call.key)
    if not is_home:
        shared = [(name, value) for name, value in headers.items() if name in _FOR_ANY_ORIGIN]
        return httpx2.Request(call.method, call.url, headers=Headers(shared, encoding="utf-8"))
    return httpx2.Request(call.method, call.url, headers=headers, **body)


def _body(call: Call, opened: ExitStack) -> tuple[str | None, dict[str, Any]]:
    if call.file is not None:
        return bodies.from_file(call.file, opened)
    if call.files:
        return bodies.from_parts(call.form or {}, call.files, opened)
    return (None, {"json": call.json}) if call.form is None else bodies.from_form(call.form)


def _header(field: str, value: str) -> str:
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value := value.strip()):
        raise StepFailed(f"{field}: a header cannot hold a line break or a control character")
    return value


def _why(error: httpx2.RequestError) -> str:
    return "timed out" if isinstance(error, httpx2.TimeoutException) else str(error).rstrip(".")


@cache
def _tls(*trusted: str | None) -> ssl.SSLContext:
    """Loads the certificate authorities once, since that takes longer than most requests.

    The library reads SSL_CERT_FILE and SSL_CERT_DIR itself. `trusted` has them as the cache's key.
    """
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise StepFailed(f"cannot read the certificates in {trusted[0]}: {error}") from None
