"""Getting a courier to empty the outbox, so that no channel can hold up an engine."""

import json
from contextlib import suppress
from dataclasses import dataclass

from onward.core.clock import LOOK_SECONDS, Clock
from onward.definitions.settings.notify import Notify
from onward.engine.console_address import ConsoleAddress
from onward.errors import LedgerUnavailable
from onward.ledger.ledger import Ledger
from onward.runners.courier_process import Courier
from onward.runners.liveness.engines import LiveEngines

_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class Outbox:
    """Starts a courier when notifications are due. It sends none itself."""

    ledger: Ledger
    notify: Notify
    courier: Courier
    engines: LiveEngines
    address: ConsoleAddress
    clock: Clock

    def post(self) -> bool:
        """Returns False if it leaves them to a server, which is likelier to have their secrets."""
        if self.ledger.notifications.due_channels(self.notify.by_name(), self.clock.now()):
            if self.engines.servers()[:1] not in ([], [self.engines.own]):
                return False
            orders = {
                "ledger": self.ledger.database.address,
                "notify": self.notify.model_dump(by_alias=True),
                "address": self.address.read(),
            }
            self.courier.start(json.dumps(orders))
        return True

    def see_posted(self) -> None:
        """Waits a little for this command's own notifications, as its container may end with it."""
        notifications, clock = self.ledger.notifications, self.clock
        deadline = clock.monotonic() + _PATIENCE_SECONDS
        with suppress(LedgerUnavailable, OSError):
            while self.post() and notifications.first_posted and clock.monotonic() < deadline:
                if not notifications.has_untried(notifications.first_posted):
                    return
                clock.pause(LOOK_SECONDS)
