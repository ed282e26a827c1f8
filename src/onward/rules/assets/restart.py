"""Taking up stored assets under the definitions as they are now."""

from collections.abc import Mapping

from onward.rules.assets.records import ALL_ASSETS, AssetRecord
from onward.rules.assets.state import AssetsState


def restart(state: AssetsState, stored: Mapping[str, AssetRecord]) -> set[str]:
    """Returns the assets that start with an evaluation: all but those Ready and unchanged."""
    to_evaluate, everything = set(), stored.get(ALL_ASSETS)
    for name, asset in state.graph.assets.items():
        record = state.records[name]
        if name not in stored and everything and everything.suspension:
            state.edit(name).suspension = everything.suspension
            record.suspended_reason = everything.suspended_reason
            record.suspended_at = everything.suspended_at
        if record.definition is not None and record.definition != asset.definition:
            _forget_evaluation(state.edit(name))
        if record.recipe != asset.recipe:
            state.edit(name).recipe = asset.recipe
            if asset.recipe:
                state.owe(name, state.next_change())
        # An upstream can be newer if it was added, or if this asset was gone for a while.
        newest = max((state.records[up].version for up in asset.upstreams), default=0)
        has_synced = record.sync or record.settled_claim is not None
        may_have_missed = record.ready or (has_synced and record.definition is None)
        if may_have_missed and record.owed is None and newest > record.version:
            state.owe(name, newest)
        if not record.ready or record.error or record.definition is None:
            to_evaluate.add(name)
    # The record of a deleted asset stays, so that deleting it for a moment lifts no suspension.
    for name, record in stored.items():
        if name not in state.records and (record.definition or record.request):
            record.request = None
            _forget_evaluation(state.changed.setdefault(name, record))
    return to_evaluate


def _forget_evaluation(record: AssetRecord) -> None:
    record.definition = record.drift = record.drifted_entry = record.held = None
    record.passes = record.cooldown_until = None
