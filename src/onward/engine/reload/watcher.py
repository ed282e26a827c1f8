"""Noticing that definitions have been edited, and loading them while the engine goes on."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from onward.core.backoff import backoff
from onward.errors import Refused

_POLL_SECONDS = 0.5
_SHARE_OF_A_CORE = 0.001
_MAX_POLL_SECONDS = 5
_SETTLE_SECONDS = 0.1
_RETRY_SECONDS = 30, 3840  # the first pause, and the longest

Signature = dict[Path, tuple[int, int]]
T_co = TypeVar("T_co", covariant=True)


def signature_of(files: Iterable[Path]) -> Signature:
    signature = {}
    for file in files:
        with suppress(OSError):
            stat = file.stat()
            signature[file] = (stat.st_ctime_ns, stat.st_size)
    return signature


class Source(Protocol[T_co]):
    def signature(self) -> Signature | None:
        """Differs when a file that it loads does. None while there is nothing to load."""

    def load(self) -> T_co: ...


class Watcher(Generic[T_co]):
    """Loads in a thread, since `dbt parse` takes seconds in which workflows must go on."""

    def __init__(self, source: Source[T_co]) -> None:
        self._source = source
        self._signature: Signature | None = None
        self._next_poll = -math.inf
        self._loader: threading.Thread | None = None
        self._result: T_co | str = ""
        self._failures = 0  # in a row, of the same files
        self._retry_at = math.inf

    @property
    def is_loading(self) -> bool:
        return self._loader is not None

    def poll(self, on_invalid: Callable[[str], None]) -> T_co | None:
        """Returns what the files hold, once they have changed and that is loaded."""
        if self._loader is None:
            if time.monotonic() >= self._next_poll:
                self.is_behind()
            return None
        if self._loader.is_alive():
            return None
        if not isinstance(self._result, str):
            self._loader, self._retry_at = None, math.inf
            return self._result
        if not self._failures:
            on_invalid(self._result)
        # dbt may have failed for a reason that passes, with no file changing.
        self._loader, self._failures = None, self._failures + 1
        self._retry_at = time.monotonic() + backoff(self._failures, *_RETRY_SECONDS)
        return None

    def is_behind(self) -> bool:
        """Looks at the files now, and starts to load them if they have changed."""
        began = time.thread_time()
        if not self.is_loading and (signature := self._source.signature()) is not None:
            if has_changed := signature != self._signature:
                self._failures = 0
            if has_changed or time.monotonic() >= self._retry_at:
                self._loader = threading.Thread(target=self._load, daemon=True)
                self._loader.start()
        rest = min((time.thread_time() - began) / _SHARE_OF_A_CORE, _MAX_POLL_SECONDS)
        self._next_poll = time.monotonic() + max(_POLL_SECONDS, rest)
        return self.is_loading

    def _load(self) -> None:
        """Loads until the files hold still, so that a half-saved one is never acted on."""
        self._signature = None
        while (before := self._source.signature()) != self._signature:
            self._signature = before
            time.sleep(_SETTLE_SECONDS)
            try:
                self._result = self._source.load()
            except Exception as error:  # whatever it is, the last good ones must stay in force
                self._result = str(error) if isinstance(error, Refused) else repr(error)


class Cached(Generic[T_co]):
    """Loads when asked, and again only if the files have changed."""

    def __init__(self, source: Source[T_co]) -> None:
        self._source = source
        self._loaded: tuple[Signature | None, T_co] | None = None
        self._lock = threading.Lock()

    def get(self) -> T_co:
        with self._lock:
            signature = self._source.signature()
            if self._loaded is None or self._loaded[0] != signature:
                self._loaded = (signature, self._source.load())
            return self._loaded[1]
