"""What one asset should do next, or when to ask again."""

import math
from enum import StrEnum, auto
from typing import NamedTuple

from onward.core.backoff import backoff
from onward.definitions.assets.graph import Asset, Check, Sync
from onward.definitions.times import ticks_after
from onward.rules.assets.records import AssetRecord, Request
from onward.rules.assets.state import AssetsState

_LONGEST_BACKOFF_SECONDS = 300


class Work(StrEnum):  # whose members are far quicker to hash than an Enum's
    EVALUATE = auto()
    SYNC = auto()
    AWAIT = auto()  # an evaluation waits for an answer from a batch


class NextAction(NamedTuple):
    action: Work | None = None
    at: float = math.inf  # with no action: when a timer will give it one


class Start(NamedTuple):
    asset: str
    work: Check | Sync
    batch: int | None = None  # those with the same one run as one process
    key: str = ""  # of a check


def asked_of(record: AssetRecord, asset: Asset) -> Work | None:
    """Returns the work that a person's request calls for, or None if it cannot be met."""
    is_unjudged = record.sync_end and not record.error
    if record.request != Request.SYNC or is_unjudged or not asset.has_sync:
        return Work.EVALUATE
    return None if record.suspension or asset.flaw else Work.SYNC


def next_action(state: AssetsState, name: str, now: float, horizon: float) -> NextAction:
    """Decides for an idle asset whose upstreams are Ready. No timer after `horizon` fires."""
    record, asset = state.records[name], state.graph.assets[name]
    must_evaluate = name in state.must_evaluate
    may_pay = name not in state.held_ready and not state.waits_for_ancestors(name)
    if record.error and not must_evaluate:
        if may_pay and _has_untried_recipe(record, asset) and not record.suspension:
            return NextAction(Work.SYNC)
        return _evaluate_at(retry_time(record, asset), min(now, horizon))
    if not asset.has_checks:
        return NextAction(
            Work.EVALUATE if may_pay and (must_evaluate or not record.ready) else None
        )
    if must_evaluate or record.sync_end:
        return NextAction(Work.EVALUATE)
    cooled_at = math.inf
    if may_pay and not asset.pays_by_sync:
        if record.debt is not None:
            return NextAction(Work.EVALUATE)
    elif may_pay and needs_sync(record, asset) and not record.suspension:
        cooled_at = record.cooldown_until or now
        if cooled_at <= now:
            return NextAction(Work.SYNC)
    timed = _evaluate_at(evaluation_time(record, asset), min(now, horizon))
    return timed._replace(at=min(timed.at, cooled_at))


def needs_sync(record: AssetRecord, asset: Asset) -> bool:
    entry = record.drifted_entry
    is_mendable = bool(record.drift) and (entry is None or asset.entries[entry].sync is not None)
    return is_mendable or record.half_done or record.debt is not None


def _has_untried_recipe(record: AssetRecord, asset: Asset) -> bool:
    """Tells whether it owes the first sync since an edit, which may be what mends its checks."""
    is_edited = asset.recipe and record.definition is None and record.owed is not None
    return bool(is_edited and asset.pays_by_sync and not asset.flaw)


def retry_time(record: AssetRecord, asset: Asset) -> float:
    longest = min(_LONGEST_BACKOFF_SECONDS, max(1, asset.interval_seconds or math.inf))
    return (record.evaluated_at or 0) + backoff(record.errors, 1, longest)


def evaluation_time(record: AssetRecord, asset: Asset) -> float:
    """Returns when it is next evaluated, counting from the last time so no restart puts it off."""
    if record.evaluated_at is None:
        return math.inf
    ticks = (next(ticks_after(cron, "UTC", record.evaluated_at)) for cron in asset.check_at)
    return min([record.evaluated_at + (asset.interval_seconds or math.inf), *ticks])


def _evaluate_at(at: float, now: float) -> NextAction:
    return NextAction(Work.EVALUATE) if at <= now else NextAction(None, at)
