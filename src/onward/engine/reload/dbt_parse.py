"""A dbt project's nodes: from the last parse if nothing has changed since, else from a new one."""

import hashlib
import json
import os
from pathlib import Path

import yaml

from onward.core.attempts import Launch, Outcome, Receipt
from onward.core.clock import LOOK_SECONDS
from onward.core.variables import names_in
from onward.definitions.assets.connections import expand_if_set
from onward.definitions.assets.dbt import DbtProject
from onward.definitions.assets.dbt_files import project_files
from onward.definitions.assets.dbt_manifest import DbtNode, nodes_of
from onward.definitions.assets.dbt_recipes import Recipes
from onward.definitions.settings.model import Settings
from onward.engine.wiring import open_services
from onward.runners.liveness import locks
from onward.runners.protocol import Runner

_FORM = 3  # of the nodes that are kept; another is parsed anew


def sources_of(dbt: DbtProject, project: Path) -> list[Path]:
    return [*project_files(dbt.folder, project), *filter(None, [dbt.database.profiles])]


def read_nodes(dbt: DbtProject, project: Path, settings: Settings) -> list[DbtNode]:
    """Raises ValueError with what dbt said."""
    cache = dbt.work / f"nodes-{_FORM}-{_fingerprint(dbt, project)}.json"
    if (nodes := _cached(cache)) is not None:
        return nodes
    # dbt cannot parse without its variables. Its assets are held, and say which one is not set.
    if not names_in(dbt.env.values()) <= os.environ.keys():
        for nodes in filter(None, map(_cached, dbt.work.glob(f"nodes-{_FORM}-*.json"))):
            return nodes
    with open_services(project, settings, create=True) as services:
        dbt.work.mkdir(parents=True, exist_ok=True)
        lock = locks.take(str(dbt.work / "lock"), wait=True)
        try:
            if (nodes := _cached(cache)) is None:
                nodes = _parse(dbt, project, services.runner, settings.default_timeout)
                for old in dbt.work.glob("nodes-*.json"):
                    old.unlink()
                cache.write_text(json.dumps(nodes))
        finally:
            os.close(lock or 0)
    return nodes


def _cached(file: Path) -> list[DbtNode] | None:
    try:
        return [DbtNode(*fields) for fields in json.loads(file.read_bytes())]
    except (OSError, ValueError):  # absent, or torn by a crash
        return None


def _fingerprint(dbt: DbtProject, project: Path) -> str:
    digest = hashlib.sha256(json.dumps([dbt.database.dbt_arguments, _env_of(dbt)]).encode())
    for file in sources_of(dbt, project):
        with file.open("rb") as content:
            digest.update(os.fsencode(file) + hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:32]


def _parse(dbt: DbtProject, project: Path, runner: Runner, timeout_seconds: float) -> list[DbtNode]:
    job = dbt.command("parse", "--quiet", "--write-json")  # the project's flags may say not to
    launch = Launch.of_check(os.urandom(12).hex(), job, timeout_seconds, None)
    receipt = _run(launch, runner)
    if receipt.outcome != Outcome.COMPLETED:
        said = " ".join((receipt.output or "").split())
        raise ValueError(f"`dbt parse` failed ({receipt.error}) {said}".rstrip())
    manifest = json.loads((dbt.work / "manifest.json").read_bytes())
    files = (f for f in project_files(dbt.folder, project) if f.name == "dbt_project.yml")
    loaded = (yaml.safe_load(file.read_bytes()) for file in files)  # as dbt reads them
    configs = [config for config in loaded if isinstance(config, dict)]
    target = dbt.database.dbt_arguments[-1]
    return nodes_of(manifest, Recipes(manifest, configs, _env_of(dbt), target))


def _env_of(dbt: DbtProject) -> dict[str, str]:
    return {name: expand_if_set(value) for name, value in dbt.env.items()}


def _run(launch: Launch, runner: Runner) -> Receipt:
    launch = runner.assign(launch)
    attempt = launch.record
    runner.launch([launch])
    while True:
        for receipt in runner.wait(LOOK_SECONDS) or runner.observe([attempt]):
            return receipt
