"""Executions, steps and attempts as rows, in which some of their fields are encoded as text.

Every later release reads these forms, so none of them ever changes.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from onward.core.attempts import Attempt, AttemptNumber
from onward.ledger.sql import Columns
from onward.rules.records import (
    COMMAND_SYNC,
    STILL_TO_RESOLVE,
    Doubt,
    Ending,
    ExecutionRecord,
    PendingRetry,
    StepRecord,
    StoredOutput,
)
from onward.rules.transitions import Status, StepStatus

# These fields have no column.
_DECODED = {"is_command_sync", "before_remark", "lacks_output", "key_is_spent", "owes_undo"}
EXECUTION = Columns(f.name for f in fields(ExecutionRecord) if f.name not in _DECODED)
STEP = Columns(f.name for f in fields(StepRecord) if f.name not in _DECODED)
ATTEMPT = Columns(Attempt._fields)

UNCHANGED = ""
"""Written as an output, it leaves the one that is there. No JSON is empty."""
_LACKS_OUTPUT = "its verify gave no output; if a later step needs one, resolve it with that"
_RAN_BEFORE = "it had completed before it was due again"
_MESSAGES = {  # by `key_is_spent` and `owes_undo`
    (True, False): _RAN_BEFORE,
    (True, True): f"{_RAN_BEFORE}, and that effect has not been undone",
    (False, True): "it had completed under an earlier key, and that effect has not been undone",
}
_MEANINGS = {message: flags for flags, message in _MESSAGES.items()}
_REMARK = re.compile(rf"\nStep '.*' {re.escape(STILL_TO_RESOLVE)} ")


def execution_row(record: ExecutionRecord, columns: Columns = EXECUTION) -> Sequence[Any]:
    stored: dict[str, Any] = {"ending": json.dumps(record.ending)} if record.ending else {}
    if record.pending_retry:
        stored["pending_retry"] = json.dumps(record.pending_retry)
    row: Sequence[Any] = columns.values_of(replace(record, **stored) if stored else record)
    return row


def execution_from(row: Sequence[Any]) -> ExecutionRecord:
    record = ExecutionRecord(*row)
    record.status = Status(record.status)
    record.is_command_sync = record.workflow.startswith(COMMAND_SYNC)
    if record.ending:
        status, *rest = json.loads(str(record.ending))
        record.ending = Ending(Status(status), *rest)
    if record.pending_retry:
        record.pending_retry = PendingRetry(*json.loads(str(record.pending_retry)))
    if record.message and (remark := _REMARK.search(record.message)):
        record.before_remark = record.message[: remark.start()]
    return record


def step_row(step: StepRecord) -> Sequence[Any]:
    if step.lacks_output:
        step = replace(step, message=_LACKS_OUTPUT)
    elif step.key_is_spent or step.owes_undo or step.message in _MEANINGS:
        step = replace(step, message=_MESSAGES.get((step.key_is_spent, step.owes_undo)))
    if isinstance(step.output, StoredOutput):
        step = replace(step, output=UNCHANGED)
    *values, stored_by, doubt, sizes = STEP.values_of(step)
    return *values, stored_by and stored_by.stored, doubt and json.dumps(doubt), sizes


def step_from(row: Sequence[Any]) -> StepRecord:
    *values, stored_by, doubt, sizes = row
    step = StepRecord(*values)
    step.sizes, step.is_unclear = sizes, bool(step.is_unclear)
    step.status, step.lacks_output = StepStatus(step.status), step.message == _LACKS_OUTPUT
    step.key_is_spent, step.owes_undo = _MEANINGS.get(step.message or "", (False, False))
    if stored_by is not None:
        step.stored_by = AttemptNumber.from_stored(stored_by)
    if doubt:
        status, *rest = json.loads(doubt)
        step.doubt = Doubt(StepStatus(status), *rest)
    return step


def attempt_row(attempt: Attempt) -> Sequence[Any]:
    """Returns an attempt's row, whose first three values are its key."""
    return attempt.execution, attempt.step, attempt.number.stored, attempt.mark, attempt.keeper


def attempt_from(row: Sequence[Any]) -> Attempt:
    execution, step, number, mark, keeper = row
    return Attempt(execution, step, AttemptNumber.from_stored(number), mark, keeper)
