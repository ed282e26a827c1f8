"""The compiled assets, with every reference resolved and every template expanded."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from onward.core.attempts import Job
from onward.definitions.problems import Problem


class Asks(StrEnum):
    """How to read the end of a check."""

    EXIT_CODE = "exit_code"  # of a command
    OUTPUT = "probe"  # of a function of Onward's own; stored outlines hold this spelling


class Check(NamedTuple):
    """A job that finds out whether a condition holds, or what an asset's version is."""

    name: str
    job: Job
    asks: Asks
    timeout_seconds: float
    cache_seconds: float = 0
    is_prerequisite: bool = False  # if it does not hold, there is no point in the rest

    @property
    def together(self) -> str:
        return self.job.together


class Stage(NamedTuple):
    """One command of a sync: its `pre`, `run` or `post`."""

    id: str
    args: Sequence[str]
    env: Mapping[str, str]
    timeout_seconds: float
    part: str = ""  # see SyncStage


class Sync(NamedTuple):
    """What mends an asset: either stages to run in order, or a workflow with its inputs."""

    name: str
    stages: Sequence[Stage] = ()
    workflow: str | None = None
    inputs: Mapping[str, Any] = {}
    queue: str | None = None
    pool: str | None = None
    together: str = ""  # the syncs and checks that name the same here can be one batch


class Entry(NamedTuple):
    """One item of an asset's `onDrift`: its checks, and the sync to run if one does not hold."""

    checks: Sequence[Check]
    sync: Sync | None


@dataclass(eq=False, slots=True)
class Asset:
    """The definition of one asset. It holds none of the asset's state, which is in the ledger."""

    name: str
    upstreams: Sequence[str] = ()
    labels: Mapping[str, str] | None = None
    entries: Sequence[Entry] = ()
    version: Check | None = None
    auto_sync: bool = True
    interval_seconds: float | None = None
    check_at: Sequence[str] = ()
    alert_after_seconds: float | None = None
    exclusive_file: str | None = None  # the DuckDB file that it needs to itself
    recipe: str | None = None  # of all that decides what dbt builds; a new one calls for a sync
    definition: str = ""
    origin: str = ""
    tested_with: Sequence[str] = ()  # what its tests read, besides itself and its ancestors
    may_follow: bool = True  # in a batch, all tests of its upstreams come before it
    flaw: str | None = None  # why none of its checks can run
    generated_entry: int | None = None

    def checks(self) -> Iterator[tuple[int | None, str, Check]]:
        """Yields each check with its entry and its key, and last the version, which has neither."""
        for index, entry in enumerate(self.entries):
            for position, check in enumerate(entry.checks):
                yield index, f"{index}.{position}", check
        if self.version:
            yield None, "", self.version

    @property
    def passes_through(self) -> bool:
        return not self.entries

    @property
    def has_checks(self) -> bool:
        return bool(self.entries or self.version)

    @property
    def has_sync(self) -> bool:
        return any(entry.sync for entry in self.entries)

    @property
    def pays_by_sync(self) -> bool:
        """Tells whether it takes in a change upstream by a sync, and not by an evaluation."""
        return self.auto_sync and self.has_sync

    def entry_for(self, wanted: int | None) -> int | None:
        """Returns that entry if it has a sync, or else the entry whose sync builds the asset.

        That is the one which dbt's origin has generated, or else the first. Of entries with the
        same sync, the first stands for all.
        """
        syncs = [entry.sync for entry in self.entries]
        for place in (wanted, self.generated_entry, *range(len(syncs))):
            if place is not None and place < len(syncs) and syncs[place]:
                return syncs.index(syncs[place])
        return None

    @property
    def pool(self) -> str | None:
        """The pool of its first sync."""
        return next((entry.sync.pool for entry in self.entries if entry.sync), None)

    def hash(self) -> str:
        """Returns a hash of what the asset checks and runs, less labels, timing and limits."""

        def asked(check: Check) -> list[Any]:
            return [check.name, check.job.argv, check.job.arguments, check.job.env]

        def run(sync: Sync) -> list[Any]:
            return [[stage[:3] for stage in sync.stages], sync.workflow, sync.inputs]

        entries = [[*map(asked, checks), sync and run(sync)] for checks, sync in self.entries]
        parts = [sorted(self.upstreams), entries, self.version and asked(self.version), self.recipe]
        text = json.dumps(parts, sort_keys=True, default=lambda scalar: scalar.text)
        return hashlib.sha256(text.encode()).hexdigest()[:32]


class Graph:
    """All of a project's assets, by name, and the links between them.

    `assets` lists each asset after all that it reads. Building a graph sets each asset's
    `definition` to its hash.
    """

    def __init__(
        self,
        assets: Sequence[Asset],
        warnings: Sequence[Problem] = (),
        unset: Collection[Problem] = (),
    ) -> None:
        self.assets = {asset.name: asset for asset in assets}
        self.warnings = warnings
        self.unset = unset
        """The warnings that are about a `${VAR}` which is not set."""
        self.downstreams: dict[str, list[str]] = {name: [] for name in self.assets}
        self.tested_by: dict[str, list[str]] = {}
        for asset in assets:
            asset.definition = asset.hash()
            for other in asset.tested_with:
                self.tested_by.setdefault(other, []).append(asset.name)
            for upstream in asset.upstreams:
                self.downstreams[upstream].append(asset.name)
