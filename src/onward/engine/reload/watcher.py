"""Noticing that definitions have been edited, and loading them while the engine goes on."""

import math
import threading
import time
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from onward.core.backoff import backoff
from onward.definitions.problems import Unreadable
from onward.errors import Refused

_POLL_SECONDS = 0.5
_SHARE_OF_A_CORE = 0.001
_MAX_POLL_SECONDS = 5
_SETTLE_SECONDS = 0.1
_RETRY_SECONDS = 30, 3840  # the first pause, and the longest
_REREAD_SECONDS = 0.5, 30

T_co = TypeVar("T_co", covariant=True)


class Source(Protocol[T_co]):
    def signature(self) -> object:
        """Differs when a file that it loads does. None while there is nothing to load."""

    def load(self) -> T_co: ...


class Watcher(Generic[T_co]):
    """Looks at the files and loads them in a thread, since both take time in a large project."""

    def __init__(self, source: Source[T_co]) -> None:
        self.is_loading = False
        """True from when a change is seen until `poll` has given its result."""
        self.in_force: T_co | None = None
        """The last that `poll` has given."""
        self.problems: str | None = None
        """Why `poll` has given nothing newer."""
        self._source = source
        self._signature: object = None
        self._next_poll = -math.inf
        self._thread: threading.Thread | None = None
        self._result: T_co | str = ""
        self._loaded: tuple[object, T_co | Refused] | None = None  # with the files' signature
        self._failures = 0  # in a row, of the same files
        self._retry_at = math.inf

    def poll(self, on_invalid: Callable[[str], None]) -> T_co | None:
        """Returns what the files hold, once they have changed and that is loaded."""
        if self._thread and self._thread.is_alive():
            return None
        if not self.is_loading:
            if time.monotonic() >= self._next_poll:
                self._start()
            return None
        if not isinstance(self._result, str):
            self.in_force, self.problems = self._result, None
            self.is_loading, self._failures = False, 0
            return self._result
        if not self._failures:
            on_invalid(self._result)
        self.problems = self._result
        # dbt may have failed for a reason that passes, with no file changing.
        self.is_loading, self._failures = False, self._failures + 1
        pause = backoff(self._failures, *_RETRY_SECONDS)
        self._retry_at = min(self._retry_at, time.monotonic() + pause)
        return None

    def hurry(self) -> None:
        """Makes the next poll look at the files."""
        self._next_poll = -math.inf

    def is_behind(self) -> bool:
        """Looks at the files on this thread, and starts to load them if they have changed."""
        if self._thread and not self.is_loading and self._has_news():
            self.is_loading = True
            self._start(after=self._thread)
        return self.is_loading

    def look_ahead(self) -> None:
        """Loads what has changed, for `await_loaded`, while nobody polls."""
        if not (self._thread and self._thread.is_alive()) and time.monotonic() >= self._next_poll:
            self._start()

    def await_loaded(self, patience_seconds: float) -> T_co | Refused | None:
        """Returns what the files hold now, or their refusal, or None if it takes too long.

        Any thread may call it, and loads nothing by that.
        """
        deadline = time.monotonic() + patience_seconds
        while True:
            loaded = self._loaded
            if loaded and loaded[0] == self._source.signature():
                return loaded[1]
            self.hurry()
            if time.monotonic() >= deadline:
                return None
            time.sleep(_SETTLE_SECONDS)

    def _start(self, after: threading.Thread | None = None) -> None:
        self._thread = threading.Thread(target=self._look, args=[after], daemon=True)
        self._thread.start()

    def _has_news(self) -> bool:
        if (signature := self._source.signature()) is None:
            return False
        if has_changed := signature != self._signature:
            self._failures = 0
        return has_changed or time.monotonic() >= self._retry_at

    def _look(self, after: threading.Thread | None) -> None:
        if after:
            after.join()
        began, rest = time.thread_time(), _POLL_SECONDS
        try:
            if after or self._has_news():
                self.is_loading = True
                self._load()
            else:
                rest = max(rest, (time.thread_time() - began) / _SHARE_OF_A_CORE)
        except Exception as error:  # whatever it is, the last good ones must stay in force
            self.is_loading, self._result = True, _in_words(error)
        self._next_poll = time.monotonic() + min(rest, _MAX_POLL_SECONDS)

    def _load(self) -> None:
        """Loads until the files hold still, so that a half-saved one is never acted on."""
        self._signature = None
        outcome: T_co | Refused | None = None
        while (before := self._source.signature()) != self._signature:
            self._signature, self._retry_at = before, math.inf
            time.sleep(_SETTLE_SECONDS)
            try:
                self._result = outcome = self._source.load()
            except Exception as error:
                self._result = _in_words(error)
                outcome = Refused(self._result)
                if isinstance(error, Unreadable):
                    outcome = error
                    self._retry_at = time.monotonic() + backoff(
                        self._failures + 1, *_REREAD_SECONDS
                    )
        self._loaded = None if outcome is None else (self._signature, outcome)


def _in_words(error: Exception) -> str:
    return str(error) if isinstance(error, Refused) else repr(error)
