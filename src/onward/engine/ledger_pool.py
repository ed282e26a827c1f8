"""Keeping connections to the ledger from one call to the next."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from onward.definitions.settings.model import Settings
from onward.engine.wiring import open_ledger
from onward.errors import LedgerUnavailable, OnwardError, Refused
from onward.ledger.backends.base import PATIENCE_SECONDS
from onward.ledger.backends.sqlite import Sqlite
from onward.ledger.backends.sqlite_files import OpenFiles
from onward.ledger.ledger import Ledger
from onward.ledger.migrate import is_current

MAX_IDLE = 8
"""Connections that a process keeps while nobody uses them, over all its projects."""


class _Kept(NamedTuple):
    owner: object
    settings: Settings
    state_dir: str
    ledger: Ledger
    files: OpenFiles | None  # None with PostgreSQL
    stamp: object = None  # of those files, when it was last used

    def is_in_place(self) -> bool:
        files = self.files
        has_files = files is None or (files.reclaim() and files.stamp() == self.stamp)
        return has_files and os.path.isdir(self.state_dir)

    def is_usable(self) -> bool:
        """Tells whether a new connection would reach the same ledger, and accept it."""
        try:
            return self.is_in_place() and is_current(self.ledger.database)
        except OnwardError:
            return False

    def close(self) -> None:
        if isinstance(database := self.ledger.database, Sqlite) and not self.is_in_place():
            database.abandon()
        else:
            database.close()


class _IdleConnections:
    """The idle connections of the whole process, the longest unused first.

    They are in one place because SQLite shares a file's state among all that have it open in a
    process, so one that has gone stale would spoil the new ones of any other project.
    """

    def __init__(self) -> None:
        self._kept: dict[int, _Kept] = {}
        self._lock = threading.RLock()  # a pool may be collected in the midst of any of this

    def take(self, is_wanted: Callable[[_Kept], bool]) -> _Kept | None:
        with self._lock:
            for key, kept in reversed(self._kept.copy().items()):
                if is_wanted(kept) and self._kept.pop(key, None) is not None:
                    return kept
        return None

    def put(self, kept: _Kept) -> None:
        with self._lock:
            self._kept[id(kept)] = kept
            self.close(lambda _: len(self._kept) > MAX_IDLE)

    def close(self, is_meant: Callable[[_Kept], bool]) -> None:
        with self._lock:
            for key, kept in self._kept.copy().items():
                if key in self._kept and is_meant(kept) and self._kept.pop(key, None) is not None:
                    kept.close()

    def before_fork(self) -> None:
        """Closes all, since neither database lets a child use or even close its parent's."""
        self._lock.acquire()
        self.close(lambda _: True)

    def after_fork(self) -> None:
        self._lock.release()


_IDLE = _IdleConnections()
_INHERITED: list[Ledger] = []  # lent when the process forked, so only the parent may close them
os.register_at_fork(
    before=_IDLE.before_fork, after_in_parent=_IDLE.after_fork, after_in_child=_IDLE.after_fork
)


class LedgerPool:
    """Lends a project's connections, each to one caller at a time, from any thread.

    A connection is lent again only if it still leads where a new one would. Idle ones are closed
    by `close`, before a fork, and when the pool is collected or the process exits.
    """

    def __init__(self, project: Path) -> None:
        self._project = project
        self._owner = owner = object()
        self._close_idle: Callable[[], None] = lambda: _IDLE.close(lambda kept: kept.owner is owner)
        weakref.finalize(self, self._close_idle)
        self._turns: dict[int, threading.Lock] = {}  # by process, as a fork may copy a held one

    @contextmanager
    def turn_to_write(self) -> Iterator[None]:
        """Makes threads wait here for each other, where that takes no connection and is fair.

        SQLite's lock goes to whoever happens to try, so many at once would starve an engine.
        """
        turn = self._turns.setdefault(os.getpid(), threading.Lock())
        if not turn.acquire(timeout=PATIENCE_SECONDS):
            raise LedgerUnavailable("the ledger is busy; try again")
        try:
            yield
        finally:
            turn.release()

    @contextmanager
    def lend(self, settings: Settings, *, create: bool) -> Iterator[Ledger]:
        kept, process = self._take(settings), os.getpid()
        ledger = kept.ledger if kept else open_ledger(self._project, settings, create=create)
        kept, is_sound = kept or self._keepable(settings, ledger), True
        try:
            ledger.database.wait_for_locks(PATIENCE_SECONDS)
            yield ledger
        except Refused:
            raise
        except BaseException:
            is_sound = False  # it may have been cut off in the middle of anything
            raise
        finally:
            if os.getpid() != process:
                _INHERITED.append(ledger)
            elif kept:
                kept = kept._replace(stamp=kept.files and kept.files.stamp())
                _IDLE.put(kept) if is_sound else kept.close()
            else:
                ledger.database.close()

    def close(self) -> None:
        """Closes the idle connections. The pool can still be used."""
        self._close_idle()

    def _take(self, settings: Settings) -> _Kept | None:
        while kept := _IDLE.take(lambda kept: kept.owner is self._owner):
            if kept.settings is settings and kept.is_usable():
                kept.ledger.notifications.first_posted = None
                return kept
            kept.close()
        _IDLE.close(lambda kept: not kept.is_in_place())
        return None

    def _keepable(self, settings: Settings, ledger: Ledger) -> _Kept | None:
        """Returns None for the empty ledger in memory, which stands in until there is a file."""
        kept = _Kept(self._owner, settings, str(settings.state_folder(self._project)), ledger, None)
        if settings.is_postgres:
            return kept
        with suppress(OSError):
            path = str(settings.ledger_path(self._project))
            return kept._replace(files=OpenFiles(path, ledger.database.name))
        return None
