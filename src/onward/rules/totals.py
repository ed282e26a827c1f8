"""What each change of an execution adds to the totals that monitoring reads."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onward.rules.records import COMMAND_SYNC, Event, ExecutionRecord
from onward.rules.transitions import FINISHED, Status

DURATION_BOUNDS = (1, 10, 60, 300, 900, 3600, 4 * 3600, 86400)
"""In seconds. Totals are stored by these, so they never change."""
INTERRUPTED, RESUMED, NOT_RESUMED = "interrupted", "resumed", "not_resumed"
COMMAND_SYNCS = f"{COMMAND_SYNC}*"
"""They count as one workflow, since a dbt project has one for each of its models."""
KEPT = ""
"""In place of a workflow: the finished executions that the ledger has now."""

_COUNTED = {f"execution.{status.lower()}": status.value for status in FINISHED}
_COUNTED |= {"execution.interrupted": INTERRUPTED, "execution.auto_resume": RESUMED}
_STOPS = ("execution.interrupted", "execution.auto_resume.skipped")


class Total(NamedTuple):
    workflow: str
    what: str  # a status in which executions ended, or one of the three words of recovery
    bucket: int = 0  # of completed executions: how many of the bounds they took longer than
    times: int = 1
    seconds: float = 0


def counted_as(workflow: str) -> str:
    return COMMAND_SYNCS if workflow.startswith(COMMAND_SYNC) else workflow


def additions(record: ExecutionRecord, before: Status, events: Sequence[Event]) -> Iterator[Total]:
    """`before` is the status that the ledger had, and `events` are what has happened since."""
    if before != record.status:
        if before in FINISHED:
            yield Total(KEPT, str(before), times=-1)
        if record.status in FINISHED:
            yield Total(KEPT, str(record.status))
    for event in events:
        if (what := _COUNTED.get(event.type)) == Status.COMPLETED:
            seconds = max(0, event.at - (record.started_at or event.at))
            bucket = sum(seconds > bound for bound in DURATION_BOUNDS)
            yield Total(counted_as(record.workflow), what, bucket, seconds=seconds)
        elif what:
            yield Total(counted_as(record.workflow), what)
    # Not by the event alone: one that only awaits an approval has that too, and some stops do not.
    is_left = record.status == Status.INTERRUPTED and record.reason is not None
    if is_left and any(event.type in _STOPS for event in events):
        yield Total(counted_as(record.workflow), NOT_RESUMED)
