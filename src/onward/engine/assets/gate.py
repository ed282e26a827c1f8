"""Where a sync waits until it is safe to start."""

from onward.engine.work_source import WorkSource


class SyncGate:
    """Lets each sync start at once, as it may when the ledger is the only record of the assets."""

    holds_new_syncs = False

    @property
    def openings(self) -> int:
        """Is a count that grows whenever a sync that is held may have become free to start."""
        return 0

    def may_start(self, sync: str) -> bool:
        return True

    def admitted(self, source: WorkSource, engine: str) -> WorkSource:
        """Returns that engine's source without the syncs that may not start."""
        return source

    def note_change(self) -> None:
        """Hears that a change to the assets has been committed."""
