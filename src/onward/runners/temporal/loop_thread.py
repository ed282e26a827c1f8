"""A thread with an event loop of its own, so that nothing else waits for the network."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

_REPEAT_SECONDS = 60

_log = logging.getLogger("onward")
_said_at: dict[str, float] = {}  # for the whole process, since each request to a server looks anew

T = TypeVar("T")


def warn(message: str, topic: str | None = None) -> None:
    """Logs a warning, unless that or another on its topic was logged in the last minute."""
    now, topic = time.monotonic(), topic or message
    if now >= _said_at.get(topic, -math.inf) + _REPEAT_SECONDS:
        for old in [said for said, at in list(_said_at.items()) if now >= at + _REPEAT_SECONDS]:
            _said_at.pop(old, None)
        _said_at[topic] = now
        _log.warning("%s", message)


class LoopThread:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def close(self) -> None:
        """Cancels whatever still runs."""
        self.loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._closing.wait())
