"""Compiling the files in `resources/` into a graph, with every mistake in them reported at once."""

import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from onward.definitions.assets import connections, models
from onward.definitions.assets.bind import Binding, interval_of, validate_variables
from onward.definitions.assets.connections import Target
from onward.definitions.assets.dbt import SOURCE_INTERVAL_SECONDS, DbtProject, ReadNodes
from onward.definitions.assets.dbt_files import withheld_variables
from onward.definitions.assets.dbt_manifest import DbtNode
from onward.definitions.assets.flaws import flaw_of
from onward.definitions.assets.graph import Asset, Entry, Graph, Sync
from onward.definitions.assets.load import Place, Placed, read_conditions, read_resources, read_sync
from onward.definitions.inputs import bind_inputs
from onward.definitions.problems import InvalidDefinition, Problem, refusal
from onward.definitions.scalars import as_typed
from onward.definitions.settings.model import Settings
from onward.definitions.settings.pools import unknown_pool
from onward.definitions.settings.temporal import why_no_queues
from onward.definitions.toposort import order, show_cycle
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.model import Workflow
from onward.errors import Refused, did_you_mean

_NO_SYNC = "nagi-skip-sync"
_MAX_SUGGESTIONS = 20  # each compares a word with every name

T = TypeVar("T")


class _Generated(NamedTuple):
    project: DbtProject
    origin: Placed[models.OriginSpec]
    node: DbtNode


def compile_graph(
    project: Path,
    settings: Settings,
    read_nodes: ReadNodes,
    find_workflow: Callable[[str], Definition],
    *,
    needs_variables: bool = True,
) -> Graph:
    """Builds a project's graph of assets, or raises InvalidDefinition with every problem.

    A `${VAR}` that is not set is a warning. With `needs_variables`, it is also a flaw of the assets
    that use it.
    """
    compiler = _Compiler(project, settings, find_workflow)
    assets = compiler.assets(read_nodes)
    unset = {problem for problem in compiler.problems if problem.severity == "unset"}
    as_warnings = {problem._replace(severity="warning") for problem in unset}
    problems = [*(compiler.problems - unset), *as_warnings]
    for asset in assets if needs_variables and unset else ():
        asset.flaw = flaw_of(asset, compiler.asset_databases[asset.name])
    if any(problem.severity == "error" for problem in problems):
        raise refusal(problems)
    return Graph(assets, sorted(problems), as_warnings)


def refuse_key(workflow: Workflow) -> None:
    """Raises Refused if a workflow has a `key`, which makes it unfit to be a sync."""
    if workflow.key is not None:
        raise Refused(
            f"'{workflow.name}' has a key, so as a sync it would run once and never again; "
            "remove the key, or call it as a module from a workflow that has none"
        )


class _Compiler:
    """Builds the assets of one project. It collects mistakes in `problems`, and goes on."""

    def __init__(
        self, project: Path, settings: Settings, find_workflow: Callable[[str], Definition]
    ) -> None:
        self._project = project
        self._settings = settings
        self._resources = read_resources(project / settings.resources_dir, project)
        self.problems: set[Problem] = self._resources.problems
        self.asset_databases: dict[str, Target | None] = {}
        self._generated: dict[str, _Generated] = {}
        self._projects: dict[str, DbtProject] = {}
        self._connection_databases: dict[str, Target | None] = {}
        self._connection_projects: dict[str, DbtProject] = {}  # the first that uses each
        self._suggestions = 0
        self._workflow = cache(find_workflow)

    def assets(self, read_nodes: ReadNodes) -> list[Asset]:
        for connection in filter(None, self._resources.connections.values()):
            stated = {k: v for k, v in connection.spec.model_dump(by_alias=True).items() if v}
            validate_variables(stated, connection.place)
        for name, origin in self._resources.origins.items():
            if origin:
                self._generate(name, origin, read_nodes)
        names = dict.fromkeys([*self._generated, *self._resources.assets])
        assets = {name: self._asset(name, names) for name in names}
        ordered, cycles = order({n: [*a.upstreams, *a.tested_with] for n, a in assets.items()})
        for cycle in cycles:
            stated_in = next(
                self._resources.assets[n] for n in cycle if n in self._resources.assets
            )
            message = (
                f"assets depend on each other in a cycle: {show_cycle(cycle)}; remove one link"
            )
            stated_in.place.at("upstreams").report(message)
        return [assets[name] for name in ordered]

    def _generate(
        self, name: str, origin: Placed[models.OriginSpec], read_nodes: ReadNodes
    ) -> None:
        spec, place = origin.spec, origin.place
        validate_variables(spec.env, place.at("env"))
        folder = Path(os.path.abspath(self._project / Path(spec.project_dir).expanduser()))
        if not (folder / "dbt_project.yml").exists():
            place.at("projectDir").report(f"{folder} has no dbt_project.yml")
            return
        known = self._resources.connections
        connection = self._find("connection", spec.connection, known, place.at("connection"))
        if connection and not isinstance(connection.spec, models.DbtConnection):
            place.at("connection").report("an Origin needs a connection of the type 'dbt'")
        elif database := connection and connections.resolve(
            connection, self._project, folder, spec.env
        ):
            self._connection_databases.setdefault(spec.connection, database)
            work = self._settings.state_folder(self._project) / "dbt" / name
            project = DbtProject(name, folder, work, database, {**database.env, **spec.env})
            needed = {k: v for k, v in database.env.items() if k not in spec.env}
            validate_variables(needed, connection.place.at("profile"))
            for variable, file in withheld_variables(folder, self._project, project.env).items():
                message = (
                    f"{os.path.relpath(file, folder)} reads {variable}, which is set here but "
                    f'hidden from dbt; add {variable}: "${{{variable}}}" to env'
                )
                place.at("env").report(message, "warning")
            try:
                nodes = read_nodes(project)
            except ValueError as error:
                place.at("projectDir").report(str(error))
                return
            self._projects[name] = project
            self._connection_projects.setdefault(spec.connection, project)
            for node in nodes:
                if other := self._generated.get(asset := f"{name}.{node.name}"):
                    both = f"{other.node.id} and {node.id} would both be '{asset}'"
                    place.report(f"duplicate name: {both}; rename or disable one")
                self._generated[asset] = _Generated(project, origin, node)

    def _asset(self, name: str, names: Mapping[str, None]) -> Asset:
        stated, generated = self._resources.assets.get(name), self._generated.get(name)
        if stated is None:
            assert generated
            stated = Placed(models.AssetSpec(), generated.origin.place)
        spec, place = stated.spec, stated.place
        binding = self._binding(name, stated, generated)
        asset = Asset(
            name=name,
            labels=self._resources.labels.get(name),
            auto_sync=spec.auto_sync,
            alert_after_seconds=spec.alert_after or self._settings.alert_after,
            exclusive_file=binding.database.exclusive_file if binding.database else None,
        )
        self.asset_databases[name] = binding.database
        entries = [
            self._entry(asset, entry, binding, place.at("onDrift", index), generated)
            for index, entry in enumerate(spec.on_drift)
        ]
        if generated:
            self._merge(asset, entries, stated, generated, binding)
        else:
            asset.entries, asset.upstreams = entries, list(dict.fromkeys(spec.upstreams))
            for index, upstream in enumerate(spec.upstreams):
                if not self._is_of_broken_origin(upstream):
                    self._find("upstream", upstream, names, place.at("upstreams", index))
        if spec.version:
            asset.version = binding.version(spec.version, place.at("version"))
            _add_timer(asset, spec.version.interval)
            if not (asset.interval_seconds or asset.check_at):
                message = "with no interval, only `onward assets evaluate` notices a new version"
                place.at("version").report(message, "warning")
        return asset

    def _binding(
        self, name: str, stated: Placed[models.AssetSpec], generated: _Generated | None
    ) -> Binding:
        spec = stated.spec
        model_name = generated.node.name if generated else spec.model_name or name
        connection = spec.connection or ""
        dbt = generated.project if generated else self._connection_projects.get(connection)
        return Binding(
            asset=name,
            values={"asset.name": name, "asset.modelName": model_name},
            table=generated.node.table if generated else model_name,
            database=generated.project.database if generated else self._database(stated),
            has_connection=bool(generated or spec.connection or self._is_of_broken_origin(name)),
            timeout_seconds=self._settings.default_timeout,
            cache_seconds=spec.evaluate_cache_ttl or 0,
            through_dbt=dbt.query if dbt else None,
        )

    def _merge(
        self,
        asset: Asset,
        entries: list[Entry],
        stated: Placed[models.AssetSpec],
        generated: _Generated,
        binding: Binding,
    ) -> None:
        """Fills in an asset from its dbt node. The user's entries go around the generated one."""
        project, origin, node = generated
        asset.upstreams = [f"{project.origin}.{upstream}" for upstream in node.upstreams]
        if not set(stated.spec.upstreams) <= set(asset.upstreams):
            message = "an asset that dbt generates keeps dbt's lineage, so this is not used"
            stated.place.at("upstreams").report(message, "warning")
        if "auto_sync" not in stated.spec.model_fields_set:
            asset.auto_sync = origin.spec.auto_sync
        asset.labels = {f"dbt/{tag}": "" for tag in node.tags} | dict(asset.labels or {})
        asset.recipe, asset.origin, asset.may_follow = node.recipe, project.origin, node.may_follow
        asset.tested_with = [f"{project.origin}.{other}" for other in node.tested_with]
        asset.version = project.version(node, binding, origin.place)
        if node.kind == "source":
            _add_timer(asset, min(SOURCE_INTERVAL_SECONDS, node.max_age_seconds or float("inf")))
        sync = project.sync(node, binding.timeout_seconds)
        if sync and (default := origin.spec.default_sync):
            place = origin.place.at("defaultSync")
            using = binding.using(default.with_, place.at("with"))
            sync = self._sync(default.sync, using, place.at("sync"), generated)
        own = Entry(project.checks(node, binding, origin.place), sync)
        sides = list(zip(entries, stated.spec.on_drift, strict=True))
        before = [entry for entry, said in sides if said.merge_position == "beforeOrigin"]
        asset.generated_entry = len(before) if own.sync else None
        asset.entries = [
            *before,
            *([own] if own.checks or own.sync else []),
            *(entry for entry, said in sides if said.merge_position == "afterOrigin"),
        ]

    def _entry(
        self,
        asset: Asset,
        entry: models.OnDrift,
        binding: Binding,
        place: Place,
        generated: _Generated | None,
    ) -> Entry:
        binding, here = binding.using(entry.with_, place.at("with")), place.at("conditions")
        if isinstance(name := as_typed(entry.conditions), str):
            conditions = self._find("conditions", name, self._resources.conditions, here) or []
        else:
            conditions = read_conditions(entry.conditions, here)
        for condition in conditions:
            _add_timer(asset, interval_of(condition.spec), condition.spec.check_at)
        if entry.sync is None and asset.auto_sync:
            place.report("'sync' is missing; to only watch this asset, set autoSync: false")
        sync = self._sync(as_typed(entry.sync or _NO_SYNC), binding, place.at("sync"), generated)
        return Entry([binding.check(condition) for condition in conditions], sync)

    def _sync(
        self, stated: object, binding: Binding, place: Place, generated: _Generated | None
    ) -> Sync | None:
        syncs = self._resources.syncs
        if not isinstance(stated, str):
            name, placed = "inline", read_sync(stated, place)
        elif stated == _NO_SYNC and stated not in syncs:
            return None
        elif (
            stated not in syncs
            and (origin := stated.removesuffix("-dbt-run")) in self._resources.origins
        ):
            return self._dbt_run(origin, binding, generated)
        else:
            name, placed = stated, self._find("sync", stated, syncs, place)
        if placed is None:
            return None
        sync = binding.sync(name, placed)
        if sync.queue and (why := why_no_queues(self._settings.temporal)):
            placed.place.at("queue").report(why)
        if sync.pool and sync.pool not in self._settings.pools:
            placed.place.at("pool").report(unknown_pool(sync.pool, self._settings.pools))
        if sync.workflow:
            self._validate_workflow(sync, placed.place.at("workflow"))
        return sync

    def _dbt_run(self, origin: str, binding: Binding, generated: _Generated | None) -> Sync | None:
        if origin not in self._projects:
            return None
        name = binding.values["asset.modelName"]
        node = generated.node if generated else DbtNode(name, "model", name)
        return self._projects[origin].sync(node, binding.timeout_seconds)

    def _validate_workflow(self, sync: Sync, place: Place) -> None:
        try:
            workflow = self._workflow(sync.workflow or "").workflow
            refuse_key(workflow)
            bind_inputs(workflow.inputs, sync.inputs)
        except InvalidDefinition as invalid:
            self.problems.update(invalid.problems)
        except Refused as error:
            place.report("; ".join(str(error).splitlines()))

    def _database(self, stated: Placed[models.AssetSpec]) -> Target | None:
        if (name := stated.spec.connection) is None:
            return None
        place = stated.place.at("connection")
        connection = self._find("connection", name, self._resources.connections, place)
        if connection and name not in self._connection_databases:
            self._connection_databases[name] = connections.resolve(
                connection, self._project, None, {}
            )
        return self._connection_databases.get(name)

    def _is_of_broken_origin(self, asset: str) -> bool:
        broken = (name for name in self._resources.origins if name not in self._projects)
        return any(asset.startswith(f"{origin}.") for origin in broken)

    def _find(self, noun: str, name: str, known: Mapping[str, T], place: Place) -> T | None:
        if name not in known:
            self._suggestions += 1
            hint = did_you_mean(name, known if self._suggestions <= _MAX_SUGGESTIONS else ())
            place.report(f"unknown {noun} '{name}'{hint}")
        return known.get(name)


def _add_timer(asset: Asset, interval: float | None, check_at: str | None = None) -> None:
    if interval:
        asset.interval_seconds = min(interval, asset.interval_seconds or interval)
    if check_at and check_at not in asset.check_at:
        asset.check_at = [*asset.check_at, check_at]
