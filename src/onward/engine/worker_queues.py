"""Which executions still need a worker, and telling people that a step waits for a free one."""

from onward.core.attempts import Attempt
from onward.core.clock import Clock
from onward.definitions.workflows.node import Node
from onward.ledger.ledger import Ledger
from onward.rules.records import ONWARD, Event
from onward.rules.transitions import StepStatus

_WAITING = "step.waiting"


def needs_worker(ledger: Ledger, id: str) -> bool:
    """Tells whether the execution has a step on a queue that has not completed."""
    plan = ledger.definitions.plan(ledger.record_of(id).definition)
    if not plan.step_on_queue:
        return False
    steps = ledger.load(id).steps

    def is_done(node: Node) -> bool:
        return node.path in steps and steps[node.path].status == StepStatus.COMPLETED

    on_queues = (node for node in plan.sample.in_order() if node.queue)
    return not all(any(map(is_done, (node, *node.ancestors()))) for node in on_queues)


def tell_of_wait(ledger: Ledger, clock: Clock, attempt: Attempt, queue: str) -> None:
    """Warns of the wait, and audits it once for each execution and queue."""
    from onward.runners.temporal.warning import warn

    id = attempt.execution
    what = f"waits for a free worker of the queue '{queue}'"
    what += f". To start one: onward worker --queue {queue}"
    with ledger.transaction():
        record, told = ledger.executions.get(id), ledger.audit.events(type=_WAITING, execution=id)
        if record and not any(event.reason == queue for event in told.items):
            step, message = attempt.step, f"Step '{attempt.step}' {what}"
            event = Event(clock.now(), _WAITING, id, step, ONWARD, queue, message, record.asset)
            ledger.audit.add(event._replace(workflow=record.workflow), record.workflow)
    warn(f"Execution {id} {what}")
