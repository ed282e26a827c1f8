"""An engine's own dealings with queues: whether they can work, and which lack a worker."""

from onward.core.attempts import Attempt
from onward.engine.services import Services
from onward.engine.submission import Submission
from onward.rules.records import ONWARD, Event
from onward.rules.transitions import FINISHED

_WAITING = "step.waiting"


def check_temporal(services: Services, wanted: Submission | str) -> None:
    """Before a foreground run of a submission, or of the execution with that id."""
    if isinstance(wanted, str):
        state = services.ledger.load(wanted)
        if state.record.owner or state.record.status in FINISHED:
            return  # it is only followed, or reported
        plan = state.plan
    else:
        plan = wanted.plan
    if plan.step_on_queue and services.queues:
        services.queues.check()


def tell_of_wait(services: Services, attempt: Attempt, queue: str) -> None:
    """The audit log hears once for each execution and queue."""
    from onward.runners.temporal.loop_thread import warn

    id, ledger = attempt.execution, services.ledger
    what = f"waits for a free worker of the queue '{queue}'"
    what += f". To start one: onward worker --queue {queue}"
    with ledger.transaction():
        record, told = ledger.executions.get(id), ledger.audit.events(type=_WAITING, execution=id)
        if record and not any(event.reason == queue for event in told.items):
            step, message = attempt.step, f"Step '{attempt.step}' {what}"
            event = Event(services.now(), _WAITING, id, step, ONWARD, queue, message, record.asset)
            ledger.audit.add(event, record.workflow)
    warn(f"Execution {id} {what}")
