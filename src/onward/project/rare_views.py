"""The views of bulk actions, pools, backfills and drills.

They are apart from the others because each takes a millisecond to define, and `run` needs none.
"""

from dataclasses import dataclass
from datetime import datetime

from onward.project.views import View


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
