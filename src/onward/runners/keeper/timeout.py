"""Watching a running attempt for its timeout, or any other cause to kill it."""

import math
import time
from collections.abc import Callable

from onward.core.attempts import Kill
from onward.runners.keeper.loop import TICK_SECONDS, Waiting


def watch(
    timeout_seconds: float | None,
    is_over: Callable[[], bool],
    other_cause: Callable[[], Kill | None],
) -> Waiting[Kill | None]:
    """Waits for the attempt's own end, and returns None, or returns why it has to be killed."""
    deadline = time.monotonic() + (timeout_seconds or math.inf)
    while True:
        yield min(TICK_SECONDS, deadline - time.monotonic())
        if is_over():
            return None
        if cause := Kill.TIMEOUT if time.monotonic() >= deadline else other_cause():
            return cause
