"""Watching a step's process until it ends, or has to be killed: at its timeout, or on request."""

import time
from collections.abc import Callable, Mapping
from enum import Enum, auto

from onward.runners.keeper.child import Child, Sink

TICK_SECONDS = 0.1


class Watched(Enum):
    ENDED = auto()
    TIMED_OUT = auto()
    UNWANTED = auto()


def watch(
    child: Child,
    sinks: Mapping[int, Sink],
    deadline: float,
    is_over: Callable[[], bool],
    is_unwanted: Callable[[], bool],
) -> Watched:
    """Passes on the process's output, and returns why it stopped. The caller ends what is left."""
    next_look = time.monotonic() + TICK_SECONDS
    while True:
        child.pump(sinks, min(next_look, deadline) - time.monotonic())
        if is_over():
            return Watched.ENDED
        if (now := time.monotonic()) >= deadline:
            return Watched.TIMED_OUT
        if now >= next_look:
            if is_unwanted():
                return Watched.UNWANTED
            next_look = now + TICK_SECONDS
