"""When an asset is suspended, by the end of a sync or by a person, and when that is lifted."""

from onward.core.earliest import earliest
from onward.definitions.settings.model import Settings
from onward.rules.assets.cooldown import cool_down
from onward.rules.assets.records import (
    AssetRecord,
    Request,
    Suspension,
    SyncEnd,
    SyncFacts,
    event,
)
from onward.rules.executions.state import ExecutionState
from onward.rules.records import LEFT_OUT, ONWARD, Event
from onward.rules.transitions import FINISHED, Status


def sync_facts(state: ExecutionState) -> SyncFacts:
    record = state.record
    is_given_up = record.status == Status.INTERRUPTED and not record.is_undecided
    if state.running or not (is_given_up or record.status in FINISHED):
        is_idle = not state.running and record.status != Status.RUNNING
        return SyncFacts(record.claim, None, is_idle, record.status == Status.AWAITING_APPROVAL)
    ends = {Status.COMPLETED: SyncEnd.COMPLETED, Status.INTERRUPTED: SyncEnd.INTERRUPTED}
    ran = (state.window.like(s.path) for s in state.window.records_within(None) if s.attempts)
    is_unsafe = any(node.is_unsafe if node else state.plan.has_flows for node in ran)
    end = SyncEnd.LEFT_OUT if record.reason == LEFT_OUT else ends.get(record.status, SyncEnd.FAILED)
    return SyncFacts(record.claim, end, is_unsafe=is_unsafe, message=record.message or "")


def follow_sync(
    record: AssetRecord, sync: SyncFacts, settings: Settings, now: float
) -> list[Event]:
    """Brings an asset in line with its latest sync, counting each end of that once."""
    events: list[Event] = []
    if record.settled_claim == sync.claim:
        return events
    if record.settled_claim is not None:  # a person has taken it up again
        record.settled_claim, record.sync_end, record.ready = None, None, False
        record.batch = None
        if record.suspension == Suspension.UNSAFE:
            events += lift(record, now, "sync_retried", "a person has taken up its sync")
    if sync.end is None:
        return events
    record.settled_claim, record.sync_end, record.sync_is_unsafe = (
        sync.claim,
        sync.end,
        sync.is_unsafe,
    )
    record.passes = None
    if sync.end == SyncEnd.COMPLETED:
        record.paid, record.paying = earliest(record.paid, record.paying), None
        record.unfinished_entries = [e for e in record.unfinished_entries if e != record.sync_entry]
        record.half_done = record.unfinished is not None
        return events
    record.batch = None
    if sync.end == SyncEnd.LEFT_OUT:
        record.sync_end, record.half_done = None, record.half_done or record.debt is None
        record.request = Request.SYNC if record.request == Request.SYNCING else record.request
        return [*events, event(record, now, "sync_owed", LEFT_OUT, "Its sync is still owed.")]
    record.half_done |= sync.end == SyncEnd.INTERRUPTED
    failure = (
        "was interrupted"
        if sync.end == SyncEnd.INTERRUPTED
        else f"did not complete ({sync.message.removesuffix('.')})"
    )
    return events + count_failure(record, settings, now, f"its sync {record.sync} {failure}")


def count_failure(
    record: AssetRecord, settings: Settings, now: float, failure: str, *, did_harm: bool = False
) -> list[Event]:
    record.failure, record.failures = failure.removesuffix("."), record.failures + 1
    if record.sync_is_unsafe:
        return _suspend_as_unsafe(record, now)
    if did_harm:
        return suspend_as_degraded(record, now)
    if record.failures >= settings.max_consecutive_sync_failures:
        why = f"{record.failures} syncs in a row did not make it Ready; {record.failure}"
        return suspend(record, now, Suspension.GUARDRAIL, "too_many_failures", why)
    if record.sync_end == SyncEnd.INTERRUPTED:
        return [event(record, now, "sync_owed", "interrupted", "Its sync is still owed.")]
    return [cool_down(record, settings, now)]


def suspend(
    record: AssetRecord, now: float, kind: Suspension, reason: str, why: str
) -> list[Event]:
    if record.suspension in (kind, Suspension.HALT):
        return []
    record.suspension, record.suspended_reason, record.suspended_at = kind, why, now
    return [event(record, now, "suspended", reason, f"Suspended, because {why}.")]


def _suspend_as_unsafe(record: AssetRecord, now: float) -> list[Event]:
    why = f"{record.failure}, and a new one would repeat a step that is not idempotent"
    return suspend(record, now, Suspension.UNSAFE, "sync_not_idempotent", why)


def suspend_as_degraded(record: AssetRecord, now: float) -> list[Event]:
    why = f"fewer conditions hold after {record.its_sync} than before"
    return suspend(record, now, Suspension.GUARDRAIL, "degraded", why)


def lift(
    record: AssetRecord, now: float, reason: str, why: str, actor: str = ONWARD
) -> list[Event]:
    record.suspension = record.suspended_reason = record.suspended_at = None
    return [event(record, now, "resumed", reason, f"Resumed, because {why}.", actor)]


def forgive(record: AssetRecord, now: float) -> list[Event]:
    """Forgets the failures of an earlier recipe, unless a new sync would repeat an effect."""
    if record.sync_is_unsafe:
        return []
    record.failure, record.failures, record.cooldown_until = None, 0, None
    if record.suspension != Suspension.GUARDRAIL:
        return []
    return lift(record, now, "edited", "what it builds has changed")


def halt(record: AssetRecord, now: float, actor: str, reason: str | None) -> list[Event]:
    if record.suspension == Suspension.HALT:
        return []
    why = f"it was halted by {actor}" + (f": {reason}" if reason else "")
    record.suspension, record.suspended_reason, record.suspended_at = Suspension.HALT, why, now
    return [
        event(record, now, "halted", reason or "requested", f"Suspended, because {why}.", actor)
    ]


def resume(record: AssetRecord, now: float, actor: str) -> list[Event]:
    if not (record.suspension or record.failures):
        return []
    is_unsafe = record.sync_is_unsafe and record.failure and not record.is_syncing
    was = record.suspension
    events = lift(record, now, "requested", f"{actor} asked", actor)
    if was == Suspension.HALT and is_unsafe:
        # Ending a halt is no permission to repeat an effect; that takes a resume of its own.
        return events + _suspend_as_unsafe(record, now)
    record.failures, record.cooldown_until = 0, None
    record.sync_is_unsafe &= was != Suspension.UNSAFE  # its last sync may be yet to be judged
    return events
