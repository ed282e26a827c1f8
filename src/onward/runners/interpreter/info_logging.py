"""Showing a step's `log.info(…)` in its log, for as long as it sets up no logging of its own."""

import sys
from typing import Any

from onward.runners.interpreter.sources import is_library


class _Provisional(int):
    """A level that Onward has set, and the step has not."""


class InfoLogging:
    """It acts once `logging` is loaded, so that a step which never logs does not wait for that."""

    def __init__(self, package: str) -> None:
        """`package` holds the step's function, and is its own code even if it is installed."""
        self._package = package
        self._is_due = package != "onward"

    def set_up(self) -> None:
        if not (self._is_due and (logging := sys.modules.get("logging"))):
            return
        self._is_due, root = False, getattr(logging, "root", None)
        if not root or root.handlers or root.level != logging.WARNING:
            return
        add_handler = logging.Logger.addHandler

        def is_shown(record: Any) -> bool:
            # Libraries tell of their requests, with tokens in the URLs.
            is_own = not is_library(record.pathname) or f"/{self._package}/" in record.pathname
            is_own |= record.module == self._package
            return bool(record.levelno >= logging.WARNING or is_own)

        def make_way(logger: Any, handler: Any) -> None:
            caller = sys._getframe(1).f_back
            if type(root.level) is _Provisional and not isinstance(handler, logging.NullHandler):
                if caller and caller.f_globals is vars(logging):  # `logging.info` adds one itself
                    handler.addFilter(is_shown)
                else:
                    root.setLevel(logging.WARNING)
            add_handler(logger, handler)

        logging.Logger.addHandler = make_way
        root.setLevel(_Provisional(logging.INFO))
        logging.lastResort.setLevel(logging.INFO)
        logging.lastResort.addFilter(is_shown)
