"""Which assets go into one batch: the syncs that are due, and those below them that will be.

Inside a batch, nothing is built until its upstreams are, and their tests have passed. That is all
that it knows of readiness, so it ends wherever more than that could hold an asset back.
"""

from collections.abc import Callable, Container
from typing import NamedTuple

from onward.core.earliest import earliest
from onward.definitions.assets.graph import Asset, Check, Sync
from onward.rules.assets.records import Request, SyncEnd
from onward.rules.assets.state import AssetsState

MAX_MEMBERS = 2000  # their selectors are the arguments of one command


class Member(NamedTuple):
    asset: Asset
    sync: Sync | None  # an ephemeral model has none
    checks: dict[str, Check]  # those that the batch answers, by key
    change: int | None  # that its upstreams in the batch bring


def choose_members(
    state: AssetsState,
    together: str,
    number: int,
    due: Container[Asset],
    may_start_on: Callable[[Asset, int], bool],
    now: float,
) -> list[Member]:
    """Returns the members, upstreams first. `may_start_on` is asked of each that follows."""
    members: dict[str, Member] = {}
    leading: dict[str, int] = {}  # the members that can be built on, each with its change
    affected: set[str] = set()  # the members, and all below them
    for name, asset in state.graph.assets.items():
        sync, change = state.sync_of(name), None
        above = affected.intersection(asset.upstreams)
        if above and not (asset in due and members.keys().isdisjoint(above)):
            affected.add(name)
            if not above <= leading.keys():
                continue
            change = min(leading[upstream] for upstream in above)
            if not _may_follow(state, asset, together, above, change, now):
                continue
            if not may_start_on(asset, change):
                continue
        elif asset not in due:
            continue
        others = (o for o in asset.tested_with if o not in members)
        can_test = all(o not in affected and state.is_usable(o) for o in others)
        checks = {k: c for _, k, c in asset.checks() if c.together == together and can_test}
        members[name] = Member(asset, sync, checks, change)
        affected.add(name)
        is_judged = all(k in checks or (sync and c.is_prerequisite) for _, k, c in asset.checks())
        # One that has just failed may well fail again, and all below it would get a sync in vain.
        if is_judged and state.records[name].cooldown_until is None:
            leading[name] = earliest(change, state.records[name].debt) or number
        if len(members) == MAX_MEMBERS:
            break
    return list(members.values())


def _may_follow(
    state: AssetsState, asset: Asset, together: str, above: set[str], change: int, now: float
) -> bool:
    """Tells whether the asset would be synced at once, when the members above it turn Ready."""
    name, record = asset.name, state.records[asset.name]
    is_asked = record.request == Request.SYNC
    if record.is_syncing or record.error or asset.flaw or name in state.held_ready:
        return False
    is_unjudged = record.sync_end == SyncEnd.COMPLETED
    if is_unjudged or not asset.may_follow or (record.request and not is_asked):
        return False
    if not above.issuperset(state.waiting_on(name, earliest(change, record.debt) or change)):
        return False
    beside = (upstream for upstream in asset.upstreams if upstream not in above)
    if is_asked and any(state.requests_above[up] or state.records[up].request for up in beside):
        return False
    if (sync := state.sync_of(name)) is None:
        checks = (check for _, _, check in asset.checks())
        return asset.origin == together and all(check.together == together for check in checks)
    is_wanted = is_asked or (asset.auto_sync and (record.cooldown_until or now) <= now)
    return sync.together == together and is_wanted and not record.suspension
