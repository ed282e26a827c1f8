"""Warnings about Temporal, of which an outage would otherwise log one for each request."""

import logging
import math
import time

_REPEAT_SECONDS = 60

_log = logging.getLogger("onward")
_said_at: dict[str, float] = {}  # for the whole process, since each request to a server looks anew


def warn(message: str, topic: str | None = None) -> None:
    """Logs a warning, unless that or another on its topic was logged in the last minute."""
    now, topic = time.monotonic(), topic or message
    if now >= _said_at.get(topic, -math.inf) + _REPEAT_SECONDS:
        for old in [said for said, at in list(_said_at.items()) if now >= at + _REPEAT_SECONDS]:
            _said_at.pop(old, None)
        _said_at[topic] = now
        _log.warning("%s", message)
