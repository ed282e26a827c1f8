"""What is wrong with an engine or its surroundings, though it still turns."""

import logging

from onward.core.clock import Clock
from onward.ledger.ledger import Ledger
from onward.rules.records import ONWARD, Event

_log = logging.getLogger("onward")


class Troubles:
    """Tells of each trouble once, in the log and as a notification. Health fails while it lasts."""

    def __init__(self, ledger: Ledger, clock: Clock) -> None:
        self._ledger = ledger
        self._clock = clock
        self.current: dict[str, str] = {}
        """In words, by reason."""

    def note(self, reason: str, message: str | None) -> None:
        """Takes a trouble's words while it lasts, and None otherwise."""
        if message is None:
            if self.current.pop(reason, None):
                _log.warning("That trouble is over: %s.", reason.replace("_", " "))
        elif reason not in self.current:
            event = Event(self._clock.now(), "engine.trouble", None, None, ONWARD, reason, message)
            with self._ledger.transaction():
                self._ledger.audit.add(event, reason.replace("_", " "))
            _log.warning("%s", message)
            self.current[reason] = message
