"""Holding each sync back until a restart from the mirror would know that it may have run."""

import sys
from collections.abc import Callable

from onward.engine.assets.gate import SyncGate
from onward.engine.assets.mirror.writer import MirrorWriter
from onward.engine.work_source import WorkSource
from onward.ledger.ledger import Ledger


class MirrorGate(SyncGate):
    """Lets a sync start only under the bucket's lease, and once the mirror has it."""

    holds_new_syncs = True

    def __init__(self, ledger: Ledger, writer: MirrorWriter) -> None:
        self._ledger = ledger
        self._writer = writer

    @property
    def openings(self) -> int:
        return self._writer.writes

    def may_start(self, sync: str) -> bool:
        return self._writer.is_current and self._ledger.mirroring.knows_of(sync)

    def admitted(self, source: WorkSource, engine: str) -> WorkSource:
        return WorkSource(
            lambda: self._free(lambda _: source.undecided(), sys.maxsize, engine, undecided=True),
            lambda limit: self._free(source.queued, limit, engine, undecided=False),
        )

    def note_change(self) -> None:
        self._writer.wake()

    def _free(
        self, find: Callable[[int], list[str]], limit: int, engine: str, *, undecided: bool
    ) -> list[str]:
        executions = self._ledger.executions
        waiting = executions.waiting_syncs(undecided=undecided)
        held = {sync.id for sync in waiting if not self.may_start(sync.id)}
        found = find(limit + len(held))
        free = [id for id in found if id not in held]
        # A retry needs the lease too. Asking may be refused, which must not cut other work short.
        if found and not free and not executions.revisions_owned_by(engine):
            self._writer.start()
        return free[:limit]
