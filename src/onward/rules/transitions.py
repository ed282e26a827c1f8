"""Every legal change of status.

An execution is RUNNING only while an engine owns it. A person's request puts it in the queue, and
an engine takes it from there; only the recovery decision leads straight back to RUNNING. Handlers
that fall due with no engine at hand wait in the queue too.

A step is PENDING whenever it is due to run, for the first time or again. INTERRUPTED means in
doubt: it started, and nobody knows how it ended.
"""

from enum import StrEnum


class Status(StrEnum):
    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    AWAITING_APPROVAL = "AWAITING_APPROVAL"
    INTERRUPTED = "INTERRUPTED"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


class StepStatus(StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    AWAITING_APPROVAL = "AWAITING_APPROVAL"
    INTERRUPTED = "INTERRUPTED"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    SKIPPED = "SKIPPED"
    CANCELLED = "CANCELLED"


def _table(rows: dict[str, str]) -> dict[str, frozenset[str]]:
    return {status: frozenset(targets.split()) for status, targets in rows.items()}


EXECUTION_TRANSITIONS = _table(
    {
        "QUEUED": "RUNNING INTERRUPTED COMPLETED FAILED CANCELLED",
        "RUNNING": "QUEUED AWAITING_APPROVAL INTERRUPTED COMPLETED FAILED CANCELLED",
        "AWAITING_APPROVAL": "RUNNING QUEUED INTERRUPTED FAILED CANCELLED",
        "INTERRUPTED": "RUNNING QUEUED COMPLETED FAILED CANCELLED",
        "COMPLETED": "QUEUED",
        "FAILED": "QUEUED",
        "CANCELLED": "QUEUED",
    }
)

STEP_TRANSITIONS = _table(
    {
        "PENDING": "RUNNING AWAITING_APPROVAL SKIPPED FAILED INTERRUPTED CANCELLED",
        "RUNNING": "COMPLETED FAILED INTERRUPTED CANCELLED PENDING",
        "AWAITING_APPROVAL": "COMPLETED FAILED CANCELLED PENDING",
        "INTERRUPTED": "PENDING COMPLETED FAILED SKIPPED",
        "FAILED": "PENDING COMPLETED SKIPPED",
        "CANCELLED": "PENDING COMPLETED SKIPPED",
        "COMPLETED": "PENDING",
        "SKIPPED": "PENDING COMPLETED",
    }
)

FINISHED = frozenset({Status.COMPLETED, Status.FAILED, Status.CANCELLED})
DONE = frozenset({StepStatus.COMPLETED, StepStatus.SKIPPED})
"""The statuses of a step that let its dependants start."""
STOPPED_SHORT = frozenset({StepStatus.FAILED, StepStatus.INTERRUPTED, StepStatus.CANCELLED})
