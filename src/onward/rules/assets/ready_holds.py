"""How long an asset that has a new change to take in still counts as Ready for those below it.

Without such a hold, a source that keeps changing would starve them. It is held only for work that
goes on without it, so two assets never wait for each other.
"""

from collections.abc import Container

from onward.rules.assets.slots import Slots
from onward.rules.assets.state import AssetsState


def is_taken_up(state: AssetsState, slots: Slots, name: str, change: int) -> bool:
    """Tells whether an asset below is on its way to taking in that change."""
    below = list(state.graph.downstreams[name])
    seen = set(below)
    for consumer in below:
        if state.graph.assets[consumer].passes_through:
            below += [n for n in state.graph.downstreams[consumer] if n not in seen]
            seen.update(state.graph.downstreams[consumer])
        debt = state.records[consumer].debt
        if debt is not None and debt <= change and _is_on_its_way(state, slots, consumer, debt):
            return True
    return False


def _is_on_its_way(state: AssetsState, slots: Slots, name: str, change: int) -> bool:
    waiting, seen = [name], {name}
    for each in waiting:
        asset, record = state.graph.assets[each], state.records[each]
        is_busy = slots.is_busy(asset)
        if is_busy and (record.is_syncing or record.sync_end):
            continue
        if upstreams := state.waiting_on(each, change):
            waiting += [upstream for upstream in upstreams if upstream not in seen]
            seen.update(upstreams)
        elif not is_busy or record.suspension or each in state.held_ready:
            return False
    return True


def is_coming(state: AssetsState, slots: Slots, put_off: Container[str], name: str) -> bool:
    """Tells whether an asset is not Ready, and work that may change that is on its way."""
    waiting, seen = [] if state.is_usable(name) else [name], {name}
    for each in waiting:
        if slots.is_busy(state.graph.assets[each]) or each in put_off:
            return True
        upstreams = state.waiting_on(each, state.records[each].debt or 0)
        waiting += [upstream for upstream in upstreams if upstream not in seen]
        seen.update(upstreams)
    return False
