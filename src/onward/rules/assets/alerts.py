"""`alertAfter`: telling people of an asset that has not been Ready for too long."""

import math

from onward.definitions.assets.graph import Asset
from onward.definitions.durations import format_duration
from onward.rules.assets.explain import why_not_ready
from onward.rules.assets.records import event
from onward.rules.assets.state import AssetsState


def alert_if_late(state: AssetsState, asset: Asset, now: float) -> float:
    """Notifies once when an asset is not Ready for too long. Returns when that will be."""
    name, limit = asset.name, asset.alert_after_seconds
    record = state.records[name]
    if limit is None or state.is_usable(name):
        if record.unready_since is not None:
            state.edit(name).unready_since, record.alerted = None, False
        return math.inf
    if record.unready_since is None:
        state.edit(name).unready_since = now
    if record.alerted or now < (at := (record.unready_since or now) + limit):
        return math.inf if record.alerted else at
    state.edit(name).alerted = True
    message = f"Not Ready for {format_duration(limit)}: {why_not_ready(state, name)}."
    state.events.append(event(record, now, "alert", "alert_after", message))
    return math.inf
