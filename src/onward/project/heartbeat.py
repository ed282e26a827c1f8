"""Fetching `heartbeatUrl` while a server is healthy, so that somebody else notices its silence."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onward.core.variables import MissingVariable, expand
from onward.errors import Refused

_EVERY_SECONDS = 60
_FIRST_SECONDS = 1  # so that a server which dies as it starts sends none
_TIMEOUT_SECONDS = 10

_log = logging.getLogger("onward")


@contextmanager
def beating(url: str | None, is_healthy: Callable[[], bool]) -> Iterator[None]:
    stop = threading.Event()
    try:
        address = url and expand(url, os.environ)
    except MissingVariable as error:
        raise Refused(f"heartbeatUrl: {error}") from None
    if address:
        threading.Thread(target=_beat, args=(address, is_healthy, stop), daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _beat(url: str, is_healthy: Callable[[], bool], stop: threading.Event) -> None:
    pause, told = _FIRST_SECONDS, None
    while not stop.wait(pause):
        if is_healthy():
            pause, trouble = _EVERY_SECONDS, _fetch(url)
            if trouble and trouble != told:
                _log.warning("heartbeatUrl could not be fetched: %s.", trouble)
            told = trouble
        else:
            pause = _FIRST_SECONDS


def _fetch(url: str) -> str | None:
    """Returns what went wrong, in words that leave out the address, which may be a secret."""
    import httpx2

    try:
        with httpx2.stream("GET", url, timeout=_TIMEOUT_SECONDS, follow_redirects=True) as reply:
            return None if reply.is_success else f"it answered {reply.status_code}"
    except Exception as error:
        return type(error).__name__
