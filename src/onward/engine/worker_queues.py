"""Telling people that a step waits because its worker queue has no free worker."""

from onward.core.attempts import Attempt
from onward.core.clock import Clock
from onward.ledger.ledger import Ledger
from onward.rules.records import ONWARD, Event

_WAITING = "step.waiting"


def tell_of_wait(ledger: Ledger, clock: Clock, attempt: Attempt, queue: str) -> None:
    """Warns of the wait, and audits it once for each execution and queue."""
    from onward.runners.temporal.loop_thread import warn

    id = attempt.execution
    what = f"waits for a free worker of the queue '{queue}'"
    what += f". To start one: onward worker --queue {queue}"
    with ledger.transaction():
        record, told = ledger.executions.get(id), ledger.audit.events(type=_WAITING, execution=id)
        if record and not any(event.reason == queue for event in told.items):
            step, message = attempt.step, f"Step '{attempt.step}' {what}"
            event = Event(clock.now(), _WAITING, id, step, ONWARD, queue, message, record.asset)
            ledger.audit.add(event, record.workflow)
    warn(f"Execution {id} {what}")
