"""A lease as a keeper sees it: a file that says until when no other host can take over.

Each stretch for which the lease is held without a gap is a term. What was launched in one term may
have been taken over before the next, so a new term does not revive it.
"""

import os
import threading
import time
from collections.abc import Sequence

_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # it must run on during a sleep
ENDED_TERM = "over"
"""No lease has a term of this name, so a keeper refuses to start a launch that carries it."""


def uptime() -> float:
    return time.clock_gettime(_CLOCK)


def read_term(file: str) -> tuple[str, float] | None:
    """Returns the current term and when it ends, or None if it is over."""
    try:
        with open(file, "rb", buffering=0) as fence:
            term, until = fence.read(256).decode().split()
        return (term, float(until)) if uptime() < float(until) else None
    except (OSError, ValueError):
        return None


def has_lapsed(fence: Sequence[str]) -> bool:
    """Tells whether a launch has a fence whose term is over."""
    return bool(fence) and (read_term(fence[0]) or [""])[0] != fence[1]


def write_term(file: str, term: str, until: float) -> None:
    draft = f"{file}.{threading.get_native_id()}"
    with open(draft, "w") as fence:
        fence.write(f"{term} {until}")
    os.replace(draft, file)
