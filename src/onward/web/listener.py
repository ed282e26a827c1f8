"""The server's socket, and the thread that answers on it beside the engine."""

import select
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from onward.errors import Refused
from onward.project.server import Listener, Server

_BACKLOG = 4096
_UNREAD_REPLY_SECONDS = 60
_LOOK_SECONDS = 1
_LAST_REPLIES_SECONDS = 1


@contextmanager
def listening(host: str, port: int) -> Iterator[Listener]:
    """Takes the port. Connections wait there until the listener is told to answer."""
    with _listen(host, port) as bound:
        yield Listener(_address(host, bound.getsockname()[1]), partial(_answering, bound))


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        bound = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError, TypeError, ValueError) as error:
        why = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise Refused(f"cannot listen on {host}:{port}: {why}; see --host and --port") from None
    # Connections inherit it. Without it, a reply's body waits 40 ms for its headers' ACK.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_REPLY_SECONDS * 1000)
    return bound


def _address(host: str, port: int) -> str:
    name = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
    return f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"


@contextmanager
def _answering(bound: socket.socket, server: Server) -> Iterator[None]:
    """The web stack is loaded at the first request, since recovery must not wait for it."""
    stopped, started = threading.Event(), []

    def answer() -> None:
        waiting = select.poll()
        waiting.register(bound, select.POLLIN)
        while not waiting.poll(_LOOK_SECONDS * 1000) and not stopped.is_set():
            pass
        if not stopped.is_set():
            from onward.web.app import web_server

            started.append(web_server(server, bound, stopped))
            started[0].should_exit = stopped.is_set()
            started[0].run(sockets=[])

    thread = threading.Thread(target=answer, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        for web in started:
            web.stop()
            thread.join(_LAST_REPLIES_SECONDS)
