"""The checks and syncs of the assets that an Origin generates."""

import json
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from onward.core.attempts import Job
from onward.definitions.assets.bind import Binding
from onward.definitions.assets.connections import Target
from onward.definitions.assets.dbt_manifest import DbtNode
from onward.definitions.assets.graph import Asks, Check, Stage, Sync
from onward.definitions.assets.load import Place

SOURCE_INTERVAL_SECONDS = 900.0

_VERBS = {"model": "run", "seed": "seed", "snapshot": "snapshot"}
_RUN_NODES, _RUN_QUERIES = "onward.actions.dbt.nodes:run", "onward.actions.dbt.queries:run"
_EXISTS = "onward.actions.dbt.tables:exists"


@dataclass(frozen=True)
class DbtProject:
    """The dbt project of one Origin. It makes the jobs for its nodes, and runs none of them."""

    origin: str
    folder: Path
    work: Path  # dbt's target and log folder, kept apart from those of the user's own runs
    database: Target
    env: Mapping[str, str]

    def command(self, *words: str) -> Job:
        program, *flags = self._argv
        return Job(argv=[program, *words, *flags], env=self.env, is_isolated=True)

    def query(self, judge: str, **arguments: Any) -> Job:
        """Returns the job that asks the database through dbt, and has `judge` read the rows."""
        return self._part(_RUN_QUERIES, f"{self.origin}: queries", judge=judge, **arguments)

    def checks(self, node: DbtNode, binding: Binding, place: Place) -> list[Check]:
        timeout, checks = binding.timeout_seconds, []
        if job := self._exists(node, binding, place):
            checks.append(Check("exists", job, Asks.OUTPUT, timeout, is_prerequisite=True))
        if node.max_age_seconds is not None:
            job = self._freshness(node, binding, place)
            checks.append(Check("source freshness", job, Asks.OUTPUT, timeout))
        if node.tests:
            job = self._part(
                _RUN_NODES,
                self.origin,
                verb="test",
                select=[node.selector, *node.test_selectors],
                nodes=node.tests,
                digest=node.tests_digest,  # so that an edit of a test has the asset evaluated
                reads_others=bool(node.tested_with),
            )
            checks.append(Check("dbt test", job, Asks.OUTPUT, timeout, binding.cache_seconds))
        return checks

    def version(self, node: DbtNode, binding: Binding, place: Place) -> Check | None:
        if node.latest_query is None:
            return None
        job = self._ask_latest(node, binding, place, "version")
        return Check("version", job, Asks.OUTPUT, binding.timeout_seconds)

    def sync(self, node: DbtNode, timeout_seconds: float) -> Sync | None:
        """A node with no id stands for whatever models its selector picks, and runs by itself."""
        if node.kind not in _VERBS:
            return None
        unit_tests = [test for test in node.tests if test.startswith("unit_test.")]
        job = self._part(
            _RUN_NODES,
            self.origin if node.id else f"{self.origin}: {node.selector}",
            verb="build" if node.id else "run",
            select=[node.selector],
            nodes=[*unit_tests, node.id] if node.id else [],
            after=node.built_after,
        )
        part = json.dumps({"call": job.call, "arguments": job.arguments, "together": job.together})
        alone = self.command(_VERBS[node.kind]).argv
        argv = [*alone[:2], "--select", node.selector, "--no-write-json", *alone[2:]]
        stage = Stage("run", argv, self.env, timeout_seconds, part)
        return Sync(f"{self.origin}-dbt-run", [stage], together=job.together)

    @cached_property
    def _argv(self) -> list[str]:
        beside_onward = Path(sys.executable).with_name("dbt")
        program = "dbt" if shutil.which("dbt") or not beside_onward.exists() else str(beside_onward)
        return [
            *(program, "--project-dir", str(self.folder), *self.database.dbt_arguments),
            *("--target-path", str(self.work), "--log-path", str(self.work)),
            *("--log-level-file", "none", "--no-use-colors", "--no-send-anonymous-usage-stats"),
        ]

    def _part(self, call: str, together: str, **arguments: Any) -> Job:
        arguments["dbt"] = self._argv
        return Job(
            call=call, arguments=arguments, env=self.env, is_isolated=True, together=together
        )

    def _exists(self, node: DbtNode, binding: Binding, place: Place) -> Job | None:
        if node.kind in ("ephemeral", "test") or node.is_plugged_in or self.database.is_in_memory:
            return None
        if self._is_in_reach(node) and not self.database.needs_setup:
            arguments = {"table": node.table, "is_built": node.kind != "source"}
            job = binding.sql_check("exists", binding.timeout_seconds, place, **arguments)
            return job._replace(call=_EXISTS)
        # dbt may not find by its name what it has not made itself, such as a file.
        query = f"select 1 from {node.table} where 1 = 0" if node.kind == "source" else ""
        return self.query("exists", relation=node.relation, query=query, table=node.table)

    def _freshness(self, node: DbtNode, binding: Binding, place: Place) -> Job:
        if node.latest_query:
            return self._ask_latest(node, binding, place, "is_recent", max_age=node.max_age_seconds)
        together, select = f"{self.origin}: freshness", [node.selector]
        return self._part(
            _RUN_NODES, together, verb="source freshness", select=select, nodes=[node.id]
        )

    def _ask_latest(
        self, node: DbtNode, binding: Binding, place: Place, judge: str, **more: Any
    ) -> Job:
        query = node.latest_query or ""
        is_template = "{{" in query or "{%" in query
        if self._is_in_reach(node) and not is_template:
            return binding.sql_check(judge, binding.timeout_seconds, place, query=query, **more)
        return self.query(judge, query=query, is_template=is_template, **more)

    def _is_in_reach(self, node: DbtNode) -> bool:
        """Tells whether Onward's own driver sees it. That sees no file or attached database."""
        if self.database.type != "duckdb":
            return self.database.is_queryable
        database, _, identifier = node.relation
        is_table = node.table.rstrip('"').endswith(identifier or "") and node.table.count(".") >= 2
        return is_table and database == self.database.catalog


ReadNodes = Callable[[DbtProject], list[DbtNode]]
"""Gives a project's nodes, running dbt if it has to. Raises ValueError with the reason."""
