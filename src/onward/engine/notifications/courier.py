"""The courier: sends what is due in the outbox, with a thread for each channel, and exits."""

import json
import os
import sys
import threading
import time
from collections.abc import Collection
from contextlib import closing, suppress
from typing import NamedTuple

from onward.core.backoff import backoff
from onward.core.variables import MissingVariable, conceal, expand
from onward.definitions.settings.notify import Notify
from onward.definitions.times import in_zone
from onward.ledger.backends import connect
from onward.ledger.ledger import Ledger
from onward.ledger.notifications import Due, Routing
from onward.rules.records import ONWARD, Event

_FIRST_DELAY_SECONDS = 5
_LONGEST_DELAY_SECONDS = 900
_PATIENCE_SECONDS = 60
_REFUSED_DAYS = 3  # long enough to mend a password after a weekend
_LOOK_SECONDS = 0.1


class _Failure(NamedTuple):
    why: str
    reached: Collection[str] = ()
    is_refusal: bool = False


def main(ledger_address: str, notify: Notify, address: str) -> None:
    def open_ledger() -> Ledger:
        return Ledger(connect(ledger_address, _PATIENCE_SECONDS), str, Routing(notify.route))

    def empty(channel: str) -> None:
        ledger = open_ledger()
        with closing(ledger.database):
            while _send_next(ledger, channel, notify.by_name()[channel].url, address):
                pass

    notifications = open_ledger().notifications
    threads: dict[str, threading.Thread] = {}
    while True:
        # If this loop ended early, a slow channel would hold the lock while the others waited.
        with suppress(Exception):
            for channel in notifications.due_channels(notify.by_name(), time.time()):
                if channel not in threads:
                    threads[channel] = threading.Thread(target=empty, args=[channel])
                    threads[channel].start()
        time.sleep(_LOOK_SECONDS)
        if not (threads := {name: thread for name, thread in threads.items() if thread.is_alive()}):
            return


def _send_next(ledger: Ledger, channel: str, url: str, address: str) -> bool:
    notifications = ledger.notifications
    # The try is recorded first, so that a ledger that cannot be written floods nobody.
    with ledger.transaction():
        if (due := notifications.next_due(channel, time.time())) is None:
            return False
        delay = backoff(due.tries + 1, _FIRST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS)
        notifications.begin_try(channel, due.note.number, time.time() + delay)
    try:
        failure = _send(due, expand(url, os.environ), address)
    except (MissingVariable, ImportError) as error:
        failure = _Failure(str(error))
    except Exception as error:  # its text may quote the URL
        failure = _Failure(f"Apprise raised {type(error).__name__}")
    if failure:
        failure = failure._replace(why=conceal(failure.why, [url], os.environ)[:300])
        with ledger.transaction():
            _note_failure(ledger, channel, due, failure, delay)
        return bool(failure.reached)  # those who get this one must not wait for the next
    with ledger.transaction():
        notifications.note_sent(channel, due.note.number)
    return True


def _send(due: Due, url: str, address: str) -> _Failure | None:
    # Nobody reads this process's errors, so even an Apprise that cannot be imported is audited.
    from onward.core.channels import NotSent, cut_to_fit, send

    note = due.note
    title = f"Onward: {note.subject}: {note.type.replace('.', ' ')}"
    facts = f"\nReason: {note.reason}, at {in_zone(note.at, 'UTC')}"
    link = f"\n{address}{note.link}"
    try:
        body = cut_to_fit(url, title, note.message, [facts + link, link])
        send(url, title, body, _PATIENCE_SECONDS, reached=due.reached)
    except NotSent as error:
        return _Failure(str(error), error.reached, error.is_refusal)
    return None


def _note_failure(ledger: Ledger, channel: str, due: Due, failure: _Failure, delay: float) -> None:
    notifications, now = ledger.notifications, time.time()

    def audit(type: str, reason: str, message: str) -> None:
        ledger.audit.add(Event(now, type, None, None, ONWARD, reason, message), channel)

    refused_at = now if failure.is_refusal else None
    notifications.note_outcome(channel, due.note.number, failure.reached, refused_at)
    if notifications.put_off(channel, due.newest, failure.why, now + delay, bool(failure.reached)):
        whom = " for some recipients" if failure.reached else ""
        message = f"Notifications to '{channel}' fail{whom}, and are kept to try again"
        audit("channel.failed", "not_sent", f"{message}: {failure.why}")
    if failure.is_refusal and (
        count := notifications.give_up(channel, now - _REFUSED_DAYS * 86400)
    ):
        message = (
            f"Gave up on {count:,} of the notifications to '{channel}', "
            f"after {_REFUSED_DAYS} days of refusals: {failure.why}"
        )
        audit("channel.gave_up", "refused", message)


if __name__ == "__main__":
    orders = json.load(sys.stdin)
    main(orders["ledger"], Notify.model_validate(orders["notify"]), orders["address"])
