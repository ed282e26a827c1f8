"""Noticing which variables an import reads, since its globals may keep them for a later step."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from onward.runners.interpreter.settings import environment
from onward.runners.interpreter.sources import is_library

_MARK = b"ONWARD_MARK"  # nobody asks for it by name, so each read of it is a copy of them all
_PART_OF_ENVIRON = ("os", "collections.abc")


class Reads(dict[bytes, bytes]):
    """Stands in for the data of `os.environ`."""

    def __init__(self, variables: dict[bytes, bytes]) -> None:
        super().__init__(variables)
        self._names: list[bytes] = []
        self._copies_by_libraries = 0

    def __getitem__(self, name: bytes) -> bytes:
        self._names.append(name)
        self._copies_by_libraries += name == _MARK and _is_in_library(sys._getframe(1))
        return super().__getitem__(name)

    def include(self, name: bytes) -> bool:
        """Tells whether it was read. Many libraries copy them all, to find their own settings."""
        return self._names.count(name) > self._copies_by_libraries


@contextmanager
def noting_reads() -> Iterator[Reads]:
    if isinstance(plain := environment(), Reads):
        yield plain
        return
    vars(os.environ)["_data"] = vars(os.environb)["_data"] = reads = Reads(plain)
    try:
        yield reads
    finally:
        plain.clear()
        plain.update(reads)
        vars(os.environ)["_data"] = vars(os.environb)["_data"] = plain


def _is_in_library(frame: FrameType) -> bool:
    while frame.f_back and frame.f_globals.get("__name__") in _PART_OF_ENVIRON:
        frame = frame.f_back
    return is_library(frame.f_code.co_filename)
