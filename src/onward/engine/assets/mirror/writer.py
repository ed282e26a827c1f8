"""Reconciling under a bucket's lease. A thread does all the talking, so no engine waits for it.

Of a disk's processes, the one that locks `.lease` may talk. It also locks `.reconciler` while its
disk has the lease and is not behind the mirror.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from onward.core.attempts import Launch
from onward.definitions.settings.model import Settings
from onward.engine.assets.mirror.bucket_lease import BucketLease
from onward.engine.assets.mirror.copy import Copier
from onward.engine.assets.mirror.entries import Entries
from onward.errors import Conflict, LedgerUnavailable, OnwardError, Refused
from onward.ledger.ledger import Ledger
from onward.runners.liveness import locks
from onward.runners.liveness.engines import Presence
from onward.runners.liveness.fence_writer import FenceWriter

_LOOK_SECONDS = 0.2
_REQUEST_SECONDS = 15
_LEAVING_SECONDS = 30

_log = logging.getLogger("onward")


class Mirror(Presence):
    def __init__(
        self,
        folder: str,
        settings: Settings,
        open_ledger: Callable[[], Ledger],
        on_write: Callable[[], None],
    ) -> None:
        super().__init__(folder)
        bucket = settings.open_bucket(_REQUEST_SECONDS)
        assert bucket
        self.entries = Entries(bucket)
        self.trouble: Exception | None = None
        self.writes = 0
        self._on_write = on_write
        self._settings = settings
        self._open_ledger = open_ledger
        self._fence = f"{folder}/.fence"
        self._lease = FenceWriter(self._fence, settings.lease_duration)
        self._tenure = BucketLease(bucket, self._lease, settings.lease_duration)
        self._thread: threading.Thread | None = None
        self._wake, self._leaving = threading.Event(), threading.Event()
        self._copier: Copier | None = None
        self._talking: int | None = None
        self._current: int | None = None
        self._is_server = self._was_restored = False
        self._said = ""

    @contextmanager
    def enter(self, *, is_server: bool) -> Iterator[str]:
        self._is_server = is_server
        self._leaving.clear()
        with super().enter(is_server=is_server) as name:
            try:
                yield name
            finally:
                self._leaving.set()
                self.wake()
                if self._thread:
                    self._thread.join(_LEAVING_SECONDS)
                    self._thread = None

    @property
    def is_reconciling(self) -> bool:
        return bool(self._term())

    @property
    def is_disk_current(self) -> bool:
        """Whether a process of this disk writes the mirror."""
        return locks.is_held(f"{self._folder}/.reconciler")

    @property
    def is_left_to_neighbor(self) -> bool:
        """Whether that is another process."""
        return self.is_disk_current and self._talking is None

    def take_up_reconciling(self) -> bool:
        """It takes a while, so ask again. Only a server stands by; any other engine is refused."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="mirror", daemon=True)
            self._thread.start()
        trouble, holder = self.trouble, self._tenure.holder
        if trouble and not isinstance(trouble, OnwardError | OSError):
            raise trouble
        if not self._is_server and isinstance(trouble, Refused):
            raise trouble
        if not self._is_server and holder and self._tenure.is_holder_alive:
            raise Conflict(
                f"another engine reconciles this project, on the host {holder.host} and with "
                "another disk; stop it, or do this there"
            )
        return self.is_reconciling

    def still_reconciles(self) -> bool:
        """After a restore it says no once, since what was read before is out of date."""
        if self._was_restored:
            self._was_restored = False
            return False
        return self.is_reconciling

    def fence_for(self, launch: Launch) -> Sequence[str]:
        """With no lease, a sync gets a term that is over: an error would hold up workflows too."""
        if launch.asset is None or launch.is_check:
            return ()
        return self._fence, self._term() or "over"

    def wake(self) -> None:
        self._wake.set()

    def disk(self, ledger: Ledger) -> str:
        """Neither a copy of the ledger elsewhere nor a new ledger here has the same name."""
        with suppress(FileNotFoundError):
            return f"{ledger.id}-{Path(self._folder, '.disk').read_text()}"
        return ""

    def _term(self) -> str | None:
        with suppress(LedgerUnavailable):
            return self._lease.fence()[1] if self._current is not None else None
        return None

    def _run(self) -> None:
        try:
            ledger = self._open_ledger()
            with closing(ledger.database), ExitStack() as leaving:
                leaving.callback(self._unlock)
                while not self._leaving.is_set():
                    self._wake.clear()
                    self._try(ledger)
                    if self.trouble or self._tenure.holder:
                        self._leaving.wait(self._lease.renewal_seconds)
                    elif not self._leaving.is_set():
                        self._wake.wait(min(_LOOK_SECONDS, self._lease.renewal_seconds))
                self._leave(ledger)
        except Exception as error:  # for the engine to raise
            self.trouble = RuntimeError(f"the mirror stopped: {error}")
            self.trouble.__cause__ = error

    def _try(self, ledger: Ledger) -> None:
        try:
            self._turn(ledger)
        except (OnwardError, OSError) as error:
            self.trouble = error
            if self._is_server or (self._current is not None and not isinstance(error, Refused)):
                self._say(f"Assets wait, because {error}.")
        else:
            if holder := self._tenure.holder:
                self._say_who_has_it(holder.host, holder.seconds)
            elif self._said and self.is_reconciling:
                _log.warning("This engine has the lease on the assets.")
                self._said = ""
            self.trouble = None
        finally:
            if not self._tenure.is_taken:
                self._unlock()

    def _turn(self, ledger: Ledger) -> None:
        if self._talking is None:
            self._talking = locks.take(f"{self._folder}/.lease")
        if self._talking is None:
            return
        if not (file := Path(self._folder, ".disk")).exists():
            file.write_text(os.urandom(8).hex())
        disk, tenure = self.disk(ledger), self._tenure
        if not (tenure.keep(disk) if tenure.is_taken else tenure.take(disk)):
            return
        copier, self._copier = self._copier, None  # after a failure, the mirror is read anew
        if copier is None:
            copier = Copier(ledger, self.entries, disk, lambda: tenure.confirm(disk))
            if not copier.catch_up(self._settings, self._note_restore):
                return
        if copier.write():
            if self._current is None:
                self._current = locks.take(f"{self._folder}/.reconciler", wait=True)
            self.writes += 1
            self._on_write()
        copier.tidy()
        self._copier = copier

    def _note_restore(self) -> None:
        self._was_restored = True

    def _leave(self, ledger: Ledger) -> None:
        try:
            if self._current is not None:
                self._turn(ledger)
            # A sync that is left to its keeper runs on until the lease runs out.
            if self._tenure.is_taken and not ledger.mirroring.has_sync_processes():
                self._tenure.release()
        except (OnwardError, OSError) as error:
            if ledger.mirroring.unmirrored():
                _log.warning("The latest changes to assets are only on this disk, as %s.", error)

    def _unlock(self) -> None:
        held, self._current, self._talking = (self._current, self._talking), None, None
        self._copier = None
        for descriptor in held:
            if descriptor is not None:
                os.close(descriptor)

    def _say_who_has_it(self, host: str, seconds: float) -> None:
        self._say(
            f"The host {host} has the lease on the assets. "
            f"This one takes over if that goes {seconds:g}s without a renewal."
        )

    def _say(self, message: str) -> None:
        if message != self._said:
            _log.warning("%s", message)
        self._said = message
