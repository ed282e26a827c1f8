"""What holds for every request: a bounded body, a turn, and a reply that is safe in a browser."""

import asyncio
from contextlib import ExitStack

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onward.web.errors import BUSY, RETRY_AFTER, problem

MAX_BODY_BYTES = 1_000_000

_AT_ONCE = {"/hooks/": 16, "/healthz": 1, "": 8}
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

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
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

        try:
            body = await _body_within_limit(Request(scope, receive))
        except ClientDisconnect:
            return
        if body is None:
            await problem(413, "the body is over the limit of 1 MB")(scope, receive, send_guarded)
            return
        unread = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        lane = next((v for k, v in self._lanes.items() if scope["path"].startswith(k)))
        with turn:
            try:
                async with asyncio.timeout(_TURN_SECONDS):
                    await lane.acquire()
            except TimeoutError:
                await problem(503, BUSY)(scope, receive, send_guarded)
                return
            turn.callback(lane.release)
            await self._app(scope, receive_again, send_guarded)


async def _body_within_limit(request: Request) -> bytes | None:
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            return None
    return bytes(body)
