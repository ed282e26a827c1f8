"""Asking a server, and knowing what may be asked again when no reply comes."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2

from onward.cli.output import one_line, say
from onward.errors import Conflict, LedgerUnavailable, NotFound, Refused, Unsyncable
from onward.project.problems import InvalidDefinition
from onward.project.text import COMMAND_AGENT

T = TypeVar("T")

PATIENCE_SECONDS = 300
"""How long a command that has begun its work waits for a server that is away."""

_PAGE = 1000
_CONNECT_SECONDS = 10
_REPLY_SECONDS = {"GET": 200, "POST": 900}  # a cancel is answered once its processes are gone
_IDLE_SECONDS = 2  # less than the server's, which could close a connection under a request
_NEVER_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


class Unanswered(LedgerUnavailable):
    """The request may have arrived, and have been carried out."""


class _InvalidThere(InvalidDefinition):
    def __init__(self, text: str) -> None:
        Refused.__init__(self, text)


# By name, the kinds of error that commands tell apart.
_KINDS: dict[str, Callable[[str], Exception]] = {
    "InvalidDefinition": _InvalidThere,
    **{kind.__name__: kind for kind in (Unsyncable, Conflict, NotFound, Refused)},
}


def path_of(*parts: str) -> str:
    """Refuses an id or a name that would lead to another route."""
    for part in parts:
        if "/" in part or not part.strip("."):
            raise NotFound(f"the server has nothing by the name '{part}'")
    return "/".join(quote(part, safe="") for part in parts)


def looks() -> Iterator[None]:
    """Paces a loop that follows something: the longer it lasts or a look takes, the rarer."""
    began = time.monotonic()
    while True:
        before = time.monotonic()
        yield
        now = time.monotonic()
        time.sleep(max(0.05, min((now - began) / 10, 1), min((now - before) * 4, 5)))


class Connection:
    """Sends the token to one address alone: it follows no redirect, and no link of a reply."""

    def __init__(self, address: str, token: str) -> None:
        self._address = _valid_address(address)
        if not (token := token.strip()):
            raise Refused("ONWARD_SERVER needs ONWARD_TOKEN; `onward tokens create` makes one")
        if not re.fullmatch("[!-~]+", token):
            raise Refused("ONWARD_TOKEN has a space, or another character that no token has")
        try:
            self._client = httpx2.Client(
                base_url=f"{self._address}/api/v1/",
                headers={"Authorization": f"Bearer {token}", "User-Agent": COMMAND_AGENT},
                limits=httpx2.Limits(keepalive_expiry=_IDLE_SECONDS),
                follow_redirects=False,
            )
        except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
            raise Refused(f"cannot use the proxy or certificates that are set: {error}") from None
        self._has_answered = False
        self._away_since: float | None = None

    def get(self, path: str, query: Mapping[str, Any] | None = None) -> Any:
        with self._asking("GET", path, query) as reply:
            return self._json_in(reply)

    def all(
        self, path: str, query: Mapping[str, Any] | None = None, limit: int | None = None
    ) -> list[Any]:
        """Returns the items of every page, or the first so many."""
        items, cursor = list[Any](), None
        while True:
            size = min(_PAGE, limit - len(items)) if limit else _PAGE
            page = {**(query or {}), "limit": size, "cursor": cursor}
            with self._asking("GET", path, page) as reply:
                items += self._json_in(reply)
            if "next" not in reply.links or len(items) == limit:
                return items
            cursor = httpx2.URL(reply.links["next"]["url"]).params["cursor"]

    def download(self, path: str, query: Mapping[str, Any]) -> Iterator[bytes]:
        with self._asking("GET", path, query) as reply:
            if reply.headers.get("Content-Type") != "application/octet-stream":
                raise self._not_onward(reply)
            yield from reply.iter_bytes()

    def post(
        self,
        path: str,
        body: Mapping[str, Any] | None = None,
        *,
        query: Mapping[str, Any] | None = None,
        key: str | None = None,
        counts_once: bool = False,
    ) -> Any:
        """If its reply is lost, it is sent again only if it has a `key`, or else `counts_once`."""
        if not self._has_answered:  # so that a wrong address leaves no doubt of what was done
            self.get("pools", {"limit": 1})
        send = partial(self._post_once, path, body, query, key)
        try:
            return send()
        except Unanswered as error:
            if not (key or counts_once):
                raise _in_doubt(error) from None
        try:
            return self.patiently(send)
        except LedgerUnavailable as error:
            raise _in_doubt(error) from None

    def patiently(self, ask: Callable[[], T]) -> T:
        """Asks until the server answers. It is only for what is safe to repeat."""
        while True:
            with self.outlasting_outage():
                return ask()

    @contextmanager
    def outlasting_outage(self) -> Iterator[None]:
        """Ends the block with a pause if the server is away, unless that has lasted too long."""
        try:
            yield
        except LedgerUnavailable as error:
            if self._away_since is None:
                self._away_since = time.monotonic()
                say(f"Waiting for up to {PATIENCE_SECONDS // 60} minutes, since {error}.")
            if (away := time.monotonic() - self._away_since) > PATIENCE_SECONDS:
                raise
            time.sleep(min(0.1 + away / 4, 2))
        else:
            self._away_since = None

    def _post_once(
        self,
        path: str,
        body: Mapping[str, Any] | None,
        query: Mapping[str, Any] | None,
        key: str | None,
    ) -> Any:
        headers = {"Content-Type": "application/json"} | ({"Idempotency-Key": key} if key else {})
        content = None if body is None else json.dumps(body)
        with self._asking("POST", path, query, content=content, headers=headers) as reply:
            return None if reply.status_code == 204 else self._json_in(reply)

    @contextmanager
    def _asking(
        self, method: str, path: str, query: Mapping[str, Any] | None, **more: Any
    ) -> Iterator[httpx2.Response]:
        given = {name: value for name, value in (query or {}).items() if value is not None}
        timeout = httpx2.Timeout(_REPLY_SECONDS[method], connect=_CONNECT_SECONDS)
        try:
            request = self._client.build_request(
                method, path, params=given, timeout=timeout, **more
            )
            with closing(self._client.send(request, stream=True)) as reply:
                if not reply.is_success:
                    raise self._error_in(reply)
                yield reply
        except httpx2.InvalidURL as error:
            raise Refused(f"this cannot be sent to a server: {error}") from None
        except _NEVER_CONNECTED as error:
            raise LedgerUnavailable(f"{self._address} cannot be reached ({_why(error)})") from None
        except httpx2.RequestError as error:
            raise Unanswered(f"{self._address} gave no reply ({_why(error)})") from None
        self._has_answered = True

    def _json_in(self, reply: httpx2.Response) -> Any:
        try:
            return json.loads(reply.read())
        except ValueError:
            raise self._not_onward(reply) from None

    def _error_in(self, reply: httpx2.Response) -> Exception:
        problem = None
        if reply.headers.get("Content-Type") == "application/problem+json":
            with suppress(ValueError):
                problem = json.loads(reply.read())
        if not (isinstance(problem, dict) and "detail" in problem):
            return self._not_onward(reply)
        status, detail = reply.status_code, problem["detail"]
        if status == 401:
            return Refused(f"{self._address} does not know the token in ONWARD_TOKEN")
        if known := [name for name in problem.get("kinds", ()) if name in _KINDS]:
            return _KINDS[known[0]](detail)
        if status in (408, 503):
            return LedgerUnavailable(detail)
        return Unanswered(detail) if reply.is_server_error else Refused(detail)

    def _not_onward(self, reply: httpx2.Response) -> Exception:
        """Describes a reply of something else, such as a proxy whose server is starting."""
        said = f"{self._address} answered {reply.status_code}"
        if reply.has_redirect_location:
            target = one_line(reply.headers["Location"].partition("/api/v1")[0].partition("?")[0])
            return LedgerUnavailable(f"{said}, and a redirect is not followed (to {target})")
        kind = LedgerUnavailable if reply.is_client_error else Unanswered
        return kind(f"{said}, and not as an Onward server does")


def _valid_address(text: str) -> str:
    """A bad one is not shown, since it may hold the token."""
    with suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(text.strip())
        is_plain = not (url.userinfo or url.query or url.fragment) and (url.port or 0) < 2**16
        if url.scheme in ("http", "https") and url.host.encode("idna") and is_plain:
            return str(url).rstrip("/").removesuffix("/api/v1")
    raise Refused("ONWARD_SERVER is not an address such as https://onward.example.com")


def _in_doubt(error: Exception) -> Unanswered:
    return Unanswered(f"{error}; it may have been done, so look before you ask again")


def _why(error: httpx2.RequestError) -> str:
    if isinstance(error, httpx2.TimeoutException):
        return "timed out"
    return one_line(re.sub(r"^\[Errno -?\d+\] ", "", str(error)).rstrip("."), 200)
