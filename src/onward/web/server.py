"""`onward serve`: an engine, with the web application in a thread beside it."""

import logging
import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from onward.engine import run_modes
from onward.engine.bucket_files import check_bucket
from onward.engine.engine import Engine
from onward.engine.housekeeping import pruning_regularly
from onward.engine.signals import noting_signals
from onward.engine.workspace import Workspace
from onward.errors import Refused
from onward.project.accounts import Access, link_to
from onward.project.reader import event_reporter
from onward.project.views import AuditEvent
from onward.rules.records import ONWARD
from onward.web.health import Health

_LOOK_SECONDS = 1
_LAST_REPLIES_SECONDS = 1

_log = logging.getLogger("onward")


def serve(
    workspace: Workspace,
    host: str,
    port: int,
    on_event: Callable[[AuditEvent], None] | None,
    on_start: Callable[[str, str | None], None] | None,
) -> None:
    with ExitStack() as stack:
        signals = stack.enter_context(noting_signals())
        check_bucket(workspace.settings)
        listener = stack.enter_context(_listen(host, port))
        services = stack.enter_context(workspace.open(create=True, surveyed=False))
        up_since = services.now()
        owner = stack.enter_context(services.presence.enter(is_server=True))
        if (
            services.other_hosts
            and not services.settings.has_bucket
            and services.presence.servers()[1:]
        ):
            _log.warning("With no bucket, steps and pages find only the files of their own host.")
        health = Health(None if services.settings.is_postgres else services.ledger.database.name)
        stack.enter_context(_answering(listener, workspace, health))
        services.note_address(address := _address(host, listener.getsockname()[1]))
        if on_start:
            secret = Access(services, ONWARD).first_link()
            on_start(address, secret and link_to(services, secret))
        report = event_reporter(services, on_event)
        stack.enter_context(pruning_regularly(workspace))

        def on_news(engine: Engine) -> None:
            health.beat(engine.trouble)
            report()

        run_modes.serve(services, owner, up_since, signals, on_news)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError, TypeError, ValueError) as error:
        why = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise Refused(f"cannot listen on {host}:{port}: {why}; see --host and --port") from None
    # Connections inherit it. Without it, a reply's body waits 40 ms for its headers' ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _address(host: str, port: int) -> str:
    name = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
    return f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"


@contextmanager
def _answering(listener: socket.socket, workspace: Workspace, health: Health) -> Iterator[None]:
    """The web stack is loaded at the first request, since recovery must not wait for it."""
    stopped, servers = threading.Event(), []

    def answer() -> None:
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        while not waiting.poll(_LOOK_SECONDS * 1000) and not stopped.is_set():
            pass
        if not stopped.is_set():
            from onward.web.app import web_server

            servers.append(web_server(workspace, health, stopped))
            servers[0].should_exit = stopped.is_set()
            servers[0].run([listener])

    thread = threading.Thread(target=answer, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        for server in servers:
            server.should_exit = True
            thread.join(_LAST_REPLIES_SECONDS)
