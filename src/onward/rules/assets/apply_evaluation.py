"""What an evaluation does to an asset, and to those below it."""

from onward.core.earliest import earliest
from onward.rules.assets.evaluation import Evaluation
from onward.rules.assets.guardrails import count_failure, lift, suspend_as_degraded
from onward.rules.assets.records import AssetRecord, Request, Suspension, SyncEnd, event
from onward.rules.assets.state import AssetsState


def begin_paying(record: AssetRecord) -> None:
    """Notes that the work which starts now covers the changes so far, and none that come later."""
    record.paying, record.owed = earliest(record.paying, record.owed), None


def take_evaluation(state: AssetsState, name: str, result: Evaluation, now: float) -> None:
    record = state.edit(name)
    record.evaluated_at, record.checks = now, result.checks
    if record.request == result.request and record.request != Request.SYNC:
        record.request = None
    if result.error:
        _take_error(state, record, result.error, now)
    else:
        _take_verdict(state, record, result, now)
        record.batch = None


def _take_verdict(state: AssetsState, record: AssetRecord, result: Evaluation, now: float) -> None:
    name = record.name
    if record.error:
        state.events.append(event(record, now, "recovered", "checked", "Its checks run again."))
    was_ready, held_before, had_drifted = record.ready, record.held, record.drift is not None
    sync_end, record.sync_end, entry_before = record.sync_end, None, record.drifted_entry
    record.error, record.errors, record.passes = None, 0, result.passes
    record.definition = state.graph.assets[name].definition
    record.drift, record.drifted_entry, record.held = (
        result.drift,
        result.drifted_entry,
        result.held,
    )
    record.half_done &= state.graph.assets[name].has_sync  # nothing else could finish it
    if not state.graph.assets[name].pays_by_sync:
        record.paid, record.paying = earliest(record.paid, record.paying), None
    paid, record.paid = record.paid, None
    if result.drift:
        if was_ready:
            state.events.append(event(record, now, "drifted", "condition", f"{result.drift}."))
        record.ready = False
        state.held_ready.pop(name, None)
        did_harm = held_before is not None and result.held < held_before
        asset = state.graph.assets[name]
        # A sync that an earlier release began has no entry on record.
        needs_repair = record.sync_entry not in (None, asset.entry_for(result.drifted_entry))
        # A build that a change has called for is not to blame for a drift that was there before.
        if not (paid is not None and needs_repair and entry_before == result.drifted_entry):
            _judge_sync(state, record, sync_end, did_harm, now)
        return
    if record.suspension == Suspension.GUARDRAIL and had_drifted and sync_end is None:
        state.events += lift(record, now, "conditions_hold", "its conditions hold")
    # Conditions that hold right after a sync failed may hold of its half-written work.
    record.half_done |= sync_end == SyncEnd.FAILED and state.graph.assets[name].has_sync
    has_new_value, record.value = record.value not in (None, result.value), result.value
    if was_ready:
        if has_new_value and result.value is not None:
            _publish(state, record, None, "version_changed", now)
        return
    owes_only_later = sync_end == SyncEnd.COMPLETED and (record.owed or 0) > record.covered
    has_caught_up = record.owed is None or paid is not None or owes_only_later
    if has_caught_up and not record.half_done and record.paying is None:
        _turn_ready(state, record, paid, now)


def _take_error(state: AssetsState, record: AssetRecord, error: str, now: float) -> None:
    """Notes that a check could not run. That changes neither readiness nor debts."""
    if not record.error:
        state.events.append(event(record, now, "error", "check_failed", f"{error}."))
    record.error, record.errors = error, record.errors + 1


def _judge_sync(
    state: AssetsState, record: AssetRecord, end: str | None, did_harm: bool, now: float
) -> None:
    """Counts a drift after a sync against that sync, unless its failure is counted already."""
    # A change that came during the sync, or one that it failed to take in, explains a drift.
    if end == SyncEnd.COMPLETED and (record.owed is None or record.sync_is_unsafe):
        failure = f"{record.its_sync} completed, but {record.drift}"
        state.events += count_failure(record, state.settings, now, failure, did_harm=did_harm)
    elif end == SyncEnd.FAILED and did_harm and record.debt is None and not record.suspension:
        state.events += suspend_as_degraded(record, now)


def _turn_ready(state: AssetsState, record: AssetRecord, paid: int | None, now: float) -> None:
    record.failures, record.cooldown_until, record.unfinished = 0, None, None
    if record.suspension != Suspension.UNSAFE:
        record.failure, record.sync_is_unsafe = None, False
    record.unready_since, record.alerted = None, False
    if record.suspension == Suspension.GUARDRAIL:
        state.events += lift(record, now, "conditions_hold", "its conditions hold")
    _publish(state, record, paid, "conditions_hold", now)
    if record.owed is None:
        record.ready = True
    else:
        state.held_ready[record.name] = paid or record.version


def _publish(
    state: AssetsState, record: AssetRecord, change: int | None, reason: str, now: float
) -> None:
    """Gives the asset a new version, and passes the change behind it on to the assets below.

    Those that came after it in the same batch have taken that in already.
    """

    def has_missed(name: str) -> bool:
        return record.batch is None or state.records[name].batch != record.batch

    record.version = state.next_change()
    for name in filter(has_missed, state.graph.downstreams[record.name]):
        state.owe(name, change or record.version)
        state.must_evaluate.discard(name)  # a sync that is owed starts with no evaluation first
    for name in filter(has_missed, state.graph.tested_by.get(record.name, ())):
        state.evaluate_again(name)
    state.events.append(event(record, now, "ready", reason, "Ready, with a new version."))
