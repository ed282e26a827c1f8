"""The inbox, and the outbox of what channels have yet to take."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from onward.core.notices import (
    HOURLY,
    INTERRUPTED,
    NOTIFIED,
    OF_RESTARTS,
    ON_PURPOSE,
    ON_REQUEST,
    SETTLING,
)
from onward.ledger.backends.base import Database
from onward.ledger.sql import Columns, Page, Paging, read_page
from onward.rules.records import Event, NotificationRecord, Outlook

_NOTIFICATION = Columns(NotificationRecord._fields)
_NEW = Columns(NotificationRecord._fields[1:])


class Backlog(NamedTuple):
    channel: str
    size: int
    error: str | None


class Due(NamedTuple):
    note: NotificationRecord
    reached: list[str]  # the recipients that have it already
    tries: int  # of all that wait for its channel, so that a long backlog backs off as fast
    newest: int  # the number of the last of those


class Routing(NamedTuple):
    channels_for: Callable[[str], list[str]] = lambda _: []  # given a type of notification
    has_quiet_restarts: bool = False


def _headed(message: str, subject: str) -> str:
    return message if message.startswith(f"'{subject}' ") else f"{subject}: {message}"


class Notifications:
    def __init__(self, database: Database, routing: Routing) -> None:
        self._database = database
        self._route, self._is_quiet = routing
        self.first_posted: int | None = None
        """The first that this connection put in the outbox."""

    def take(self, event: Event, subject: str, outlook: Outlook | None) -> None:
        """Adds or amends the notification that an event calls for, if any."""
        if outlook and event.type in OF_RESTARTS:
            if outlook.is_routine and self._is_quiet:
                return
            if event.type == INTERRUPTED:
                event = event._replace(message=f"{event.message} {outlook.words}")
            elif outlook.words:
                self._amend(event.execution, subject, outlook)
        if self._is_due(event, subject):
            self._add(event, subject)

    def _amend(self, execution: str | None, subject: str, outlook: Outlook) -> None:
        """Makes the notification of the last interruption say what has been decided."""
        interruption, number = self._last_interruption(execution, subject)
        if interruption is None:
            return
        told = interruption._replace(message=f"{interruption.message} {outlook.words}")
        if number is None:
            if outlook.is_alarm:
                self._add(told, subject)
            return
        sql = "UPDATE notifications SET message = ? WHERE number = ?"
        self._database.run(sql, [_headed(told.message, subject), number])
        if outlook.is_alarm:
            self._post(number, INTERRUPTED, subject)

    def _last_interruption(
        self, execution: str | None, subject: str
    ) -> tuple[Event | None, int | None]:
        """Returns that event, and the number of its notification if it had one."""
        rows = self._database.rows(
            f"SELECT {Columns(Event._fields).list}, (SELECT max(number) FROM notifications AS n"
            " WHERE subject = ? AND n.type = audit.type AND n.at = audit.at"
            " AND n.execution = audit.execution) FROM audit"
            " WHERE execution = ? AND type || '' = ? ORDER BY number DESC LIMIT 1",  # not by type
            [subject, execution, INTERRUPTED],
        )
        return (Event(*rows[0][:-1]), rows[0][-1]) if rows else (None, None)

    def _is_due(self, event: Event, subject: str) -> bool:
        if (event.type, event.reason) in ON_PURPOSE:
            return False
        if SETTLING.get(event.type) == INTERRUPTED:
            return self._last_interruption(event.execution, subject)[1] is not None
        if event.type in HOURLY:
            return not self._database.rows(
                "SELECT 1 FROM notifications WHERE subject = ? AND type = ? AND at BETWEEN ? AND ?",
                [subject, event.type, event.at - 3600, event.at],
            )
        return (
            event.type in NOTIFIED
            or event.type in SETTLING
            or (event.type in ON_REQUEST and bool(self._route(event.type)))
        )

    def _add(self, event: Event, subject: str) -> None:
        at, type, message = event.at, event.type, _headed(event.message, subject)
        ((number,),) = self._database.rows(
            f"INSERT INTO notifications ({_NEW.list}) VALUES ({_NEW.placeholders})"
            " RETURNING number",
            (at, type, event.execution, event.asset, subject, event.reason, message),
        )
        self._post(number, type, subject)

    def _post(self, number: int, type: str, subject: str) -> None:
        for channel in self._route(SETTLING.get(type, type)):
            if (type, subject) != ("channel.failed", channel):
                sql = (
                    "INSERT INTO outbox (notification, channel, tries, due_at) VALUES (?, ?, 0, 0)"
                    " ON CONFLICT (notification, channel) DO UPDATE SET tries = 0, reached = NULL"
                )
                self._database.run(sql, [number, channel])
                self.first_posted = self.first_posted or number

    def page(self, paging: Paging) -> Page[NotificationRecord]:
        rows = read_page(self._database, "notifications", _NOTIFICATION.list, {}, paging)
        return rows.map(NotificationRecord._make)

    def get(self, number: int) -> NotificationRecord | None:
        sql = f"SELECT {_NOTIFICATION.list} FROM notifications WHERE number = ?"
        return next(map(NotificationRecord._make, self._database.rows(sql, [number])), None)

    def latest(self) -> int:
        return int(self._database.rows("SELECT coalesce(max(number), 0) FROM notifications")[0][0])

    def due_channels(self, channels: Iterable[str], now: float) -> list[str]:
        sql = "SELECT 1 FROM outbox WHERE channel = ? AND due_at <= ? LIMIT 1"
        return [channel for channel in channels if self._database.rows(sql, [channel, now])]

    def next_due(self, channel: str, now: float) -> Due | None:
        """Returns the least tried notification that is due, so a refused one holds up no other."""
        rows = self._database.rows(
            f"SELECT {_NOTIFICATION.list}, reached FROM outbox"
            " JOIN notifications ON number = notification"
            " WHERE channel = ? AND due_at <= ? ORDER BY tries, number LIMIT 1",
            [channel, now],
        )
        if not rows:
            return None
        sql = "SELECT sum(tries), max(notification) FROM outbox WHERE channel = ?"
        note, reached = NotificationRecord(*rows[0][:-1]), (rows[0][-1] or "").split()
        return Due(note, reached, *self._database.rows(sql, [channel])[0])

    def begin_try(self, channel: str, number: int, again_at: float) -> None:
        self._database.run(
            "UPDATE outbox SET tries = tries + 1, due_at = ?"
            " WHERE channel = ? AND notification = ?",
            [again_at, channel, number],
        )

    def note_sent(self, channel: str, number: int) -> None:
        # One that was amended and posted again while it was being sent has no tries.
        sql = "DELETE FROM outbox WHERE channel = ? AND notification = ? AND tries > 0"
        self._database.run(sql, [channel, number])
        self._database.run(
            "UPDATE outbox SET due_at = 0 WHERE channel = ? AND due_at > 0", [channel]
        )

    def note_outcome(
        self, channel: str, number: int, reached: Collection[str], refused_at: float | None
    ) -> None:
        """Keeps who has one that failed, and since when it has been refused."""
        self._database.run(
            "UPDATE outbox SET reached = coalesce(?, reached),"
            " refused_since = coalesce(refused_since, ?)"
            " WHERE channel = ? AND notification = ? AND tries > 0",
            [" ".join(sorted(reached)) or None, refused_at, channel, number],
        )

    def put_off(
        self, channel: str, newest: int, error: str, again_at: float, is_partial: bool
    ) -> bool:
        """Delays a channel's notifications up to `newest`. Returns whether it worked until now.

        If the failure `is_partial`, it leaves those that no recipient has yet.
        """
        sql = "SELECT 1 FROM outbox WHERE channel = ? AND error IS NOT NULL LIMIT 1"
        had_failed = self._database.rows(sql, [channel])
        sql = "UPDATE outbox SET error = ?, due_at = ? WHERE channel = ? AND notification <= ?"
        sql += " AND reached IS NOT NULL" if is_partial else ""
        self._database.run(sql, [error, again_at, channel, newest])
        return not had_failed

    def give_up(self, channel: str, refused_before: float) -> int:
        sql = "DELETE FROM outbox WHERE channel = ? AND refused_since < ? RETURNING notification"
        return len(self._database.rows(sql, [channel, refused_before]))

    def retry_all(self) -> None:
        self._database.run("UPDATE outbox SET due_at = 0")

    def has_untried(self, since: int) -> bool:
        sql = "SELECT 1 FROM outbox WHERE notification >= ? AND error IS NULL LIMIT 1"
        return bool(self._database.rows(sql, [since]))

    def backlogs(self) -> list[Backlog]:
        sql = "SELECT channel, count(*), max(error) FROM outbox GROUP BY channel ORDER BY channel"
        return [Backlog(*row) for row in self._database.rows(sql)]
