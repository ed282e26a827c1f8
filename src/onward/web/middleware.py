"""What holds for every request: a bounded body, a turn, and a reply that is safe in a browser."""

import asyncio
from contextlib import ExitStack

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onward.web.errors import BUSY, RETRY_AFTER, problem

MAX_BODY_BYTES = 1_000_000
IS_UNREAD = "onward.is_unread"
"""The key in a request's scope that tells whether a webhook's body was too long to read."""

_HOOKS = "/hooks/"
_VERIFIED_BYTES = 25 * 2**20
"""The most that GitHub and GitLab send. So much is read to check the signature of a refusal."""
_LARGE_AT_ONCE = 4
_AT_ONCE = {_HOOKS: 16, "/healthz": 1, "": 8}
"""Requests by the start of their path, so that slow pages hold up no webhook and no probe."""
_TURN_SECONDS = 20
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Reads a request whole, and lets it wait for its turn. Only then may it use the ledger."""

    def __init__(self, app: ASGIApp, max_webhook_bytes: int) -> None:
        self._app = app
        self._most_hook_bytes = max(max_webhook_bytes, _VERIFIED_BYTES)
        self._large_bodies = asyncio.Semaphore(_LARGE_AT_ONCE)
        self._lanes = {start: asyncio.Semaphore(count) for start, count in _AT_ONCE.items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        turn = ExitStack()

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                turn.close()  # a reply that streams holds no connection
                headers = MutableHeaders(scope=message)
                retry = RETRY_AFTER if message["status"] == 503 else {}
                for name, value in (_HEADERS | retry).items():
                    headers.setdefault(name, value)
            await send(message)

        is_hook = scope["path"].startswith(_HOOKS)
        lane = next((v for k, v in self._lanes.items() if scope["path"].startswith(k)))
        with turn:
            try:
                limit = self._most_hook_bytes if is_hook else MAX_BODY_BYTES
                body = await self._read(Request(scope, receive), limit, turn)
                if body is None and not is_hook:
                    refusal = problem(413, "the body is over the limit of 1 MB")
                    await refusal(scope, receive, send_guarded)
                    return
                await _enter(lane, turn)
            except ClientDisconnect:
                return
            except TimeoutError:
                await problem(503, BUSY)(scope, receive, send_guarded)
                return
            scope[IS_UNREAD] = body is None
            whole = {"type": "http.request", "body": body or b""}
            await self._app(scope, receiving_first(whole, receive), send_guarded)

    async def _read(self, request: Request, limit: int, turn: ExitStack) -> bytes | None:
        """Returns None for a body that is over the limit."""
        if int(request.headers.get("content-length", 0)) > limit:
            return None
        body = bytearray()
        async for chunk in request.stream():
            if len(body) + len(chunk) > limit:
                return None
            if len(body) <= MAX_BODY_BYTES < len(body) + len(chunk):
                await _enter(self._large_bodies, turn)
            body += chunk
        return bytes(body)


def receiving_first(message: Message, receive: Receive) -> Receive:
    """Puts a message that has been read back in front of the rest, for the next app to read."""
    unread = [message]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again


async def _enter(lane: asyncio.Semaphore, turn: ExitStack) -> None:
    async with asyncio.timeout(_TURN_SECONDS):
        await lane.acquire()
    turn.callback(lane.release)
