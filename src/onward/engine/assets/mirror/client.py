"""The mirror as a command uses it: to save a person's change, and to read on a disk that lags."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from onward.core.clock import LOOK_SECONDS, Clock
from onward.definitions.settings.model import Settings
from onward.engine.assets.mirror.writer import MirrorWriter
from onward.engine.signals import Signals
from onward.errors import BucketUnavailable, Conflict
from onward.ledger.ledger import Ledger
from onward.rules.assets.mirror import as_seen
from onward.rules.assets.records import AssetRecord

_log = logging.getLogger("onward")


class MirrorClient:
    """Waits on the mirror's writer, whether that is in this process or another of this disk."""

    def __init__(
        self, ledger: Ledger, writer: MirrorWriter, settings: Settings, clock: Clock
    ) -> None:
        self._ledger = ledger
        self._writer = writer
        self._settings = settings
        self._clock = clock

    def await_current_disk(self, signals: Signals | None = None) -> None:
        """Waits until this engine, or another of its disk, has the lease and has caught up."""
        while not self._writer.start() and not self._writer.is_left_to_neighbor:
            if self._writer.trouble:
                raise self._writer.trouble
            if signals and (signals.told_to_stop or signals.interrupts):
                raise KeyboardInterrupt
            self._clock.pause(LOOK_SECONDS / 5)

    @contextmanager
    def writing_through(self) -> Iterator[None]:
        """Wraps a change to assets, which is in the mirror when the block has ended."""
        with self._writer.allowed(is_server=False):
            self.await_current_disk()
            restores = self._restores()
            yield
            self._writer.wake()
            self._await_mirrored()
            if self._restores() != restores:
                raise Conflict("the assets were restored from the bucket meanwhile; ask again")

    def assets_ahead(self) -> dict[str, AssetRecord] | None:
        """Returns the assets as the mirror has them, if this disk is behind. Nothing is written."""
        if self._writer.is_disk_current:
            return None
        position = self._ledger.mirroring.position()
        try:
            _, assets = self._writer.entries.beyond(position, self._writer.disk(self._ledger))
        except BucketUnavailable as error:
            if not position.number:
                raise
            _log.warning("This is what this disk last knew, as %s.", error)
            return None
        if assets is None:
            return None
        now = self._clock.now()
        return {asset.record.name: as_seen(asset, self._settings, now) for asset in assets}

    def _restores(self) -> int:
        return len(self._ledger.audit.events(type="assets.restored").items)

    def _await_mirrored(self) -> None:
        mirroring, clock = self._ledger.mirroring, self._clock
        deadline = clock.monotonic() + self._settings.lease_duration
        with self._ledger.transaction(writes=False):
            position, changed = mirroring.position(), set(mirroring.unmirrored())
        while changed := changed & mirroring.unmirrored().keys():
            self._writer.start()
            if mirroring.position().number >= position.number + 2:
                return  # the next entry may have been read before the change, but not the one after
            if clock.monotonic() > deadline:
                raise BucketUnavailable(
                    "the change holds on this disk, but has yet to reach the bucket, and would be "
                    "lost with the disk; the engine that reconciles keeps trying"
                )
            clock.pause(LOOK_SECONDS / 5)
