"""A dbt project of 200 models and 400 tests: Onward beside `dbt build`."""

import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import yaml

import onward
from bench.tools import ONWARD, alternate, report, scratch

DBT = Path(sys.prefix, "dbt/bin/dbt")
ROUNDS = 3
MODELS, LAYER, EDITED = 200, 25, "m130"
RESOURCES = """\
{kind: Connection, metadata: {name: db}, spec: {type: dbt, profile: shop, profilesDir: .}}
---
{kind: Origin, metadata: {name: shop}, spec: {type: DBT, connection: db, projectDir: .}}
"""


def _files():
    dice, files, schema = random.Random(0), {}, []
    for n in range(MODELS):
        query = "select n as id, n * 2 as amount from generate_series(1, 1000) as series(n)"
        if n >= LAYER:
            first = (n // LAYER - 1) * LAYER
            a, b = (f"{{{{ ref('m{up}') }}}}" for up in dice.sample(range(first, first + LAYER), 2))
            query = f"select id, a.amount + b.amount as amount from {a} a join {b} b using (id)"
        files[f"models/m{n}.sql"] = query
        column = {"name": "id", "data_tests": ["unique", "not_null"]}
        schema.append({"name": f"m{n}", "columns": [column]})
    project = {"name": "shop", "profile": "shop", "models": {"shop": {"+materialized": "table"}}}
    return files | {
        "models/schema.yml": yaml.safe_dump({"models": schema}),
        "dbt_project.yml": yaml.safe_dump(project),
        "resources/shop.yaml": RESOURCES,
        "bin/dbt": f'#!/bin/sh\necho "$1" >> calls\nexec "{DBT}" "$@"\n',
    }


def _timed(argv, folder):
    env = os.environ | {"PATH": f"{folder}/bin:{os.environ['PATH']}", "DO_NOT_TRACK": "1"}
    began = time.perf_counter()
    subprocess.run(argv, cwd=folder, env=env, check=True, capture_output=True)
    return time.perf_counter() - began


def _start_afresh(folder, output):
    for name in (".onward", "target"):
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / "shop.duckdb").unlink(missing_ok=True)
    profile = {"target": "dev", "outputs": {"dev": output() | {"threads": 4}}}
    (folder / "profiles.yml").write_text(yaml.safe_dump({"shop": profile}))
    (folder / "bin/dbt").chmod(0o755)


def _edit(folder):
    with (folder / f"models/{EDITED}.sql").open("a") as model:
        model.write("\n-- edited")


def _compare(database, output):
    reconcile = [*ONWARD, "assets", "reconcile"]
    with scratch(_files()) as ours, scratch(_files()) as theirs:
        project = onward.Project(ours)

        def from_nothing(folder, argv):
            _start_afresh(folder, output)
            return _timed(argv, folder)

        def after_an_edit(folder, argv):
            _edit(folder)
            return _timed(argv, folder)

        def row(work, measure, selector, target):
            seconds, dbts = alternate(
                lambda: measure(ours, reconcile),
                lambda: measure(theirs, [DBT, "build", *selector]),
                rounds=ROUNDS,
            )
            figures = f"{seconds:.1f} s, dbt build {dbts:.1f} s: ratio {seconds / dbts:.2f}"
            return report(f"{work}, {database}", figures, seconds <= target * dbts)

        met = [row("200 dbt models from nothing", from_nothing, [], 1.3)]
        before = {status.asset: status.last_sync for status in project.assets.status()}
        met.append(row("After an edit to one", after_an_edit, ["--select", f"{EDITED}+"], 2))
        built = [s.asset for s in project.assets.status() if s.last_sync != before[s.asset]]
        due = [status.asset for status in project.assets.status([f"shop.{EDITED}+"])]
        met.append(
            report("  Models built for it", f"{len(built)}, of {len(due)} due", built == due)
        )
        (ours / "calls").unlink()
        seconds, is_idle = _timed(reconcile, ours), not (ours / "calls").exists()
        met.append(report("  A restart, which must start no dbt", f"{seconds:.1f} s", is_idle))
    return all(met)


def dbt():
    from postgres_server import postgres_server

    on_duckdb = _compare("DuckDB", lambda: {"type": "duckdb", "path": "shop.duckdb"})
    with postgres_server() as server:

        def new_database():
            name = urlsplit(server.new_database()).path[1:]
            address = {"host": "127.0.0.1", "port": server.port, "dbname": name, "schema": "public"}
            return {"type": "postgres", "user": "onward", "password": "", **address}

        return _compare("PostgreSQL", new_database) and on_duckdb
