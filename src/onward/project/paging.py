"""Long lists are given a page at a time, each with the cursor of the next."""

from collections.abc import Sequence
from typing import TypeVar

from onward.ledger.sql import Page

__all__ = ["Page", "page_of"]

T = TypeVar("T")


def page_of(items: Sequence[T], limit: int, cursor: int | None) -> Page[T]:
    """Cuts a page from a list that is already in memory."""
    end = (cursor or 0) + limit
    return Page(list(items[cursor:end]), end if end < len(items) else None)
