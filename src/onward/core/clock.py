"""Time as the engine reads it, so that a simulator or a drill can give it another."""

import time
from collections.abc import Callable
from typing import NamedTuple

LOOK_SECONDS = 0.1
"""How often to look for what other processes have done. An engine's own steps never wait for it."""


class Clock(NamedTuple):
    now: Callable[[], float] = time.time
    monotonic: Callable[[], float] = time.monotonic
    pause: Callable[[float], None] = time.sleep
