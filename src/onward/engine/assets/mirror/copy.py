"""Carries assets from the ledger to the mirror, and back to a ledger that is behind."""

import time
from collections.abc import Callable

from onward.definitions.settings.model import Settings
from onward.engine.assets.mirror.entries import Entries
from onward.engine.assets.mirror.formats import FORMAT, MirrorEntry
from onward.ledger.ledger import Ledger
from onward.ledger.mirror import Position
from onward.rules.assets.mirror import Mirrored, restored, uncounted
from onward.rules.assets.records import AssetRecord
from onward.rules.executions.end_execution import finish
from onward.rules.records import ONWARD, Ending, Event
from onward.rules.transitions import FINISHED, Status

_FEWEST_CHANGES = 200  # between snapshots
_REMOVALS_AT_ONCE = 50  # few enough not to put off a renewal
_SUPERSEDED = Ending(Status.CANCELLED, "replaced", "Its asset was restored from the bucket.")


class Copier:
    """Copies between ledger and mirror. Make a new one after a lost lease or a failed write."""

    def __init__(
        self, ledger: Ledger, entries: Entries, disk: str, still_holds: Callable[[], bool]
    ) -> None:
        self._still_holds = still_holds
        self._ledger = ledger
        self._entries = entries
        self._disk = disk
        self._number = self._snapshot = 0
        self._until_snapshot = 0  # as many changes as there are assets, which spreads its cost
        self._removable: list[int] = []

    def catch_up(self, settings: Settings, on_restore: Callable[[], None]) -> bool:
        """Brings the ledger up to the mirror. Returns False if the lease was lost meanwhile."""
        ledger = self._ledger
        latest, assets = self._entries.beyond(ledger.mirroring.position(), self._disk)
        if not self._still_holds():
            return False
        with ledger.transaction():
            if assets is not None:
                on_restore()
                self._restore(assets, settings, time.time())
            ledger.mirroring.advance(latest, {})
        self._number = latest.number
        return True

    def write(self) -> bool:
        """Writes all that the mirror lacks as one entry. Returns whether there was any."""
        ledger, number, is_snapshot = self._ledger, self._number + 1, self._until_snapshot <= 0
        with ledger.transaction(writes=False):
            changes = ledger.mirroring.unmirrored()
            if not changes and not is_snapshot:
                return False
            records = ledger.assets.all().values() if is_snapshot else ledger.assets.unmirrored()
            assets = [self._mirrored(record) for record in records]
        if is_snapshot:
            self._snapshot, self._until_snapshot = number, max(len(assets), _FEWEST_CHANGES)
        else:
            self._until_snapshot -= len(assets)
        self._entries.add(number, MirrorEntry(FORMAT, self._disk, self._snapshot, assets))
        # A free number proves nothing, since a later holder may have used it and removed it.
        if not self._still_holds():
            return False
        with ledger.transaction():
            ledger.mirroring.advance(Position(number, self._disk), changes)
        self._number = number
        if is_snapshot:
            self._removable = [old for old in self._entries.numbers() if old < number]
        return True

    def tidy(self) -> None:
        self._entries.remove(self._removable[:_REMOVALS_AT_ONCE])
        del self._removable[:_REMOVALS_AT_ONCE]

    def _mirrored(self, record: AssetRecord) -> Mirrored:
        sync = self._ledger.executions.get(record.sync) if record.sync else None
        if sync is None or sync.claim == record.settled_claim:
            return Mirrored(record)
        return Mirrored(record, uncounted(self._ledger.load(sync.id)))

    def _restore(self, assets: list[Mirrored], settings: Settings, now: float) -> None:
        ledger, before = self._ledger, self._ledger.assets.latest_syncs()
        for asset in assets:
            record, events = restored(asset, settings, now)
            if record.name in before and before[record.name][1] not in FINISHED:
                state = ledger.load(before[record.name][0])
                finish(state, _SUPERSEDED, now)
                ledger.save(state)
            ledger.save_assets([record], events, is_news=True)
        if assets:
            message = "The assets were restored from the bucket."
            event = Event(now, "assets.restored", None, None, ONWARD, "behind", message)
            ledger.audit.add(event, "assets")
