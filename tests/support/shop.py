"""A scratch dbt project, and a `dbt` that notes each call and then is the real one."""

import os
import shutil
import sys
from pathlib import Path

import duckdb
import yaml
from harness import until

DUCKDB = {"type": "duckdb", "path": "shop.duckdb", "threads": 2}

# It holds dbt inside the model's transaction, until the pipe `gate` is written or made a file.
GATE = "{{ config(post_hook=\"from read_csv('gate', columns={'a': 'text'}, auto_detect=0)\") }}"


def put_dbt_on_path(project, monkeypatch):
    real = Path(sys.prefix, "dbt/bin/dbt")
    assert real.exists(), "`make test` installs dbt"
    project.write("bin/dbt", f'#!/bin/sh\necho "$1" >> calls\nexec "{real}" "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")


class Shop:
    def __init__(self, project):
        self.project, self.api = project, project.api.assets
        self._calls_seen = self._syncs_seen = 0
        self.configure()
        self.connect(DUCKDB)
        self.declare()

    def configure(self, **keys):
        models = {"shop": {"+materialized": "table"}}
        self.write("dbt_project.yml", {"name": "shop", "profile": "shop", "models": models, **keys})

    def connect(self, output):
        self.write("profiles.yml", {"shop": {"target": "dev", "outputs": {"dev": output}}})

    def declare(self, **assets):
        connection = {"type": "dbt", "profile": "shop", "profilesDir": "dbt"}
        specs = [
            ("Connection", "db", connection),
            ("Origin", "shop", {"type": "DBT", "connection": "db", "projectDir": "dbt"}),
            *(("Asset", f"shop.{name}", spec) for name, spec in assets.items()),
        ]
        resources = [{"kind": k, "metadata": {"name": n}, "spec": spec} for k, n, spec in specs]
        self.project.write("resources/shop.yaml", yaml.safe_dump_all(resources))

    def write(self, path, content):
        text = content if isinstance(content, str) else yaml.safe_dump(content)
        self.project.write(f"dbt/{path}", text)

    def models(self, **queries):
        for name, query in queries.items():
            self.write(f"models/{name}.sql", query)

    def rows(self, query, file="shop.duckdb"):
        with duckdb.connect(str(self.project.folder / file)) as database:
            return database.execute(query).fetchall()

    def reconcile(self):
        """Returns why each asset that is not Ready is not."""
        statuses = self.api.reconcile()
        return {s.asset.removeprefix("shop."): s.reason for s in statuses if s.state != "READY"}

    def new_calls(self):
        calls, seen = self.project.lines("calls"), self._calls_seen
        self._calls_seen = len(calls)
        return calls[seen:]

    def new_builds(self):
        """Returns the assets of the syncs that have completed since the last call."""
        query = "SELECT asset FROM executions WHERE status = 'COMPLETED' ORDER BY created_at"
        built, seen = self.project.query(query), self._syncs_seen
        self._syncs_seen = len(built)
        return sorted(asset.removeprefix("shop.") for (asset,) in built[seen:])

    def run_into_gate(self, *command):
        """Starts an engine, and returns it once dbt is held at the gate."""
        os.mkfifo(gate := self.project.folder / "gate")
        engine = self.project.start(*(command or ("assets", "reconcile")))

        def is_read():
            try:
                return os.open(gate, os.O_WRONLY | os.O_NONBLOCK)
            except OSError:
                assert engine.process.poll() is None, engine.stdout + engine.stderr

        self._writer = until(is_read)
        return engine

    def open_gate(self):
        shutil.move(self.project.write("opened", "open\n"), self.project.folder / "gate")
        os.close(self._writer)

    def wait_until_ready(self, name):
        query = "SELECT 1 FROM assets WHERE name = ? AND ready"
        until(lambda: self.project.query(query, f"shop.{name}"), f"{name} to be Ready")
