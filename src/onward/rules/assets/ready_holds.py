"""How long an asset that owes again holds still for those below it.

It holds only for work that goes on without it, so two assets never wait for each other.
"""

from onward.rules.assets.slots import Slots
from onward.rules.assets.state import AssetsState


def is_taken_up(board: AssetsState, slots: Slots, name: str, change: int) -> bool:
    """Whether an asset below is on its way to pay for that change."""
    below = list(board.graph.downstreams[name])
    seen = set(below)
    for consumer in below:
        if board.graph.assets[consumer].passes_through:
            below += [n for n in board.graph.downstreams[consumer] if n not in seen]
            seen.update(board.graph.downstreams[consumer])
        debt = board.records[consumer].debt
        if debt is not None and debt <= change and _is_on_its_way(board, slots, consumer, debt):
            return True
    return False


def _is_on_its_way(board: AssetsState, slots: Slots, name: str, change: int) -> bool:
    waiting, seen = [name], {name}
    for each in waiting:
        asset, record = board.graph.assets[each], board.records[each]
        is_busy = asset in slots.holding or asset in slots.waiting
        if is_busy and (record.is_syncing or record.sync_end):
            continue
        if upstreams := board.waiting_on(each, change):
            waiting += [upstream for upstream in upstreams if upstream not in seen]
            seen.update(upstreams)
        elif not is_busy or record.suspension or each in board.offers:
            return False
    return True
