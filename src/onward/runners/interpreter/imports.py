"""Telling what the import of a library does to the process from what a step does to it."""

import sys
from _thread import get_ident
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from onward.runners.interpreter.sources import is_library

Wrapper = Callable[[], AbstractContextManager[None]]


def watch_imports(around_library: Wrapper, around_own: Wrapper, missed: Callable[[], None]) -> None:
    """Wraps each first import by this thread, and tells if another imports the user's own code."""
    # No public hook sees both the start and the end of an import.
    machinery: Any = sys.modules["_frozen_importlib"]
    load, thread, is_within = machinery._find_and_load, get_ident(), False

    def watched(name: str, importer: Any) -> Any:
        nonlocal is_within
        is_here = get_ident() == thread
        if (is_within and is_here) or name in sys.modules:
            return load(name, importer)
        top = name.partition(".")[0]
        spec = getattr(sys.modules.get(top), "__spec__", None) or machinery._find_spec(top, None)
        if spec is None:
            return load(name, importer)
        place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
        is_own = not is_library(place)
        if not is_here:
            if is_own:
                missed()
            return load(name, importer)
        if is_own:
            with around_own():
                return load(name, importer)
        with around_library():
            is_within = True
            try:
                return load(name, importer)
            finally:
                is_within = False

    machinery._find_and_load = watched
