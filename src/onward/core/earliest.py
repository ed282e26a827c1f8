"""The earliest of several times or numbers, some of which may not be set."""

from typing import TypeVar

N = TypeVar("N", int, float)


def earliest(*values: N | None) -> N | None:
    # Every step and asset comes through here, and `min` with a default takes three times as long.
    first = None
    for value in values:
        if value is not None and (first is None or value < first):
            first = value
    return first
