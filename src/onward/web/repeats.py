"""A form that is sent twice, as by a double click, is acted on once and leads to one place."""

import asyncio
import hashlib
from urllib.parse import parse_qs

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onward.web.middleware import receiving_first

_KEPT_SECONDS = 60
_KEPT_FORMS = 1000
_REDIRECT = 303


class Repeats:
    """Gives a repeat the redirect that the first got. The field `once` tells forms apart."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._replies: dict[bytes, asyncio.Future[list[Message]]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST" or scope["path"].startswith(("/api/", "/hooks/")):
            await self._app(scope, receive, send)
            return
        request = await receive()  # `Guard` has read it whole
        sent = scope["path"], scope["query_string"], request["body"]
        key, reply = hashlib.sha256(repr(sent).encode()).digest(), list[Message]()

        async def note(message: Message) -> None:
            reply.append(message)

        if key in self._replies:
            reply += await asyncio.shield(self._replies[key])
        if not reply:
            loop = asyncio.get_running_loop()
            first = loop.create_future()
            if "once" in parse_qs(request["body"].decode("latin-1")) and self._has_room:
                self._replies[key] = first
                loop.call_later(_KEPT_SECONDS, self._replies.pop, key, None)
            try:
                await self._app(scope, receiving_first(request, receive), note)
            finally:
                first.set_result(reply if reply and reply[0]["status"] == _REDIRECT else [])
                for message in reply:
                    await send(dict(message))
            return
        for message in reply:
            await send(dict(message))

    @property
    def _has_room(self) -> bool:
        return len(self._replies) < _KEPT_FORMS
