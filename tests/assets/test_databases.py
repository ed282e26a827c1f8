"""Checks on real SQLite, DuckDB and PostgreSQL."""

import os
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import apsw
import duckdb
import psutil
import psycopg
import pytest
from harness import until
from postgres_server import free_port
from site_of_assets import asset

from onward.actions.checks import sql
from onward.actions.checks.freshness import seconds_since_1970

pytestmark = pytest.mark.both_ledgers

SYNC = {"run": {"args": ["./sync", "{{ asset.name }}"]}}


@pytest.fixture(scope="module")
def postgres_url(postgres):
    return postgres.new_database()


class Database:
    def __init__(self, spec, connect):
        self.spec, self._connect = spec, connect
        self.source = {**spec, "timeout": 30}

    def run(self, sql):
        with closing(self._connect()) as connection:
            connection.execute(sql)


@pytest.fixture(params=["sqlite", "duckdb", "postgres"])
def database(request, project):
    path = str(project.folder / "data.db")
    if request.param == "postgres":
        url = request.getfixturevalue("postgres_url")
        found = Database(
            {"type": "postgres", "url": url}, lambda: psycopg.connect(url, autocommit=True)
        )
        found.run("drop schema public cascade; create schema public")
    else:
        connect = apsw.Connection if request.param == "sqlite" else duckdb.connect
        found = Database({"type": request.param, "path": path}, lambda: connect(path))
    found.run(
        'create table "order" (n integer, "at" timestamp); create table empty ("at" timestamp)'
    )
    return found


def connection(spec):
    return {"kind": "Connection", "metadata": {"name": "db"}, "spec": spec}


def checked(name, **condition):
    return asset(
        name, connection="db", autoSync=False, onDrift=[{"conditions": [condition], "sync": SYNC}]
    )


def test_conditions(site, database, monkeypatch):
    monkeypatch.setenv("TZ", "Pacific/Kiritimati")
    hour_ago = datetime.now(UTC) - timedelta(hours=1)
    database.run(f"""insert into "order" values (1, '{hour_ago:%Y-%m-%d %H:%M:%S}')""")
    schema = "public" if database.spec["type"] == "postgres" else "main"
    fresh = {"type": "Freshness", "column": "at", "maxAge": "2h"}
    cases = {
        "true": ("READY", {"type": "SQL", "query": 'select count(*) = 1 from "order";'}),
        "one": (
            "READY",
            {"type": "SQL", "query": "select count(*) from \"order\" where 'a%' like 'a%'"},
        ),
        "false": ("DRIFTED", {"type": "SQL", "query": "select 1 = 0"}),
        "no-rows": ("DRIFTED", {"type": "SQL", "query": "select 1 from empty"}),
        "no-table": ("DRIFTED", {"type": "SQL", "query": "select 1 from nope"}),
        "seven": ("ERROR", {"type": "SQL", "query": "select 7"}),
        "two-columns": ("ERROR", {"type": "SQL", "query": "select 1, 1"}),
        "syntax": ("ERROR", {"type": "SQL", "query": "select from where"}),
        "order": ("READY", fresh),
        "schema": ("READY", fresh | {"table": f"{schema}.order"}),
        "stale": ("DRIFTED", fresh | {"table": "order", "maxAge": "30min"}),
        "empty": ("DRIFTED", fresh),
        "missing": ("DRIFTED", fresh | {"table": "no.where"}),
        "no-column": ("ERROR", fresh | {"table": "order", "column": "nope"}),
    }
    site.declare(connection(database.spec), *(checked(name, **c) for name, (_, c) in cases.items()))
    site.api.reconcile()
    assert site.states() == {name: state for name, (state, _) in cases.items()}


def test_the_database_itself_refuses_a_write(database):
    for query in [
        'insert into "order" values (1, null) returning 1',
        'select 1; drop table "order"',
    ]:
        assert "error" in sql.holds(database.source, query)
    assert sql.holds(database.source, 'select count(*) = 0 from "order"')["holds"]


def test_a_function_cannot_write_either(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute("create sequence if not exists counter")
    source = {"type": "postgres", "url": postgres_url, "timeout": 30}
    assert "read-only" in sql.holds(source, "select nextval('counter') > 0")["error"]


def test_a_slow_query_times_out(site, database):
    query = "with recursive r(n) as (select 1 union all select n from r) select count(*) = 0 from r"
    site.declare(connection(database.spec), checked("a", type="SQL", query=query, timeout="2s"))
    (status,) = site.api.reconcile()
    assert status.state == "ERROR"
    assert "time" in status.reason


def test_a_changed_version_query_syncs_those_below(site, database):
    rows = asset(
        "rows",
        connection="db",
        onDrift=[],
        version={"query": 'select count(*), max("at") from "order"'},
    )
    site.declare(connection(database.spec), rows, asset("b", "rows"))
    for change in ["select 1", "select 1", """insert into "order" values (1, '2026-01-01')"""]:
        database.run(change)
        site.api.evaluate(["rows"])
        site.converge()
    assert site.syncs == ["b", "b"]


@pytest.mark.sqlite
def test_a_database_that_is_down_is_an_error_with_no_password_in_it(site, project, monkeypatch):
    monkeypatch.setenv("URL", f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db")
    down = asset(
        "a",
        connection="db",
        onDrift=[{"conditions": [{"type": "SQL", "query": "select true"}], "sync": SYNC}],
    )
    site.declare(connection({"type": "postgres", "url": "${URL}"}), down)
    (status,) = site.api.reconcile()
    assert (status.state, site.syncs) == ("ERROR", [])
    assert b"hunter2" not in (project.folder / ".onward/ledger.db").read_bytes()


def test_checks_and_syncs_take_turns_on_a_duckdb_file(site, project):
    build = (
        "import duckdb; duckdb.connect('w.db').execute('create table {{ asset.name }} as select 1')"
    )
    condition = {"type": "SQL", "query": "select count(*) > 0 from {{ asset.name }}"}
    sync = {"run": {"args": [sys.executable, "-c", build]}}
    assets = [
        asset(f"t{n}", connection="db", onDrift=[{"conditions": [condition], "sync": sync}])
        for n in range(5)
    ]
    site.declare(connection({"type": "duckdb", "path": "w.db"}), *assets)
    site.converge()
    assert [execution.status for execution in project.api.list()] == ["COMPLETED"] * 5


def test_a_check_waits_for_a_writer_outside_onward(site, project):
    site.declare(
        connection({"type": "duckdb", "path": "w.db"}), checked("a", type="SQL", query="from t")
    )
    with duckdb.connect(str(project.folder / "w.db")) as writer:
        engine = project.start("assets", "reconcile")
        until(
            lambda: any(
                has_loaded_duckdb(p) for p in psutil.Process(engine.process.pid).children(True)
            )
        )
        writer.execute("create table t as select true")
    assert engine.code == 0


def has_loaded_duckdb(process):
    return any("duckdb" in mapping.path for mapping in process.memory_maps())


def test_the_age_of_a_file(site, project):
    site.touch("new", "old")
    os.utime(project.folder / "old", (time.time() - 7200,) * 2)
    condition = {"type": "Freshness", "path": "{{ asset.name }}", "maxAge": "1h"}
    site.declare(
        *(
            asset(n, autoSync=False, onDrift=[{"conditions": [condition], "sync": SYNC}])
            for n in ("new", "old", "none")
        )
    )
    site.api.reconcile()
    assert site.states() == {"new": "READY", "old": "DRIFTED", "none": "DRIFTED"}


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_times_in_mixed_formats_are_compared_as_times(database):
    database.run("insert into empty values (date('now') || 'T00:00:00+14:00'), (datetime('now'))")
    assert sql.is_fresh(database.source, "empty", "at", 3600)["holds"]


@pytest.mark.parametrize("value", [float("nan"), Decimal("NaN"), float("-inf")])
def test_a_number_that_is_no_time_is_never_fresh(value):
    with pytest.raises(ValueError, match="is not a time"):
        seconds_since_1970(value)
