"""Why an asset is not Ready, in words."""

from collections.abc import Sequence

from onward.core.iso_times import iso_time
from onward.rules.assets.records import Suspension
from onward.rules.assets.state import AssetsState


def status_of(state: AssetsState, name: str) -> str:
    status = state.records[name].status
    return "DRIFTED" if status == "READY" and not state.is_usable(name) else status


def blocked_by(state: AssetsState, name: str) -> list[str]:
    """Returns its upstreams that are not Ready or, with none, the ancestors that sync first."""
    debt = state.records[name].debt
    if state.blockers[name] or debt is None:
        return list(state.blockers[name])
    above, owing = state.waiting_on(name, debt), []
    seen = set(above)
    for ancestor in above:
        if (theirs := state.records[ancestor].debt) is not None and theirs <= debt:
            owing.append(ancestor)
        elif fresh := [n for n in state.waiting_on(ancestor, debt) if n not in seen]:
            seen.update(fresh)
            above += fresh
    return owing


def root_causes(state: AssetsState, name: str) -> list[str]:
    """Returns the ancestors that hold it back, and are not themselves held back by any."""
    above, causes = blocked_by(state, name), []
    seen = set(above)
    for ancestor in above:
        if not (higher := blocked_by(state, ancestor)):
            causes.append(ancestor)
        above += (other for other in higher if other not in seen)
        seen.update(higher)
    return causes


def needs_a_person(state: AssetsState, name: str) -> bool:
    """Tells whether nothing that Onward will do can make it Ready. A halt is somebody's plan."""
    record, asset = state.records[name], state.graph.assets[name]
    if record.error or record.suspension:
        return bool(record.error) or record.suspension != Suspension.HALT
    is_stuck = not (record.ready or asset.pays_by_sync or record.is_syncing or record.request)
    return bool(record.drift) and is_stuck and not state.blockers[name]


def why_not_ready(state: AssetsState, name: str) -> str:
    """Says what keeps an asset from being Ready, or from syncing. It is empty if nothing does."""
    record, asset = state.records[name], state.graph.assets[name]
    parts = [record.error or (None if record.ready else record.drift)]
    if record.is_syncing:
        parts.append(f"its sync {record.sync} has yet to end")
    elif record.sync_end:
        parts.append("it is to be evaluated after its sync")
    elif record.half_done:
        parts.append("it owes the sync that stopped short")
    elif record.debt is not None and asset.has_checks:
        parts.append(f"it owes {'a sync' if asset.pays_by_sync else 'an evaluation'}")
    elif record.evaluated_at is None and asset.has_checks:
        parts.append("it has not been evaluated")
    if blockers := blocked_by(state, name):
        parts.append(f"it waits for {first_few(blockers)}")
        if erring := state.erring_above(name):
            parts.append(f"in {erring}, {state.records[erring].error}")
    elif others := [other for other in asset.tested_with if not state.is_usable(other)]:
        parts.append(None if record.ready else f"its tests also read {', '.join(others[:3])}")
    if record.suspension:
        parts.append(f"it is suspended, because {record.suspended_reason}")
    elif record.cooldown_until and not record.ready:
        parts.append(
            f"it cools down until {iso_time(record.cooldown_until)[:19]}Z, as {record.failure}"
        )
    elif record.drift and not asset.pays_by_sync:
        parts.append("autoSync is off" if asset.has_sync else "it has no sync")
    return "; ".join(filter(None, parts))


def first_few(names: Sequence[str]) -> str:
    more = f" and {len(names) - 3} more" if names[3:] else ""
    return ", ".join(names[:3]) + more
