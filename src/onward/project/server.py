"""`onward serve`: an engine that runs until a signal, with a listener that answers beside it."""

import logging
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from onward.engine import run_modes
from onward.engine.bucket_access import verify_bucket, verify_mirror
from onward.engine.engine import Engine
from onward.engine.pruner import pruning_regularly
from onward.engine.signals import noting_signals
from onward.engine.triggers.fire import Triggers
from onward.engine.workspace import Workspace
from onward.errors import LedgerUnavailable, OnwardError
from onward.project.accounts import Access
from onward.project.health import Health
from onward.project.heartbeat import beating
from onward.project.reader import event_reporter
from onward.project.views import AuditEvent
from onward.project.webhooks import Webhooks
from onward.rules.records import ONWARD

if TYPE_CHECKING:
    from onward.project.open_project import OpenProject

T = TypeVar("T")

# While one thread computes, another waits this long after each system call. Python's own is 5 ms.
_SWITCH_SECONDS = 0.001
_QUIET_SECONDS = 10  # edited files and evaluations leave no event

_log = logging.getLogger("onward")


class Server:
    """A running server, as the threads that answer requests see it.

    Each request borrows a connection to the ledger, and never uses the engine's.
    """

    def __init__(self, workspace: Workspace, health: Health, on_queued: Callable[[], None]) -> None:
        self._workspace = workspace
        self._health = health
        self._on_queued = on_queued
        self.webhooks = Webhooks(workspace, self._queueing)
        self.max_webhook_bytes = workspace.settings.max_webhook_bytes
        self.folder = workspace.folder
        self.public_url = workspace.settings.public_url or ""

    @property
    def complaints(self) -> list[str]:
        """What keeps the engine from its work, in words. There is nothing while it is healthy."""
        return self._health.complaints

    @property
    def has_invalid_resources(self) -> bool:
        return bool(self._workspace.resources and self._workspace.resources.problems)

    @contextmanager
    def open(self) -> Iterator["OpenProject"]:
        """Opens the ledger for one request."""
        from onward.project.open_project import OpenProject  # recovery must not wait for it

        with self._entering(self._workspace.open(record_orphans=False)) as services:
            yield OpenProject(self._workspace, services, self._on_queued)

    def pulse(self, sessions: Collection[str]) -> tuple[object, set[str]]:
        """Returns a value that changes whenever what pages show may have, and the live sessions.

        While the ledger cannot be read, none of them is live.
        """
        try:
            with self._entering(self._workspace.open(record_orphans=False)) as services:
                live = Access(services.ledger, services.address, "").live_sessions(sessions)
                running, revisions = services.ledger.executions.pulse()
                beat = services.clock.now() // (1 if running else _QUIET_SECONDS)  # as logs grow
                return (services.ledger.audit.latest(), revisions, beat), live
        except OnwardError:
            return None, set()

    @contextmanager
    def _queueing(self) -> Iterator[Triggers]:
        with self._entering(self._workspace.submitting()) as submitter:
            yield Triggers(submitter.ledger, submitter, submitter.clock)
        self._on_queued()

    @contextmanager
    def _entering(self, opening: AbstractContextManager[T]) -> Iterator[T]:
        if not self._health.has_ledger:
            raise LedgerUnavailable("the ledger was removed or replaced; restart the server")
        with ExitStack() as stack:
            try:
                opened = stack.enter_context(opening)
            except (OnwardError, OSError) as error:
                # Not the caller's mistake, and the caller may be unknown, so it gets no details.
                raise LedgerUnavailable("the ledger is busy, or cannot be read") from error
            yield opened


class Listener(NamedTuple):
    """A front end that has taken its address. It answers requests while `answering` is entered."""

    address: str
    answering: Callable[[Server], AbstractContextManager[None]]


def serve(
    workspace: Workspace,
    listening: AbstractContextManager[Listener],
    on_event: Callable[[AuditEvent], None] | None,
    on_start: Callable[[str, str | None], None] | None,
) -> None:
    with ExitStack() as stack:
        signals = stack.enter_context(noting_signals())
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_SECONDS)
        verify_bucket(workspace.settings)
        verify_mirror(workspace.folder, workspace.settings)
        listener = stack.enter_context(listening)
        services = stack.enter_context(workspace.open(create=True, record_orphans=False))
        up_since = services.clock.now()
        owner = stack.enter_context(services.as_engine(is_server=True))
        if (
            services.other_hosts
            and not services.settings.has_bucket
            and services.engines.servers()[1:]
        ):
            _log.warning("With no bucket, steps and pages find only the files of their own host.")
        if workspace.folder.is_symlink() and Path(services.state_dir).is_relative_to(
            workspace.folder.resolve()
        ):
            _log.warning(
                "The state is kept inside the release that %s leads to, so the next release would "
                "start without it. Set stateDir to a folder outside.",
                workspace.folder,
            )
        health = Health(None if services.settings.is_postgres else services.ledger.database.name)
        stack.enter_context(listener.answering(Server(workspace, health, services.tell_of_queue)))
        services.address.note(listener.address)
        if on_start:
            access = Access(services.ledger, services.address, ONWARD)
            secret = access.first_link()
            on_start(listener.address, secret and access.link_to(secret))
        report = event_reporter(services.ledger, on_event)
        stack.enter_context(
            pruning_regularly(workspace.settings.retention, partial(_prune, workspace))
        )

        stack.enter_context(
            beating(workspace.settings.heartbeat_url, lambda: not health.complaints)
        )

        def on_news(engine: Engine) -> None:
            health.beat(engine.complaints)
            report()

        assert workspace.resources
        run_modes.serve(services, owner, workspace.resources, up_since, signals, on_news)


def _prune(workspace: Workspace, age_seconds: float) -> None:
    with workspace.open(record_orphans=False) as services:
        services.pruner.prune(age_seconds, ONWARD)
