"""Records what has happened to executions that no live engine owns. It never starts a step.

Every command does this first, so the ledger tells the truth with no server running.
"""

from itertools import islice

from onward.core.attempts import Attempt, Receipt
from onward.engine.preparer import receipts_for
from onward.engine.services import Services
from onward.rules.executions.interruption import lose_engine, take_news
from onward.runners.keeper.processes import GRACE_SECONDS

AT_ONCE = 50
"""Executions in one turn of an engine, so that the first resumes before the last is read."""


def orphans_in(services: Services) -> dict[str, str]:
    """The executions whose owner is dead, each with that owner."""
    executions = services.ledger.executions
    dead = [owner for owner in executions.owners() if not services.presence.is_alive(owner)]
    return {id: owner for owner in dead for id in executions.revisions_owned_by(owner)}


def survey(services: Services, limit: int | None = None) -> bool:
    """Returns whether `limit` has left orphans for the next time."""
    executions = services.ledger.executions
    if services.other_hosts:
        services.other_hosts.relay(services.now)
    every_orphan = orphans_in(services)
    orphans = dict(islice(every_orphan.items(), limit))
    unowned = executions.unowned_with_open_attempts()
    attempts = [attempt for id in (*orphans, *unowned) for attempt in executions.open_attempts(id)]
    receipts = _observe(services, attempts, unowned)
    ended = [attempt.execution for attempt in attempts if attempt.id in receipts]
    changed = dict.fromkeys([*orphans, *ended, *executions.overdue(services.now())])
    if not changed:
        return False
    with services.ledger.transaction():
        for id in changed:
            with services.editing(id) as state:
                if state.record.owner is None:
                    take_news(state, receipts_for(state, receipts), services.now())
                elif state.record.owner == orphans.get(id):
                    lose_engine(state, receipts_for(state, receipts), services.now(), "engine_died")
    return len(orphans) < len(every_orphan)


def _observe(services: Services, attempts: list[Attempt], unowned: list[str]) -> dict[str, Receipt]:
    """Also finishes any cancel whose canceller may be gone."""
    records = filter(None, map(services.ledger.executions.get, unowned))
    cancelled = {record.id for record in records if record.is_cancelled}
    doomed = [attempt for attempt in attempts if attempt.execution in cancelled]
    services.runner.stop(doomed)
    receipts = [
        *services.runner.observe(doomed, GRACE_SECONDS),
        *services.runner.observe(a for a in attempts if a.execution not in cancelled),
    ]
    return {receipt.attempt: receipt for receipt in receipts}
