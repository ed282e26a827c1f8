"""Assets with every reference resolved and every template expanded: what the loop works from."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from onward.core.attempts import Job
from onward.definitions.problems import Problem


class Asks(StrEnum):
    """How to read the end of a check."""

    EXIT_CODE = "exit_code"  # of a command
    DBT_EXIT_CODE = "dbt_exit_code"  # the same, but 2 means that dbt could not run
    PROBE = "probe"  # a function of Onward's own, which says


class Check(NamedTuple):
    name: str
    job: Job
    asks: Asks
    timeout_seconds: float
    cache_seconds: float = 0
    is_prerequisite: bool = False  # if it does not hold, there is no point in the rest


class Stage(NamedTuple):
    id: str
    args: Sequence[str]
    env: Mapping[str, str]
    timeout_seconds: float


class Sync(NamedTuple):
    name: str
    stages: Sequence[Stage] = ()
    workflow: str | None = None
    inputs: Mapping[str, Any] = {}
    queue: str | None = None


class Entry(NamedTuple):
    checks: Sequence[Check]
    sync: Sync | None


@dataclass(eq=False, slots=True)
class Asset:
    name: str
    upstreams: Sequence[str] = ()
    labels: Mapping[str, str] | None = None
    entries: Sequence[Entry] = ()
    version: Check | None = None
    auto_sync: bool = True
    interval_seconds: float | None = None
    check_at: Sequence[str] = ()
    alert_after_seconds: float | None = None
    turn: str | None = None  # the DuckDB file that it needs to itself
    recipe: str | None = None  # a dbt node's checksum; a new one calls for a sync
    definition: str = ""

    @property
    def passes_through(self) -> bool:
        return not self.entries

    @property
    def has_checks(self) -> bool:
        return bool(self.entries or self.version)

    @property
    def has_sync(self) -> bool:
        return any(entry.sync for entry in self.entries)

    def sync_for(self, drifted_entry: int | None) -> Sync | None:
        """That of the entry known to drift, or else the first."""
        drifted = self.entries[drifted_entry : drifted_entry + 1] if drifted_entry else ()
        return next((entry.sync for entry in (*drifted, *self.entries) if entry.sync), None)

    def hash(self) -> str:
        """A hash of what it checks and runs. Labels, timing and limits are not in it."""

        def asked(check: Check) -> list[Any]:
            return [check.name, check.job.argv, check.job.arguments, check.job.env]

        def run(sync: Sync) -> list[Any]:
            return [[stage[:3] for stage in sync.stages], sync.workflow, sync.inputs]

        entries = [[*map(asked, checks), sync and run(sync)] for checks, sync in self.entries]
        parts = [sorted(self.upstreams), entries, self.version and asked(self.version), self.recipe]
        text = json.dumps(parts, sort_keys=True, default=lambda scalar: scalar.text)
        return hashlib.sha256(text.encode()).hexdigest()[:32]


class Graph:
    """`assets` has upstreams first."""

    def __init__(self, assets: Sequence[Asset], warnings: Sequence[Problem] = ()) -> None:
        self.assets = {asset.name: asset for asset in assets}
        self.warnings = warnings
        self.downstreams: dict[str, list[str]] = {name: [] for name in self.assets}
        for asset in assets:
            asset.definition = asset.hash()
            for upstream in asset.upstreams:
                self.downstreams[upstream].append(asset.name)
