"""The notifications, how far each user has read them, and the channels that fail to take them."""

from typing import NamedTuple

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
    """All users share one inbox. Each has a mark of how far they have read, which only advances."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def page(
        self, reader: Identity, limit: int, cursor: int | None, *, newest_first: bool = False
    ) -> Page[InboxEntry]:
        page = self._ledger.notifications.page(Paging(limit, cursor, newest_first))
        return page.map(
            lambda n: InboxEntry(n.number, notification_view(n), n.number > reader.inbox_read)
        )

    def count_unread(self, reader: Identity, limit: int) -> int:
        """Counts no further than `limit`, so that it costs little however long the inbox is."""
        return self._ledger.notifications.count_after(reader.inbox_read, limit)

    def mark_read(self, reader: Identity, until: int) -> None:
        """Marks the entry with that number as read, and all before it."""
        self._ledger.accounts.note_read(reader.name, until)

    def failing_channels(self) -> list[FailingChannel]:
        backlogs = self._ledger.notifications.backlogs()
        return [FailingChannel(b.channel, b.size, b.error) for b in backlogs if b.error]
