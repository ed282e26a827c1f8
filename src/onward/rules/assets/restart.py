"""Taking up stored assets under the definitions as they are now."""

from collections.abc import Mapping

from onward.definitions.assets.graph import Asset
from onward.rules.assets.guardrails import forgive
from onward.rules.assets.records import ALL_ASSETS, AssetRecord
from onward.rules.assets.state import AssetsState


def restart(state: AssetsState, stored: Mapping[str, AssetRecord], now: float) -> None:
    """Has each asset start with an evaluation, unless it is Ready and unchanged."""
    everything = stored.get(ALL_ASSETS)
    for name, asset in state.graph.assets.items():
        record = state.records[name]
        if name not in stored and everything and everything.suspension:
            state.edit(name).suspension = everything.suspension
            record.suspended_reason = everything.suspended_reason
            record.suspended_at = everything.suspended_at
        if record.definition is not None and record.definition != asset.definition:
            _forget_evaluation(state.edit(name))
        if gone := [e for e in record.unfinished_entries if asset.entry_for(e) != e]:
            state.edit(name).unfinished_entries = [*{*record.unfinished_entries} - {*gone}]
        if record.recipe != asset.recipe:
            if asset.recipe and not _is_same_file(record, asset.recipe):
                state.owe(name, state.next_change())
                state.events += forgive(record, now)
            state.edit(name).recipe = asset.recipe
        # An upstream can be newer if it was added, or if this asset was gone for a while.
        newest = max((state.records[up].version for up in asset.upstreams), default=0)
        has_synced = record.sync or record.settled_claim is not None
        may_have_missed = record.ready or (has_synced and record.definition is None)
        is_newer = newest > max(record.version, record.covered)
        if may_have_missed and record.owed is None and is_newer:
            state.owe(name, newest)
        is_in_doubt = not record.ready or record.definition is None
        if record.error or asset.flaw or (is_in_doubt and not _owes_a_build(record, asset)):
            state.must_evaluate.add(name)
    # The record of a deleted asset stays, so that deleting it for a moment lifts no suspension.
    for name, record in stored.items():
        if name not in state.records and (record.definition or record.request or record.batch):
            record.request = None
            _forget_evaluation(state.changed.setdefault(name, record))


def _is_same_file(record: AssetRecord, recipe: str) -> bool:
    """Tells whether the recipe is unchanged since format 6, which stored only its checksum."""
    if record.recipe is None and not record.version:
        return False
    return (record.recipe or "") == recipe.partition("+")[0]


def _owes_a_build(record: AssetRecord, asset: Asset) -> bool:
    """Tells whether its one sync is about to start, so that a dbt for its tests would be wasted."""
    is_free = asset.auto_sync and not (record.suspension or record.cooldown_until)
    sync = asset.entries[0].sync if len(asset.entries) == 1 else None
    return bool(is_free and sync and sync.together and (record.owed or record.paying))


def _forget_evaluation(record: AssetRecord) -> None:
    record.definition = record.drift = record.drifted_entry = record.held = None
    record.passes = record.cooldown_until = record.batch = record.checks = None
