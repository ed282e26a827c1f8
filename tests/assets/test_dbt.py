"""Origins, with real dbt."""

import sqlite3
import subprocess
from contextlib import closing
from datetime import date, timedelta
from urllib.parse import urlsplit

import psycopg
import pytest
from harness import mostly_long, until
from released import install_release
from shop import DUCKDB, GATE, Shop, put_dbt_on_path

long = pytest.mark.long


@pytest.fixture
def shop(project, monkeypatch):
    put_dbt_on_path(project, monkeypatch)
    return Shop(project)


def below(name):
    return f"select * from {{{{ ref('{name}') }}}}"


def with_tests(**tests):
    columns = {name: [{"name": "id", "data_tests": its}] for name, its in tests.items()}
    return {"models": [{"name": name, "columns": its} for name, its in columns.items()]}


def source(**table):
    return {"sources": [{"name": "raw", "schema": "main", "tables": [{"name": "loads", **table}]}]}


@pytest.fixture
def chain(shop):
    shop.models(a="select 1 as id", b=GATE + below("a"), c=below("b"), d=below("c"))
    shop.write("models/tests.yml", with_tests(a=["unique"], c=["not_null"]))
    return shop


@pytest.mark.both_ledgers
@pytest.mark.parametrize("kill", mostly_long(["kill_everything", "kill_engine"]))
def test_a_kill_in_the_middle_of_a_build_repeats_no_model_that_had_finished(chain, kill):
    engine = chain.run_into_gate()
    chain.wait_until_ready("a")
    getattr(engine, kill)()
    chain.open_gate()
    assert chain.new_calls() == ["parse", "build"]

    assert chain.reconcile() == {}

    assert chain.new_builds() == ["a", "b", "c", "d"]
    assert chain.new_calls() == (["build"] if kill == "kill_everything" else ["test"])
    assert chain.rows("from d") == [(1,)]
    assert chain.reconcile() == {}
    assert chain.new_calls() == []


@long
def test_a_failure_holds_only_what_is_below_it_and_is_told_on_its_own_asset(shop):
    shop.models(bad="select nothing", after_bad=below("bad"), good="select 1 as id")
    shop.models(twice="select 1 as id union all select 1", after_twice=below("twice"))
    shop.models(warned="select null::int as id", after_warned=below("warned"))
    warns = {"not_null": {"config": {"severity": "warn"}}}
    shop.write("models/tests.yml", with_tests(twice=["unique"], warned=[warns]))

    unready = shop.reconcile()

    assert unready.keys() == {"bad", "after_bad", "twice", "after_twice"}
    assert "unique_twice_id failed" in unready["twice"]
    assert "nothing" in shop.api.show("shop.bad").sync_failure
    assert (
        "nothing" in shop.project.cli("logs", shop.api.show("shop.bad").last_sync.execution).stdout
    )
    assert [cause.asset for cause in shop.api.show("shop.after_bad").root_causes] == ["shop.bad"]
    assert "not_null_warned_id warned" in shop.api.show("shop.warned").checks[-1].says
    failures = dict(shop.project.query("SELECT name, failures FROM assets WHERE failures > 0"))
    assert failures == {"shop.bad": 1, "shop.twice": 1}
    assert shop.rows("show tables") == [("after_warned",), ("good",), ("twice",), ("warned",)]
    assert shop.new_calls() == ["parse", "build"]


@long
def test_a_macro_or_a_variable_rebuilds_those_that_use_it_and_a_description_does_not(shop):
    shop.write("macros/tax.sql", "{% macro tax() %}19{% endmacro %}")
    shop.configure(vars={"rate": 1})
    shop.models(taxed="select {{ tax() }} as id", rated="select {{ var('rate') }} as id")
    shop.models(total=below("taxed"))
    assert (shop.reconcile(), shop.new_builds()) == ({}, ["rated", "taxed", "total"])

    shop.write("macros/tax.sql", "{% macro tax() %}7{% endmacro %}")
    assert (shop.reconcile(), shop.new_builds()) == ({}, ["taxed", "total"])
    shop.configure(vars={"rate": 2})
    assert (shop.reconcile(), shop.new_builds()) == ({}, ["rated"])
    assert shop.rows("from total, rated") == [(7, 2)]
    assert shop.new_calls() == ["parse", "build"] * 3

    shop.write("models/words.yml", {"models": [{"name": "taxed", "description": "With tax."}]})
    assert (shop.reconcile(), shop.new_builds(), shop.new_calls()) == ({}, [], ["parse"])


@long
def test_an_upgrade_rebuilds_nothing_and_a_later_edit_of_a_macro_is_seen(shop, tmp_path_factory):
    shop.write("macros/tax.sql", "{% macro tax() %}19{% endmacro %}")
    shop.write("seeds/one.csv", "id\n1\n")
    shop.models(taxed="select {{ tax() }} as id", total=below("taxed"))
    old = install_release("744f3e6", tmp_path_factory.mktemp("old"))
    subprocess.run([*old, "assets", "reconcile"], cwd=shop.project.folder, check=True)

    assert shop.reconcile() == {}

    assert shop.new_builds() == ["one", "taxed", "total"]
    assert "build" not in shop.new_calls()
    shop.write("macros/tax.sql", "{% macro tax() %}7{% endmacro %}")
    assert (shop.reconcile(), shop.new_builds()) == ({}, ["taxed", "total"])


@long
def test_every_test_counts_for_an_asset(shop):
    shop.models(customers="select 1 as id", orders="select 2 as id")
    known = {"relationships": {"arguments": {"to": "ref('customers')", "field": "id"}}}
    shop.write("models/tests.yml", with_tests(orders=[known]))
    shop.write("tests/lonely.sql", "select 1")

    unready = shop.reconcile()
    assert unready.keys() == {"orders", "test.lonely"}
    assert "relationships_orders_id" in unready["orders"]

    shop.write("tests/lonely.sql", "select 1 where false")
    shop.models(customers="select 2 as id")
    assert shop.reconcile() == {}
    shop.models(customers="select 3 as id")
    assert shop.reconcile().keys() == {"orders"}


@long
def test_nodes_of_every_kind_and_place_are_built_by_one_dbt(shop, monkeypatch):
    monkeypatch.setenv("WH_PATH", "other.duckdb")
    shop.connect(DUCKDB | {"path": "{{ env_var('WH_PATH', 'shop.duckdb') }}"})
    shop.project.write("loads.csv", "id\n1\n")
    shop.write("models/sources.yml", source(meta={"external_location": "loads.csv"}))
    shop.write("seeds/one.csv", "id\n1\n")
    shop.write("models/old stuff/old.sql", "select * from {{ source('raw', 'loads') }}")
    shop.models(thin="{{ config(materialized='ephemeral') }}" + below("old"), last=below("thin"))
    history = {"unique_key": "id", "strategy": "check", "check_cols": "all"}
    snapshot = {"name": "history", "relation": "ref('one')", "config": history}
    shop.write("snapshots/history.yml", {"snapshots": [snapshot]})
    shop.write("models/tests.yml", with_tests(thin=["unique"]))

    assert shop.reconcile() == {}

    assert shop.new_builds() == ["history", "last", "old", "one"]
    assert shop.new_calls().count("build") == 1
    assert shop.rows("select last.id, history.id from last, history", "other.duckdb") == [(1, 1)]


@long
def test_a_microbatch_model_with_a_bad_day_is_not_ready_and_disabled_tests_do_not_count(shop):
    begin = date.today() - timedelta(days=3)
    shop.configure(flags={"write_json": False})
    shop.models(
        daily="{{ config(materialized='incremental', incremental_strategy='microbatch', "
        f"event_time='day', batch_size='day', begin='{begin}') }}}} "
        f"select '{{{{ model.batch.event_time_start if model.batch }}}}'::timestamp as day "
        f"where day <> '{begin + timedelta(days=1)}' or error('bad day')",
        after_daily=below("daily"),
        retired="{{ config(enabled=false) }} select 1 as id",
        linked="select 1 as id",
    )
    known = {"relationships": {"arguments": {"to": "ref('retired')", "field": "id"}}}
    shop.write("models/tests.yml", with_tests(linked=[known], gone=["unique"]))
    shop.write("tests/old.sql", below("retired"))

    unready = shop.reconcile()

    assert unready.keys() == {"daily", "after_daily"}
    assert "PARTIAL SUCCESS" in unready["daily"]
    assert "bad day" in unready["daily"]


@long
def test_a_view_that_its_source_has_broken_is_built_once_it_is_mended(shop):
    shop.rows("create table loads as select 1 as old")
    shop.write("models/sources.yml", source())
    view = "{{ config(materialized='view') }} select %s as id from {{ source('raw', 'loads') }}"
    shop.models(staged=view % "old")
    assert shop.reconcile() == {}

    shop.rows("alter table loads rename old to new")
    assert "cannot be read" in shop.api.evaluate(["shop.staged"])[0].reason
    shop.models(staged=view % "new")

    assert (shop.reconcile(), shop.rows("from staged")) == ({}, [(1,)])


@long
def test_a_unit_test_that_fails_keeps_its_model_from_being_built(shop):
    shop.models(a="select 1 as id", b="select id + 1 as id from {{ ref('a') }}")
    given = [{"input": "ref('a')", "rows": [{"id": 1}]}]
    adds = {"name": "adds_two", "model": "b", "given": given, "expect": {"rows": [{"id": 3}]}}
    shop.write("models/tests.yml", {"unit_tests": [adds]})
    assert "adds_two" in shop.reconcile()["b"]
    assert shop.rows("show tables") == [("a",)]


@long
def test_a_batch_ends_at_an_asset_that_has_more_to_it_than_dbt_knows(shop):
    shop.models(a="select 1 as id", by_hand=below("a"), guarded=below("a"), halted=below("a"))
    shop.models(after_guarded=below("guarded"), after_halted=below("halted"))
    never = {"conditions": [{"type": "SQL", "query": "select false"}], "sync": "nagi-skip-sync"}
    shop.declare(by_hand={"autoSync": False}, guarded={"onDrift": [never]})
    shop.api.halt(["shop.halted"])
    shop.reconcile()
    assert shop.rows("show tables") == [("a",), ("guarded",)]


@long
@pytest.mark.parametrize("how", ["halt", "cancel"])
def test_those_that_a_stop_of_another_cuts_off_stay_owed_and_count_no_failure(chain, how):
    engine = chain.run_into_gate("serve")
    chain.wait_until_ready("a")
    sync_of = {status.asset: status.last_sync.execution for status in chain.api.status()}
    if how == "halt":
        chain.api.halt(["shop.c"])
    else:
        chain.project.cli("cancel", sync_of["shop.c"])
    until(lambda: chain.project.api.show(sync_of["shop.d"]).reason == "left_out")
    chain.open_gate()
    chain.wait_until_ready("b")
    if how == "halt":
        assert chain.new_builds() == ["a", "b"]
        chain.api.resume(["shop.c"])
    failed = chain.project.query("SELECT name FROM assets WHERE failures > 0")
    assert failed == ([] if how == "halt" else [("shop.c",)])
    engine.kill_everything()


@long
def test_an_adapter_with_no_driver_is_asked_through_dbt(shop):
    file = shop.project.folder / "shop.db"
    paths = {"schemas_and_paths": {"main": str(file)}, "schema_directory": str(file.parent)}
    shop.connect({"type": "sqlite", "threads": 1, "database": "db", "schema": "main", **paths})

    def run(script):
        with closing(sqlite3.connect(file, isolation_level=None)) as database:
            return database.execute(script).fetchall()

    follow_loads(shop, run, "main", "datetime('now', '-{} minutes')")
    assert "compile" in shop.new_calls()


@long
def test_postgres_is_built_by_dbt_and_asked_by_onward(shop, postgres):
    url = postgres.new_database()
    address = {"host": "127.0.0.1", "port": postgres.port, "dbname": urlsplit(url).path[1:]}
    shop.connect(
        {"type": "postgres", "user": "onward", "password": "", "schema": "public"} | address
    )

    def run(script):
        with psycopg.connect(url, autocommit=True) as database:
            cursor = database.execute(script)
            return cursor.description and cursor.fetchall()

    follow_loads(shop, run, "public", "now() - interval '{} minutes'")
    assert set(shop.new_calls()) <= {"parse", "build", "test"}


@pytest.mark.long
def test_an_edit_is_built_by_dbt_even_if_an_entry_of_the_user_comes_first(shop):
    own = {
        "conditions": [{"type": "Command", "run": ["true"]}],
        "sync": {"run": {"args": ["true"]}},
    }
    for number in (1, 2):
        shop.models(orders=f"select {number} as id")
        shop.declare(orders={"onDrift": [own]})
        assert (shop.reconcile(), shop.new_builds()) == ({}, ["orders"])


def follow_loads(shop, run, schema, ago):
    """A new load, a missing table and a SQL condition each have their effect."""
    fresh = {"error_after": {"count": 1, "period": "hour"}}
    sources = source(config={"loaded_at_field": "at", "freshness": fresh})
    sources["sources"][0]["schema"] = schema
    shop.write("models/sources.yml", sources)
    shop.models(copy="select * from {{ source('raw', 'loads') }}")
    few = {"type": "SQL", "name": "few", "query": "select count(*) < 3 from copy"}
    shop.declare(
        copy={
            "onDrift": [
                {"conditions": [few], "sync": "nagi-skip-sync", "mergePosition": "afterOrigin"}
            ]
        }
    )
    assert "does not exist" in shop.reconcile()["raw.loads"]

    run(f"create table loads as select {ago.format(90)} as at")
    assert "source freshness" in shop.api.evaluate(["shop.raw.loads"])[0].reason
    run(f"insert into loads select {ago.format(30)}")
    assert (shop.reconcile(), shop.new_builds()) == ({}, ["copy"])

    run("drop table copy")
    assert "does not exist" in shop.api.evaluate(["shop.copy"])[0].reason
    run(f"insert into loads select {ago.format(10)}")
    shop.api.evaluate(["shop.raw.loads"])
    assert "'few' does not hold" in shop.reconcile()["copy"]
    assert run("select count(*) from copy") == [(3,)]
