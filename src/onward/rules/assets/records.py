"""What the ledger holds of an asset.

Each change upstream has a number, and an asset's debt is the earliest one that it has yet to take
in. A sync covers the changes made before it started; if it fails, they stay pending. So a debt is
`owed` at first, `paying` once a sync exists, and `paid` until the evaluation after that sync.
"""

import json
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from onward.core.earliest import earliest
from onward.rules.records import ONWARD, Event

ALL_ASSETS = "*"
"""The name of the record that holds a halt of the whole project, for assets added later."""


class Suspension(StrEnum):
    """Each is lifted by `assets resume`."""

    GUARDRAIL = "guardrail"  # and when its conditions come to hold, or its recipe changes
    UNSAFE = "unsafe"  # and when a person retries or resolves its sync
    HALT = "halt"


class Request(StrEnum):
    EVALUATE = "evaluate"
    SYNC = "sync"
    SYNCING = "syncing"  # until the evaluation that follows


class SyncEnd(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    LEFT_OUT = "left_out"  # of its batch


@dataclass(slots=True)
class AssetRecord:
    """All that a restart knows of one asset. One that is Ready has no change left to take in."""

    name: str
    definition: str | None = None  # as of its last evaluation, or of a sync before any
    recipe: str | None = None
    ready: bool = False
    version: int = 0
    value: str | None = None  # a hash of what its `version` check said
    evaluated_at: float | None = None
    drift: str | None = None  # why its conditions did not hold
    drifted_entry: int | None = None
    held: int | None = None  # how many of its conditions held
    passes: str | None = None  # JSON: when each cached condition last held
    error: str | None = None
    errors: int = 0
    owed: int | None = None
    paying: int | None = None
    paid: int | None = None
    half_done: bool = False  # a sync stopped short, and has not completed since
    sync: str | None = None  # the id of its latest one
    settled_claim: int | None = None  # of that execution, once its end has been counted
    sync_end: str | None = None  # until the evaluation that follows
    sync_is_unsafe: bool = False  # it started a step that is not idempotent
    failure: str | None = None
    failures: int = 0
    cooldown_until: float | None = None
    suspension: str | None = None
    suspended_reason: str | None = None
    suspended_at: float | None = None
    request: str | None = None
    unready_since: float | None = None
    alerted: bool = False
    batch: int | None = None  # that it was built in, until that has failed or been evaluated
    checks: str | None = None  # JSON: the last result of each
    covered: int = 0  # the last change that was made before its latest sync began
    sync_entry: int | None = None  # the entry that its latest sync is of
    unfinished: str | None = None  # JSON: the entries whose syncs began, and have not completed

    @property
    def unfinished_entries(self) -> list[int]:
        return json.loads(self.unfinished) if self.unfinished else []

    @unfinished_entries.setter
    def unfinished_entries(self, entries: list[int]) -> None:
        self.unfinished = json.dumps(sorted(set(entries))) if entries else None

    @property
    def debt(self) -> int | None:
        return earliest(self.owed, self.paying, self.paid)

    @property
    def is_syncing(self) -> bool:
        return self.sync is not None and self.settled_claim is None

    @property
    def its_sync(self) -> str:
        """Names its sync in a message. One that was left on a lost disk has no id here."""
        return f"its sync {self.sync}" if self.sync else "its last sync"

    @property
    def status(self) -> str:
        return "ERROR" if self.error else "READY" if self.ready else "DRIFTED"


class SyncFacts(NamedTuple):
    """How an asset's latest sync stands."""

    claim: int
    end: SyncEnd | None  # None while anything of it may still run by itself
    is_idle: bool = False  # unfinished, but nothing of it runs
    awaits_approval: bool = False
    is_unsafe: bool = False
    message: str = ""


def event(
    record: AssetRecord, now: float, type: str, reason: str, message: str, actor: str = ONWARD
) -> Event:
    return Event(now, f"asset.{type}", None, None, actor, reason, message, record.name)
