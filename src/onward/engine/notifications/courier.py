"""The courier: sends what is due in the outbox, with a thread for each channel, and exits."""

import json
import os
import sys
import threading
import time
from contextlib import closing, suppress

from onward.core.backoff import backoff
from onward.core.channels import NotSent, send
from onward.core.variables import MissingVariable, conceal, expand
from onward.definitions.settings.notify import Notify
from onward.definitions.times import in_zone
from onward.ledger.backends import connect
from onward.ledger.ledger import Ledger
from onward.ledger.notifications import Routing
from onward.rules.records import ONWARD, Event, NotificationRecord

_FIRST_DELAY_SECONDS = 5
_LONGEST_DELAY_SECONDS = 900
_PATIENCE_SECONDS = 60
_LOOK_SECONDS = 0.1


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
        send(expand(url, os.environ), *_letter(due.note, address), _PATIENCE_SECONDS)
    except (NotSent, MissingVariable) as error:
        why, now = conceal(str(error), [url], os.environ)[:300], time.time()
        with ledger.transaction():
            if notifications.note_failure(channel, due.newest, why, now + delay):
                message = f"Notifications to '{channel}' fail, and are kept to try again: {why}"
                event = Event(now, "channel.failed", None, None, ONWARD, "not_sent", message)
                ledger.audit.add(event, channel)
        return False
    with ledger.transaction():
        notifications.note_sent(channel, due.note.number)
    return True


def _letter(note: NotificationRecord, address: str) -> tuple[str, str]:
    title = f"Onward: {note.subject}: {note.type.replace('.', ' ')}"
    facts = f"Reason: {note.reason}, at {in_zone(note.at, 'UTC')}"
    return title, f"{note.message[:1500]}\n{facts}\n{address}{note.link}"


if __name__ == "__main__":
    orders = json.load(sys.stdin)
    main(orders["ledger"], Notify.model_validate(orders["notify"]), orders["address"])
