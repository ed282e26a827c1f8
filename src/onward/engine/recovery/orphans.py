"""Recording what has happened to the executions that no live engine owns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from onward.core.attempts import Attempt, Receipt
from onward.core.clock import Clock
from onward.engine.containment import Broken, blaming, fail_broken
from onward.engine.preparer import receipts_for
from onward.ledger.ledger import Ledger
from onward.rules.executions.interruption import lose_engine, take_news
from onward.runners.keeper.processes import GRACE_SECONDS
from onward.runners.liveness.engines import LiveEngines
from onward.runners.protocol import Runner

AT_ONCE = 50
"""Executions in one turn of an engine, so that the first resumes before the last is read."""


@dataclass(frozen=True)
class Orphans:
    """Takes in the receipts and deadlines of executions with a dead owner, or with none.

    It never starts a step. Every command records orphans first, so the ledger tells the truth with
    no server running.
    """

    ledger: Ledger
    engines: LiveEngines
    runner: Runner
    clock: Clock
    relay: Callable[[float], None]  # passes on the receipts that others cannot see for themselves

    def find(self) -> dict[str, str]:
        """Returns the executions whose owner is dead, each with that owner."""
        executions = self.ledger.executions
        dead = [owner for owner in executions.owners() if not self.engines.is_alive(owner)]
        return {id: owner for owner in dead for id in executions.revisions_owned_by(owner)}

    def record(self, limit: int | None = None) -> bool:
        """Commits what has become of them. Returns whether `limit` has left some for next time."""
        self.ledger.check_hold(self.clock.now())  # a ledger that is behind takes no save until held
        return self.record_after_hold_check(limit)

    def record_after_hold_check(self, limit: int | None) -> bool:
        """Does what `record` does, for a caller that has just called `Ledger.check_hold`."""
        executions, now = self.ledger.executions, self.clock.now
        self.relay(now())
        every_orphan = self.find()
        orphans = dict(islice(every_orphan.items(), limit))
        unowned = executions.unowned_with_open_attempts()
        attempts = [one for id in (*orphans, *unowned) for one in executions.open_attempts(id)]
        receipts = self._observe(attempts, unowned)
        ended = [attempt.execution for attempt in attempts if attempt.id in receipts]
        changed = dict.fromkeys([*orphans, *ended, *executions.overdue(now())])
        while changed:
            try:
                self._take(changed, orphans, receipts)
                break
            except Broken as broken:
                fail_broken(self.ledger, broken, orphans.get(broken.id or ""), receipts, now())
                del changed[broken.id or ""]
        return len(orphans) < len(every_orphan)

    def _take(
        self, ids: Iterable[str], orphans: dict[str, str], receipts: dict[str, Receipt]
    ) -> None:
        now = self.clock.now
        with self.ledger.transaction():
            for id in ids:
                with blaming(id), self.ledger.editing(id) as state:
                    if state.record.owner is None:
                        take_news(state, receipts_for(state, receipts), now())
                    elif state.record.owner == orphans.get(id):
                        lose_engine(state, receipts_for(state, receipts), now(), "engine_died")

    def _observe(self, attempts: list[Attempt], unowned: list[str]) -> dict[str, Receipt]:
        """Returns the receipts there are, and finishes any cancel whose canceller may be gone."""
        records = filter(None, map(self.ledger.executions.get, unowned))
        cancelled = {record.id for record in records if record.is_cancelled}
        doomed = [attempt for attempt in attempts if attempt.execution in cancelled]
        self.runner.stop(doomed)
        receipts = [
            *self.runner.observe(doomed, GRACE_SECONDS),
            *self.runner.observe(a for a in attempts if a.execution not in cancelled),
        ]
        return {receipt.attempt: receipt for receipt in receipts}
