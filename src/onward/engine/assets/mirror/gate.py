"""What waits for the mirror: syncs, people's changes, and the truth on a disk that is behind."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onward.engine.services import LOOK_SECONDS, Services
from onward.engine.signals import Signals
from onward.errors import BucketUnavailable, Conflict
from onward.rules.assets.mirror import as_seen
from onward.rules.assets.records import AssetRecord
from onward.rules.executions.end_execution import finish
from onward.rules.records import Ending
from onward.rules.transitions import Status

_log = logging.getLogger("onward")


def may_start(services: Services, sync: str) -> bool:
    """Only under the lease, and once a restart from the mirror would know that it may have run."""
    return services.presence.is_reconciling and services.ledger.mirroring.knows_of(sync)


def unheld(
    services: Services, find: Callable[[int], list[str]], limit: int, *, undecided: bool
) -> list[str]:
    """Up to `limit` of the executions that `find` gives, without syncs that may not start."""
    executions = services.ledger.executions
    waiting = executions.waiting_syncs(undecided=undecided)
    held = {sync.id for sync in waiting if not may_start(services, sync.id)}
    found = find(limit + len(held))
    free = [id for id in found if id not in held]
    # A retry needs the lease too. Asking may be refused, which must not cut other work short.
    if found and not free and not executions.revisions_owned_by(services.presence.engine):
        services.presence.take_up_reconciling()
    return free[:limit]


def withdraw_unstarted(services: Services, record: AssetRecord, actor: str) -> None:
    """A halt also stops a sync that only waits for the mirror."""
    sync = services.ledger.executions.get(record.sync) if record.sync else None
    if sync and sync.status == Status.QUEUED and sync.started_at is None:
        with services.editing(sync.id) as state:
            why = "Its asset was halted before it started."
            finish(state, Ending(Status.CANCELLED, "requested", why, actor), services.now())


def await_current_disk(services: Services, signals: Signals | None = None) -> None:
    """Until this engine, or another of its disk, has the lease and has caught up."""
    while (mirror := services.mirror) and not mirror.take_up_reconciling():
        if mirror.is_left_to_neighbor:
            return
        if mirror.trouble:
            raise mirror.trouble
        if signals and (signals.told_to_stop or signals.interrupts):
            raise KeyboardInterrupt
        services.pause(LOOK_SECONDS / 5)


@contextmanager
def writing_through(services: Services) -> Iterator[None]:
    """Around a change to assets, which is in the mirror when the block has ended."""
    if (mirror := services.mirror) is None:
        yield
        return
    with mirror.enter(is_server=False):
        await_current_disk(services)
        restores = _restores(services)
        yield
        mirror.wake()
        _await_mirrored(services)
        if _restores(services) != restores:
            raise Conflict("the assets were restored from the bucket meanwhile; ask again")


def _restores(services: Services) -> int:
    return len(services.ledger.audit.events(type="assets.restored").items)


def _await_mirrored(services: Services) -> None:
    mirroring, deadline = (
        services.ledger.mirroring,
        services.monotonic() + services.settings.lease_duration,
    )
    with services.ledger.transaction(writes=False):
        position, changed = mirroring.position(), set(mirroring.unmirrored())
    while changed := changed & mirroring.unmirrored().keys():
        services.presence.take_up_reconciling()
        if mirroring.position().number >= position.number + 2:
            return  # the next entry may have been read before the change, but not the one after
        if services.monotonic() > deadline:
            raise BucketUnavailable(
                "the change holds on this disk, but has yet to reach the bucket, and would be lost "
                "with the disk; the engine that reconciles keeps trying"
            )
        services.pause(LOOK_SECONDS / 5)


def assets_ahead(services: Services) -> dict[str, AssetRecord] | None:
    """The assets as the mirror has them, if this disk is behind it. Nothing is written."""
    if (mirror := services.mirror) is None or mirror.is_disk_current:
        return None
    position = services.ledger.mirroring.position()
    try:
        _, assets = mirror.entries.beyond(position, mirror.disk(services.ledger))
    except BucketUnavailable as error:
        if not position.number:
            raise
        _log.warning("This is what this disk last knew, as %s.", error)
        return None
    if assets is None:
        return None
    return {
        asset.record.name: as_seen(asset, services.settings, services.now()) for asset in assets
    }
