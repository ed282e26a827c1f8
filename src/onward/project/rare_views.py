"""The views of retries, pauses, logs, bulk actions, pools, backfills and drills.

They are apart from the others because each takes a millisecond to define, and `run` needs none.
"""

from dataclasses import dataclass
from datetime import datetime

from onward.project.views import View, moment, moment_or_none
from onward.rules import records


@dataclass(frozen=True)
class RetryPreview(View):
    keeps: tuple[str, ...]
    runs: tuple[str, ...]
    repeats: tuple[str, ...]
    verifies: tuple[str, ...]
    waits_for: tuple[str, ...]
    missing_artifacts: tuple[str, ...]
    definition_changed: bool
    revision: int
    unconfirmed: tuple[str, ...] = ()
    unanswered: tuple[str, ...] = ()
    undos: tuple[str, ...] = ()
    handled: tuple[str, ...] = ()
    in_doubt: tuple[str, ...] = ()
    new_keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class Pause(View):
    workflow: str
    since: datetime
    until: datetime | None
    reason: str | None
    by: str


@dataclass(frozen=True)
class LogEntry(View):
    step: str
    attempt: int
    size: int | None  # unknown for one in a bucket
    may_grow: bool


@dataclass(frozen=True)
class LogIndex(View):
    execution: str
    logs: tuple[LogEntry, ...]
    may_grow: bool
    notes: tuple[str, ...]


@dataclass(frozen=True)
class BulkItem(View):
    execution: str
    workflow: str
    status: str
    revision: int
    repeats: tuple[str, ...] = ()
    why_not: str | None = None
    handled: tuple[str, ...] = ()  # the handlers that have run since the steps that a retry keeps


@dataclass(frozen=True)
class Bulk(View):
    action: str
    is_done: bool
    taken: tuple[BulkItem, ...]
    left_out: tuple[BulkItem, ...]
    has_more: bool


@dataclass(frozen=True)
class PoolHolder(View):
    execution: str
    step: str
    unconfirmed: bool


@dataclass(frozen=True)
class Pool(View):
    name: str
    size: int
    holders: tuple[PoolHolder, ...]
    waiting: int


@dataclass(frozen=True)
class Tick(View):
    at: datetime
    execution: str | None
    status: str | None
    is_new: bool


@dataclass(frozen=True)
class Backfill(View):
    workflow: str
    ticks: tuple[Tick, ...]
    unknown: int


@dataclass(frozen=True)
class Rehearsal(View):
    step: str
    killed: str | None
    outcome: str
    reason: str | None = None
    answer: str | None = None
    ran_twice: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def pause_view(pause: records.Pause) -> Pause:
    until = moment_or_none(pause.until)
    return Pause(pause.workflow, moment(pause.since), until, pause.reason, pause.actor)
