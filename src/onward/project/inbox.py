"""The notifications, which of them each user has read, and the channels that fail to take them."""

from contextlib import suppress
from typing import NamedTuple

from onward.errors import LedgerUnavailable, NotFound
from onward.ledger.ledger import Ledger
from onward.ledger.sql import Page, Paging
from onward.project.accounts import Identity
from onward.project.views import Notification, notification_view


class InboxEntry(NamedTuple):
    number: int
    notification: Notification
    is_unread: bool


class FailingChannel(NamedTuple):
    channel: str
    size: int  # how many notifications wait for it
    error: str


class Inbox:
    """All users share one inbox, and each has their own record of what they have read."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def page(
        self, reader: Identity, limit: int, cursor: int | None, *, newest_first: bool = False
    ) -> Page[InboxEntry]:
        page = self._ledger.notifications.page(Paging(limit, cursor, newest_first))
        numbers = [note.number for note in page.items] or [0]
        unread = self._ledger.read_marks.unread_between(
            reader.name, reader.inbox_read, min(numbers), max(numbers)
        )
        return page.map(lambda n: InboxEntry(n.number, notification_view(n), n.number in unread))

    def count_unread(self, reader: Identity, limit: int) -> int:
        """Counts no further than `limit`, so that it costs little however long the inbox is."""
        return self._ledger.read_marks.count_unread(reader.name, reader.inbox_read, limit)

    def follow(self, reader: Identity, number: int) -> str:
        """Marks one entry as read, and returns its link even if the ledger cannot be written."""
        if (note := self._ledger.notifications.get(number)) is None:
            raise NotFound("that notification is no longer in the inbox")
        with suppress(LedgerUnavailable), self._ledger.transaction():
            self._ledger.read_marks.add(reader.name, number)
        return note.link

    def mark_read(self, reader: Identity, until: int) -> None:
        """Marks the entry with that number as read, and all before it."""
        with self._ledger.transaction():
            mark = min(until, self._ledger.notifications.latest())
            self._ledger.read_marks.advance(reader.name, mark)

    def failing_channels(self) -> list[FailingChannel]:
        backlogs = self._ledger.notifications.backlogs()
        return [FailingChannel(b.channel, b.size, b.error) for b in backlogs if b.error]
