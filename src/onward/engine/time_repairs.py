"""Setting a ledger right after it, or the clock, has gone back in time."""

from collections.abc import Iterable

from onward.core.iso_times import iso_time
from onward.errors import Conflict
from onward.ledger.ledger import Ledger
from onward.rules.assets import guardrails
from onward.rules.assets.records import AssetRecord, Suspension
from onward.rules.executions import went_back
from onward.rules.records import Event

_CLOCK_SLACK_SECONDS = 60


def confirm(ledger: Ledger, unsafe_assets: Iterable[str], actor: str, now: float) -> list[str]:
    """Ends a hold, in one commit with the doubts that follow. Returns the executions in doubt."""
    with ledger.transaction():
        if not ledger.is_behind_or_held():
            raise Conflict("the ledger has not gone back in time; there is nothing to confirm")
        ids = ledger.executions.not_completed()
        for id in ids:
            if ledger.executions.open_attempts(id):
                raise Conflict(f"a step of execution {id} still runs; wait for it, or cancel")
            with ledger.editing(id) as state:
                went_back.doubt_unfinished(state, actor, now)
        stored = ledger.assets.all()
        why = "the ledger went back in time, and may have forgotten a sync"
        for record in (stored.get(name) or AssetRecord(name) for name in unsafe_assets):
            events = guardrails.suspend(record, now, Suspension.UNSAFE, went_back.REASON, why)
            ledger.save_assets([record], events, is_news=True)
        ledger.schedules.advance(dict.fromkeys(ledger.schedules.served_until(), now))
        ledger.ticks.note_gap(now)
        ledger.hold.end()
        message = (
            f"Confirmed the ledger. The unfinished steps of {len(ids):,} executions are in doubt."
        )
        ledger.audit.add(Event(now, "ledger.confirmed", None, None, actor, "requested", message))
    return ids


def clock_trouble(ledger: Ledger, now: float) -> str | None:
    """Says so if schedules or assets were last served at a time that is yet to come."""
    latest = max(ledger.schedules.furthest(), ledger.assets.last_evaluated_at())
    if latest <= now + _CLOCK_SLACK_SECONDS:
        return None
    return (
        "The clock was set back: no tick fires, and no asset is evaluated, "
        f"until {iso_time(latest)}. If the clock is right now, run `onward ledger reset-clock`."
    )


def reset_clock(ledger: Ledger, actor: str, now: float) -> None:
    """Takes schedules, assets and unsent notifications back to the present."""
    with ledger.transaction():
        if not clock_trouble(ledger, now):
            raise Conflict("nothing in the ledger is ahead of the clock")
        ledger.schedules.take_back_to(now)
        ledger.notifications.retry_all()
        ahead = [r for r in ledger.assets.all().values() if (r.evaluated_at or 0) > now]
        for record in ahead:
            record.evaluated_at, record.cooldown_until, record.passes = now, None, None
        ledger.save_assets(ahead, [], is_news=True)
        message = "Took schedules and assets back to the present."
        ledger.audit.add(Event(now, "ledger.clock_reset", None, None, actor, "requested", message))
