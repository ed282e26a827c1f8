"""Letting in no more clients than there are descriptors to spare, and none that dawdles."""

import asyncio
import math
import resource
import socket
import time
from contextlib import suppress
from email.utils import formatdate
from http import HTTPStatus
from typing import Any

import h11
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from onward.web.errors import BUSY, RETRY_AFTER, problem

_MOST_CLIENTS = 512
_SHARE_OF_DESCRIPTORS = 3 / 8  # each client may hold a file too, which leaves a quarter
_HEAD_SECONDS = 10
_REQUEST_SECONDS = 30
_CROWDED_REQUEST_SECONDS = 2
_ROOM_SECONDS = 10
_LOOK_SECONDS = 1
_CROWDED_LOOK_SECONDS = 0.02


class _Client(H11Protocol):
    """One connection, which knows for how long the server has waited for its request."""

    def __init__(self, server: "WebServer") -> None:
        super().__init__(server.config, server.server_state, {})
        self._server = server
        self._ready_at = time.monotonic()

    def handle_events(self) -> None:
        super().handle_events()
        if self.cycle and self._server.is_crowded:
            self.cycle.keep_alive = False

    def on_response_complete(self) -> None:
        self._ready_at = time.monotonic()
        super().on_response_complete()

    @property
    def seconds_owing(self) -> float:
        """For how long it has owed a request, or the rest of one."""
        is_owing = self.conn.their_state in (h11.IDLE, h11.SEND_BODY)
        return time.monotonic() - self._ready_at if is_owing else 0

    @property
    def is_overdue(self) -> bool:
        is_in_head = self.conn.their_state is h11.IDLE
        return self.seconds_owing > (_HEAD_SECONDS if is_in_head else _REQUEST_SECONDS)

    def turn_away(self, status: int, detail: str) -> None:
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE) and not self.transport.is_closing():
            self.transport.write(_last_reply(status, detail))
        if self.cycle:
            self.cycle.disconnected = True
        self.transport.close()


class WebServer(uvicorn.Server):
    """Accepts connections itself, since asyncio would accept until no descriptor is left.

    While it is full, newcomers wait in the system's queue, which costs this process nothing.
    """

    def __init__(self, config: uvicorn.Config, bound: socket.socket) -> None:
        super().__init__(config)
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        spare = _MOST_CLIENTS if limit == resource.RLIM_INFINITY else limit * _SHARE_OF_DESCRIPTORS
        self._most_clients = int(min(spare, _MOST_CLIENTS))
        self._bound = bound
        self._clients: set[Any] = self.server_state.connections
        self._loop: asyncio.AbstractEventLoop | None = None
        self._stopped = asyncio.Event()
        self._full_since = math.inf

    @property
    def is_crowded(self) -> bool:
        return len(self._clients) > self._most_clients / 2

    def stop(self) -> None:
        """Ends `run`. Any thread may call it."""
        self.should_exit = True
        with suppress(RuntimeError):  # it has ended already
            if self._loop:
                self._loop.call_soon_threadsafe(self._stopped.set)

    async def main_loop(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._bound.setblocking(False)
        accepting = asyncio.create_task(self._accept(self._loop))
        while not await self.on_tick(0):  # which also sets the header `Date`
            for client in [client for client in self._clients if client.is_overdue]:
                client.turn_away(408, "the request did not arrive in time")
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), _LOOK_SECONDS)
        accepting.cancel()

    async def _accept(self, loop: asyncio.AbstractEventLoop) -> None:
        while True:
            try:
                connection, _ = await loop.sock_accept(self._bound)
                await self._admit(loop, [connection, *self._others_that_fit()])
            except OSError:  # out of descriptors, or the client has gone
                await asyncio.sleep(_CROWDED_LOOK_SECONDS)

    def _others_that_fit(self) -> list[socket.socket]:
        others: list[socket.socket] = []
        with suppress(OSError):
            while len(self._clients) + len(others) + 1 < self._most_clients:
                others.append(self._bound.accept()[0])
        return others

    async def _admit(self, loop: asyncio.AbstractEventLoop, waiting: list[socket.socket]) -> None:
        if await self._find_room():
            admitted = (loop.connect_accepted_socket(lambda: _Client(self), c) for c in waiting)
            await asyncio.gather(*admitted, return_exceptions=True)
            return
        with waiting[0] as connection:
            with suppress(BlockingIOError):
                connection.recv(1 << 20)  # closing on unread bytes would reset the connection
            connection.send(_last_reply(503, BUSY))
        await asyncio.sleep(0)

    async def _find_room(self) -> bool:
        """Makes room at the cost of the slowest clients, or waits. False if none comes for long."""
        while len(self._clients) >= self._most_clients:
            slow = [c for c in self._clients if c.seconds_owing > _CROWDED_REQUEST_SECONDS]
            for client in slow:
                client.turn_away(503, BUSY)
            self._full_since = min(self._full_since, time.monotonic())
            if not slow and time.monotonic() > self._full_since + _ROOM_SECONDS:
                return False
            await asyncio.sleep(_CROWDED_LOOK_SECONDS)
        self._full_since = math.inf
        return True


def _last_reply(status: int, detail: str) -> bytes:
    headers = {"Connection": "close", "Date": formatdate(usegmt=True), **RETRY_AFTER}
    reply = problem(status, detail, headers)
    lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}".encode()]
    lines += [b": ".join(header) for header in reply.raw_headers]
    return b"\r\n".join([*lines, b"", bytes(reply.body)])
