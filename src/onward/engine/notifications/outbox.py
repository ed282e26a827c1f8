"""Getting a courier to empty the outbox, so that no channel can hold up an engine."""

import json
from contextlib import suppress

from onward.engine.services import LOOK_SECONDS, Services
from onward.errors import LedgerUnavailable

_PATIENCE_SECONDS = 10


def post(services: Services) -> bool:
    """Returns False if that is left to one server, which is likelier to have their secrets."""
    channels = services.settings.notify.by_name()
    if services.ledger.notifications.due_channels(channels, services.now()):
        if services.presence.servers()[:1] not in ([], [services.presence.engine]):
            return False
        notify = services.settings.notify.model_dump(by_alias=True)
        ledger = services.ledger.database.address
        services.courier.start(
            json.dumps({"ledger": ledger, "notify": notify, "address": services.address})
        )
    return True


def see_posted(services: Services) -> None:
    """A command waits a little for its own notifications, as its container may end with it."""
    notifications, deadline = (
        services.ledger.notifications,
        services.monotonic() + _PATIENCE_SECONDS,
    )
    with suppress(LedgerUnavailable, OSError):
        while post(services) and notifications.first_posted and services.monotonic() < deadline:
            if not notifications.has_untried(notifications.first_posted):
                return
            services.pause(LOOK_SECONDS)
