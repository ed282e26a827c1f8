"""Turning conditions and syncs, as they are written, into the jobs of one asset."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from onward.core.attempts import Job
from onward.core.variables import MissingVariable, expand
from onward.definitions.assets import load, models
from onward.definitions.assets.connections import Target
from onward.definitions.assets.graph import Asks, Check, Stage, Sync
from onward.definitions.assets.load import Place, Placed
from onward.definitions.assets.read_only import why_not_read_only
from onward.errors import did_you_mean

_TEMPLATE = re.compile(r"\{\{\s*((?:asset|sync)\.[\w-]+)\s*\}\}")
_PLAIN_NAME = re.compile(r"""(\w|\.|"[\w .$-]+"|`[\w .$-]+`|\[[\w .$-]+\])+""")
_FRESHNESS_INTERVAL_SECONDS = 900.0


def validate_variables(values: Mapping[str, str], place: Place) -> None:
    """Reports each `${VAR}` that is not set, as "unset", which `compile_graph` makes a warning."""
    for key, value in values.items():
        try:
            expand(value, os.environ)
        except MissingVariable as error:
            place.at(key).report(str(error), "unset")


def interval_of(condition: models.Condition) -> float | None:
    if isinstance(condition, models.FreshnessCondition) and not condition.check_at:
        return condition.interval or min(condition.max_age, _FRESHNESS_INTERVAL_SECONDS)
    return condition.interval


@dataclass(frozen=True)
class Binding:
    """What one asset gives to the conditions and syncs that it uses: names, a database, timeouts.

    Its methods expand `{{ asset.* }}` and `{{ sync.* }}`. They report a mistake at its `Place` and
    go on, so that one pass finds them all.
    """

    asset: str
    values: Mapping[str, str]  # by template name
    table: str
    database: Target | None
    has_connection: bool  # even one that is invalid, and reported as such
    timeout_seconds: float
    cache_seconds: float
    through_dbt: Callable[..., Job] | None = None  # for a database that Onward has no driver for

    def using(self, given: Mapping[str, str], place: Place) -> "Binding":
        """Returns a binding that also has the values of a `with`, as `sync.*`."""
        values = {f"sync.{key}": self.text(value, place.at(key)) for key, value in given.items()}
        return replace(self, values={**self.values, **values}) if values else self

    def text(self, template: str, place: Place) -> str:
        def value(found: re.Match[str]) -> str:
            if found[1] not in self.values:
                is_given = found[1].startswith("sync.")
                hint = "; add it to 'with'" if is_given else did_you_mean(found[1], self.values)
                place.report(f"{found[0]} has no value for the asset '{self.asset}'{hint}")
            return self.values.get(found[1], "")

        return _TEMPLATE.sub(value, template)

    def check(self, placed: Placed[models.Condition]) -> Check:
        condition, place = placed.spec, placed.place
        timeout = condition.timeout or self.timeout_seconds
        if isinstance(condition, models.CommandCondition):
            job = self._command(condition.run, condition.env, place, "run")
        elif isinstance(condition, models.SqlCondition):
            job = self._query("holds", condition.query, timeout, place)
        else:
            assert isinstance(condition, models.FreshnessCondition)
            job = self._freshness(condition, timeout, place)
        name = condition.name or " ".join(job.argv)[:60] or condition.type
        cache = condition.evaluate_cache_ttl
        return Check(name, job, _asks(job), timeout, self.cache_seconds if cache is None else cache)

    def version(self, version: models.Version, place: Place) -> Check:
        timeout = version.timeout or self.timeout_seconds
        if (version.query is None) == (version.run is None):
            place.report("version needs either 'query' or 'run'")
        if version.query is not None:
            job = self._query("version", version.query, timeout, place)
        else:
            job = self._command(version.run or (), version.env, place, "run")
        return Check("version", job, _asks(job), timeout)

    def sync(self, name: str, placed: load.Sync) -> Sync:
        sync, place = placed.spec, placed.place
        if isinstance(sync, models.WorkflowSync):
            inputs = self._data(sync.with_, place.at("with"))
            return Sync(name, workflow=sync.workflow, inputs=inputs, pool=sync.pool)
        stages = []
        for id, stage in (("pre", sync.pre), ("run", sync.run), ("post", sync.post)):
            if stage:
                job = self._command(stage.args, stage.env, place.at(id), "args", sync.queue)
                timeout = stage.timeout or sync.timeout or self.timeout_seconds
                stages.append(Stage(id, job.argv, job.env, timeout))
        return Sync(name, stages, queue=sync.queue, pool=sync.pool)

    def sql_check(self, function: str, timeout: float, place: Place, **arguments: Any) -> Job:
        """Returns a job that calls a function of `actions.checks.sql` on the asset's database."""
        if self.database is None:
            if not self.has_connection:
                place.report(
                    f"this needs a database, and the asset '{self.asset}' has no connection"
                )
            return Job()
        if self.through_dbt and not self.database.is_queryable:
            return self.through_dbt(function, **arguments)
        if reason := self.database.why_not_queryable():
            place.report(reason)
        source = {"type": self.database.type, "timeout": timeout, **self.database.address}
        return Job(
            call=f"onward.actions.checks.sql:{function}", arguments={"source": source, **arguments}
        )

    def _command(
        self,
        argv: tuple[str, ...],
        env: Mapping[str, str],
        place: Place,
        key: str,
        queue: str | None = None,
    ) -> Job:
        if not queue:  # a worker has variables of its own
            validate_variables(env, place.at("env"))
        words = place.at(key)
        if len(argv) == 1 and " " in _TEMPLATE.sub("", argv[0]) and "/" not in argv[0]:
            words.report(
                "there is no shell to split this; write [program, argument, ...]", "warning"
            )
        return Job(
            argv=[self.text(word, words) for word in argv],
            env={name: self.text(value, place.at("env", name)) for name, value in env.items()},
            is_isolated=True,
        )

    def _query(self, function: str, template: str, timeout: float, place: Place) -> Job:
        query = self.text(template, place := place.at("query"))
        if reason := why_not_read_only(query):
            place.report(reason)
        return self.sql_check(function, timeout, place, query=query)

    def _freshness(self, condition: models.FreshnessCondition, timeout: float, place: Place) -> Job:
        if condition.path is not None:
            if condition.column or condition.table:
                place.report("Freshness takes a file's 'path' or a table's 'column', not both")
            path = self.text(condition.path, place.at("path"))
            arguments = {"path": path, "max_age": condition.max_age}
            return Job(call="onward.actions.checks.freshness:is_fresh", arguments=arguments)
        if condition.column is None:
            place.report(
                f"Freshness from a table's metadata {models.LACKED}; name a 'column' or a 'path'"
            )
            return Job()
        table = self.text(condition.table, place.at("table")) if condition.table else self.table
        column, max_age = self.text(condition.column, place.at("column")), condition.max_age
        if self.database is None or self.database.is_queryable:
            return self.sql_check(
                "is_fresh", timeout, place, table=table, column=column, max_age=max_age
            )
        for name in filter(lambda name: not _PLAIN_NAME.fullmatch(name), (table, column)):
            place.report(f"'{name}' is not a name that this database can take; put it in quotes")
        query = f"select max({column}) from {table}"
        return self.sql_check("is_recent", timeout, place, query=query, max_age=max_age)

    def _data(self, value: Any, place: Place) -> Any:
        if isinstance(value, dict):
            return {key: self._data(item, place.at(key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._data(item, place.at(index)) for index, item in enumerate(value)]
        return self.text(value, place) if isinstance(value, str) else value


def _asks(job: Job) -> Asks:
    return Asks.OUTPUT if job.call else Asks.EXIT_CODE
