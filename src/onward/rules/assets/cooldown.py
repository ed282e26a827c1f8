"""The cooldown: how long an asset goes without a sync after one has failed."""

from onward.core.backoff import backoff
from onward.definitions.durations import format_duration
from onward.definitions.settings.model import Settings
from onward.rules.assets.records import AssetRecord, event
from onward.rules.records import Event


def cool_down(record: AssetRecord, settings: Settings, now: float) -> Event:
    """Puts off the asset's next sync, twice as long for each failure in a row."""
    seconds = backoff(record.failures, settings.cooldown_initial_secs, settings.cooldown_max_secs)
    record.cooldown_until = now + seconds
    message = f"No sync for {format_duration(seconds)}, because {record.failure}."
    return event(record, now, "cooldown", "sync_failed", message)
