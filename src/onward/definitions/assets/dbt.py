"""The checks and syncs of the assets that an Origin generates."""

import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from onward.core.attempts import Job
from onward.definitions.assets.bind import Binding
from onward.definitions.assets.connections import Target
from onward.definitions.assets.dbt_manifest import DbtNode
from onward.definitions.assets.graph import Asks, Check, Stage, Sync
from onward.definitions.assets.load import Place

SOURCE_INTERVAL_SECONDS = 900.0

_VERBS = {"model": "run", "seed": "seed", "snapshot": "snapshot"}


@dataclass(frozen=True)
class DbtProject:
    """The dbt project of one Origin. It makes the jobs for its nodes, and runs none of them."""

    origin: str
    folder: Path
    work: Path  # dbt's target and log folder, kept apart from those of the user's own runs
    database: Target
    env: Mapping[str, str]

    def command(self, *words: str) -> Job:
        beside_onward = Path(sys.executable).with_name("dbt")
        program = "dbt" if shutil.which("dbt") or not beside_onward.exists() else str(beside_onward)
        argv = [
            *(program, *words, "--project-dir", str(self.folder), *self.database.dbt_arguments),
            *("--target-path", str(self.work), "--log-path", str(self.work)),
            *("--log-level-file", "none", "--no-use-colors", "--no-send-anonymous-usage-stats"),
        ]
        return Job(argv=argv, env=self.env, is_isolated=True)

    def on(self, selector: str, *words: str) -> Job:
        """Returns the job that runs a dbt command on the nodes that `selector` picks."""
        # Several may run at once, and none may tear the manifest that a parse is about to read.
        return self.command(*words, "--select", selector, "--no-write-json")

    def checks(self, node: DbtNode, binding: Binding, place: Place) -> list[Check]:
        timeout, checks = binding.timeout_seconds, []
        if self.database.is_queryable and node.kind != "ephemeral":
            query = f"select count(*) = 0 from (select 1 from {node.table} where 1 = 0) as nothing"
            job = binding.sql_check("holds", timeout, place, query=query)
            checks.append(Check("exists", job, Asks.OUTPUT, timeout, is_prerequisite=True))
        if node.max_age_seconds is not None:
            checks.append(self._freshness(node, binding, place))
        if node.has_tests:
            # `buildable` leaves out tests that also need a node which may not be built yet.
            job = self.on(node.selector, "test", "--indirect-selection", "buildable")
            checks.append(
                Check("dbt test", job, Asks.DBT_EXIT_CODE, timeout, binding.cache_seconds)
            )
        return checks

    def version(self, node: DbtNode, binding: Binding, place: Place) -> Check | None:
        if node.latest_query is None:
            return None
        if not self.database.is_queryable:
            why = self.database.why_not_queryable()
            place.report(f"new loads of the source '{node.name}' go unnoticed: {why}", "warning")
            return None
        job = binding.sql_check("version", binding.timeout_seconds, place, query=node.latest_query)
        return Check("version", job, Asks.OUTPUT, binding.timeout_seconds)

    def sync(self, node: DbtNode, timeout_seconds: float) -> Sync | None:
        if node.kind not in _VERBS:
            return None
        job = self.on(node.selector, _VERBS[node.kind])
        return Sync(f"{self.origin}-dbt-run", [Stage("run", job.argv, job.env, timeout_seconds)])

    def _freshness(self, node: DbtNode, binding: Binding, place: Place) -> Check:
        timeout = binding.timeout_seconds
        if self.database.is_queryable and node.latest_query:
            given = {"query": node.latest_query, "max_age": node.max_age_seconds}
            job = binding.sql_check("is_recent", timeout, place, **given)
            return Check("source freshness", job, Asks.OUTPUT, timeout)
        job = self.on(node.selector, "source", "freshness")
        return Check("source freshness", job, Asks.DBT_EXIT_CODE, timeout)


ReadNodes = Callable[[DbtProject], list[DbtNode]]
"""Gives a project's nodes, running dbt if it has to. Raises ValueError with the reason."""
