"""What the mirror holds of an asset, and what a disk that lacks its sync makes of that."""

from dataclasses import dataclass, replace

from onward.definitions.settings.model import Settings
from onward.rules.assets.guardrails import follow_sync, sync_facts
from onward.rules.assets.records import AssetRecord, SyncEnd, SyncFacts
from onward.rules.executions.state import ExecutionState
from onward.rules.records import Event


@dataclass(frozen=True)
class UncountedSync:
    """A sync whose end its asset's record has yet to take in."""

    claim: int
    end: SyncEnd | None
    is_unsafe: bool
    message: str


@dataclass(frozen=True)
class Mirrored:
    record: AssetRecord
    sync: UncountedSync | None = None


def uncounted(state: ExecutionState) -> UncountedSync:
    """Describes a sync for the mirror, which must assume that any of its steps may have started."""
    facts = sync_facts(state)
    is_unsafe = facts.is_unsafe if facts.end else state.plan.may_have_effects
    return UncountedSync(facts.claim, facts.end, is_unsafe, facts.message)


def restored(mirrored: Mirrored, settings: Settings, now: float) -> tuple[AssetRecord, list[Event]]:
    """Returns the asset for a disk that lacks its sync, which then counts as over."""
    record, sync, events = replace(mirrored.record), mirrored.sync, []
    if sync:
        end = sync.end or SyncEnd.INTERRUPTED
        facts = SyncFacts(sync.claim, end, is_unsafe=sync.is_unsafe, message=sync.message)
        events = follow_sync(record, facts, settings, now)
    record.sync = None
    return record, events


def as_seen(mirrored: Mirrored, settings: Settings, now: float) -> AssetRecord:
    """Returns the asset for a reader, who cannot tell whether an unfinished sync still runs."""
    if mirrored.sync and mirrored.sync.end is None:
        return replace(mirrored.record, settled_claim=None, ready=False)
    return restored(mirrored, settings, now)[0]
