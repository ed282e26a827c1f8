"""The thread that holds the bucket's lease and writes the mirror, so no engine waits for either.

Of a disk's processes, the one that locks `.lease` may talk to the bucket. It also locks
`.reconciler` while its disk has the lease and is not behind the mirror.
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
from onward.errors import Conflict, OnwardError, Refused
from onward.ledger.ledger import Ledger
from onward.runners.keeper.fence import ENDED_TERM
from onward.runners.liveness import locks
from onward.runners.liveness.fence_writer import FenceWriter

_LOOK_SECONDS = 0.2
_REQUEST_SECONDS = 15
_LEAVING_SECONDS = 30

_log = logging.getLogger("onward")


class MirrorWriter:
    """Copies each change to the assets into the bucket, for as long as this disk has the lease."""

    def __init__(
        self,
        folder: str,
        settings: Settings,
        open_ledger: Callable[[], Ledger],
        on_write: Callable[[], None],
    ) -> None:
        self._folder = folder
        bucket = settings.open_bucket(_REQUEST_SECONDS)
        assert bucket
        self.entries = Entries(bucket)
        self.trouble: Exception | None = None
        self.writes = 0
        self._on_write = on_write
        self._settings = settings
        self._open_ledger = open_ledger
        self._fence = f"{folder}/.fence"
        self._fence_writer = FenceWriter(self._fence, settings.lease_duration)
        self._lease = BucketLease(bucket, self._fence_writer, settings.lease_duration)
        self._thread: threading.Thread | None = None
        self._wake, self._leaving = threading.Event(), threading.Event()
        self._copier: Copier | None = None
        self._talking: int | None = None
        self._current: int | None = None
        self._is_server = self._was_restored = False
        self._said = ""

    @contextmanager
    def allowed(self, *, is_server: bool) -> Iterator[None]:
        """Lets `start` run the thread during the block, and ends the thread after it."""
        self._is_server = is_server
        self._leaving.clear()
        os.makedirs(self._folder, mode=0o700, exist_ok=True)
        try:
            yield
        finally:
            self._leaving.set()
            self.wake()
            if self._thread:
                self._thread.join(_LEAVING_SECONDS)
                self._thread = None

    @property
    def is_current(self) -> bool:
        """Tells whether this process has the lease, and its ledger is not behind the mirror."""
        return self._term() is not None

    @property
    def is_disk_current(self) -> bool:
        """Tells whether a process of this disk writes the mirror."""
        return locks.is_held(f"{self._folder}/.reconciler")

    @property
    def is_left_to_neighbor(self) -> bool:
        """Tells whether another process of this disk writes the mirror."""
        return self.is_disk_current and self._talking is None

    def start(self) -> bool:
        """Starts the thread if need be, and returns `is_current`. That takes a while, so ask again.

        Only a server stands by while another disk has the lease. Any other engine is refused.
        """
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="mirror", daemon=True)
            self._thread.start()
        trouble, holder = self.trouble, self._lease.holder
        if trouble and not isinstance(trouble, OnwardError | OSError):
            raise trouble
        if not self._is_server and isinstance(trouble, Refused):
            raise trouble
        if not self._is_server and holder and self._lease.is_holder_alive:
            raise Conflict(
                f"another engine reconciles this project, on the host {holder.host} and with "
                "another disk; stop it, or do this there"
            )
        return self.is_current

    def take_restore(self) -> bool:
        """Tells whether the assets were restored from the mirror since it was last asked."""
        if was_restored := self._was_restored:
            self._was_restored = False
        return was_restored

    def fence_for(self, launch: Launch) -> Sequence[str]:
        """Puts a sync under the lease. It raises nothing, as that would hold up workflows too."""
        if launch.asset is None:
            return ()
        return self._fence, self._term() or ENDED_TERM

    def wake(self) -> None:
        self._wake.set()

    def disk(self, ledger: Ledger) -> str:
        """Names this disk, unlike any copy of the ledger elsewhere, or a new ledger here."""
        with suppress(FileNotFoundError):
            return f"{ledger.id}-{Path(self._folder, '.disk').read_text()}"
        return ""

    def _term(self) -> str | None:
        fence = self._fence_writer.fence()
        return fence[1] if fence and self._current is not None else None

    def _run(self) -> None:
        try:
            ledger = self._open_ledger()
            with closing(ledger.database), ExitStack() as leaving:
                leaving.callback(self._unlock)
                while not self._leaving.is_set():
                    self._wake.clear()
                    self._try(ledger)
                    if self.trouble or self._lease.holder:
                        self._leaving.wait(self._fence_writer.renewal_seconds)
                    elif not self._leaving.is_set():
                        self._wake.wait(min(_LOOK_SECONDS, self._fence_writer.renewal_seconds))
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
            if holder := self._lease.holder:
                self._say_who_has_it(holder.host, holder.seconds)
            elif self._said and self.is_current:
                _log.warning("This engine has the lease on the assets.")
                self._said = ""
            self.trouble = None
        finally:
            if not self._lease.is_taken:
                self._unlock()

    def _turn(self, ledger: Ledger) -> None:
        if self._talking is None:
            self._talking = locks.take(f"{self._folder}/.lease")
        if self._talking is None:
            return
        if not (file := Path(self._folder, ".disk")).exists():
            file.write_text(os.urandom(8).hex())
        disk, lease = self.disk(ledger), self._lease
        if not (lease.keep(disk) if lease.is_taken else lease.take(disk)):
            return
        copier, self._copier = self._copier, None  # after a failure, the mirror is read anew
        if copier is None:
            copier = Copier(ledger, self.entries, disk, lambda: lease.confirm(disk))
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
            if self._lease.is_taken and not ledger.mirroring.has_sync_processes():
                self._lease.release()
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
