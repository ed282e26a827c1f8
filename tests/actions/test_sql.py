"""`sql` steps on real databases."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import psycopg
import pytest
from acting import Actor
from harness import until
from postgres_server import free_port

from onward.definitions.steps.sql_statements import statements_of

AWKWARD = "'); drop table t; -- :x $1 ? %s \\ \"\n€"
NUMBERS = "with recursive n(i) as (select 1 union all select i + 1 from n where i < :last) "


@pytest.fixture(scope="module")
def server(postgres):
    return postgres.new_database()


@pytest.fixture
def act(project, monkeypatch):
    return Actor(project, monkeypatch)


class Db:
    def __init__(self, act, type, address):
        self.act, self.type, self.address = act, type, address
        act.connect("db", type=type, **{"url" if type == "postgres" else "path": address})

    def run(self, query, values=(), **keys):
        return self.act("sql", connection="db", query=query, **{"with": dict(values)}, **keys)

    def refusal(self, query, **keys):
        return self.act.refusal("sql", connection="db", query=query, **keys)

    def outside(self, query):
        driver = {"sqlite": sqlite3, "duckdb": duckdb, "postgres": psycopg}[self.type]
        encoding = "?client_encoding=UTF8" if driver is psycopg else ""
        with closing(driver.connect(self.address + encoding)) as connection:
            return connection.execute(query).fetchall()


@pytest.fixture
def pg(act, server):
    with psycopg.connect(server) as connection:
        connection.execute("drop schema public cascade; create schema public")
    return Db(act, "postgres", server)


@pytest.fixture(params=["sqlite", "duckdb", "postgres"])
def db(request, act):
    is_file = request.param != "postgres"
    db = Db(act, request.param, "shop.db") if is_file else request.getfixturevalue("pg")
    assert db.run("create table t (id int primary key, note text)") == {"rows": [], "count": 0}
    return db


def test_values_are_bound_and_changes_are_counted(db):
    insert = "insert into t values (:id, :note), (:id + 1, ':note; 100%') -- :other"
    assert db.run(insert, {"id": 1, "note": AWKWARD}) == {"rows": [], "count": 2}
    assert db.outside("select * from t order by id") == [(1, AWKWARD), (2, ":note; 100%")]
    assert db.run("select id from t where note = :n;", {"n": AWKWARD})["rows"] == [{"id": 1}]
    assert db.run("select id from t where id = 9") == {"rows": [], "count": 0}
    assert db.run("update t set note = :n", {"n": {"a": [1]}})["count"] == 2
    gone = db.run("delete from t where id = 2 returning note")
    assert gone == {"rows": [{"note": '{"a": [1]}'}], "count": 1}
    assert db.run("select :a * :a as n, :b as b", {"a": 200, "b": None})["rows"] == [
        {"n": 40000, "b": None}
    ]
    assert db.run('select count(*) as "Count" from t')["rows"] == [{"Count": 1}]
    assert db.run("insert into t values (5, ''); create table u (a int)")["count"] == 0


def test_a_failure_undoes_every_statement_and_leaves_no_file(db):
    first = "create table u (a int); insert into t values (1, 'a');"
    why = db.refusal(f"{first} insert into t values (1, 'b')", saveAs="rows.jsonl")
    assert why.startswith("query, statement 3: ") and "constraint" in why.lower()
    assert "two columns are named 'id'" in db.refusal(f"{first} select id, id from t")
    assert db.outside("select * from t") == []
    assert db.run(f"{first} select note from t")["rows"] == [{"note": "a"}]


def test_rows_are_streamed_to_an_artifact(db):
    output = db.run(NUMBERS + "select i, 'é' as e from n", {"last": 2500}, saveAs="rows.jsonl")
    assert output == {"file": str(db.act.artifacts / "rows.jsonl"), "count": 2500}
    rows = map(json.loads, Path(output["file"]).read_text().splitlines())
    assert list(rows) == [{"i": i, "e": "é"} for i in range(1, 2501)]


@pytest.mark.parametrize("db", ["duckdb", "postgres"], indirect=True)
def test_values_come_out_as_json(db):
    query = """select 12.50::numeric(6,2) as money, 12345678901234567890::numeric(20,0) as big,
        :day::date as d, timestamptz '2026-03-01 12:00+02' as t, interval '90 seconds' as i,
        'hi'::bytea as b, 'nan'::float as nan, (array[1.5, 2, 3])[1:2] as list, $$;:a$$ as quoted,
        '00000000-0000-0000-0000-000000000001'::uuid as u, true as yes"""
    (row,) = db.run(query, {"day": "2026-03-01"})["rows"]
    assert json.loads(json.dumps(row)) == {
        "money": 12.5,
        "big": 12345678901234567890,
        "d": "2026-03-01",
        "t": "2026-03-01T10:00:00+00:00",
        "i": 90,
        "b": "aGk=",
        "nan": "NaN",
        "list": [1.5, 2],
        "quoted": ";:a",
        "u": "00000000-0000-0000-0000-000000000001",
        "yes": True,
    }


def test_a_list_can_be_searched_as_the_manual_says(db):
    members = {
        "sqlite": "select value from json_each(:ids)",
        "duckdb": "select unnest(:ids::int[])",
        "postgres": "select value::int from jsonb_array_elements_text(:ids)",
    }[db.type]
    query = f"insert into t values (1, ''), (2, ''); select id from t where id in ({members})"
    assert db.run(query, {"ids": [2, 3]})["rows"] == [{"id": 2}]


@pytest.mark.parametrize("db", ["sqlite", "postgres"], indirect=True)
def test_a_refused_commit_is_harmless(db):
    db.run("create table u (id int references t deferrable initially deferred)")
    why = db.refusal("insert into u values (7) returning id", saveAs="rows.jsonl")
    assert why.startswith("the commit was refused: ") and "foreign key" in why.lower()
    assert db.outside("select * from u") == []


def test_a_connection_lost_in_the_commit_is_not_harmless(pg):
    pg.run("""
        create table t (id int);
        create function cut() returns trigger language plpgsql as $$
          begin perform pg_terminate_backend(pg_backend_pid()); perform pg_sleep(60); end $$;
        create constraint trigger cut after insert on t initially deferred
          for each row execute function cut()""")
    failure = pg.act.failure("sql", connection="db", query="insert into t values (1)")
    assert not failure.is_harmless
    assert str(failure).startswith("it may or may not have committed: ")
    assert "OperationalError" in failure.causes


def test_a_step_killed_in_its_transaction_commits_nothing_and_frees_its_locks(pg, project):
    pg.run("create table t (id int)")
    query = "insert into t values (1); select pg_sleep(600)"
    project.workflow({"id": "a", "type": "sql", "connection": "db", "query": query})
    engine = project.start("run", "flow", "--id", "x")
    sleepers = "select 1 from pg_stat_activity where wait_event = 'PgSleep'"
    until(lambda: pg.outside(sleepers), "the query")
    engine.kill_everything()
    until(lambda: not pg.outside(sleepers), "the query to end")
    assert pg.outside("select * from t") == []
    assert project.statuses() == {"a": "INTERRUPTED"}


@pytest.mark.parametrize("db", ["sqlite", "duckdb"], indirect=True)
def test_it_waits_for_another_writer(db):
    driver = {"sqlite": "sqlite3", "duckdb": "duckdb"}[db.type]
    script = f"""import {driver}, time
c = {driver}.connect("shop.db"); c.execute("insert into t values (1, '')"); print(flush=True)
time.sleep(0.5); c.commit()"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        query = "select * from t; insert into t select max(id) + 1, '' from t returning id"
        assert db.run(query)["rows"] == [{"id": 2}]


def test_a_connection_that_cannot_be_had_is_named(act, monkeypatch):
    def why(name):
        return act.refusal("sql", connection=name, query="select 1")

    act.connect("shop", type="sqlite", path="none.db")
    act.connect("far", type="postgres", url=f"postgresql://${{WHO}}@127.0.0.1:{free_port()}/a")
    assert why("shpo") == "connection: no Connection is named 'shpo'; did you mean 'shop'?"
    assert why("shop") == "connection: none.db does not exist"
    assert why("far") == "connection: ${WHO} is not set in the environment"
    monkeypatch.setenv("WHO", "me:pass-secret")
    assert "refused" in why("far") and "secret" not in why("far")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert why("far").endswith("run: pip install 'onward[postgres]'")
    act.connect("bad", type="sqlite")
    assert "'path' is missing" in why("bad")


def test_a_dbt_profile_is_a_connection(act):
    act.project.write("profiles.yml", "p: {target: t, outputs: {t: {type: duckdb, path: p.db}}}")
    act.connect("db", type="dbt", profile="p")
    act("sql", connection="db", query="create table t as select 4 as n")
    with duckdb.connect("p.db") as connection:
        assert connection.execute("from t").fetchall() == [(4,)]


@pytest.mark.parametrize(
    "keys, severity, message",
    [
        ({"query": "select '{{ inputs.x }}'"}, "error", 'with: {value: "{{ inputs.x }}"}'),
        ({"query": "select :a"}, "error", "it uses :a, and 'with' has no 'a'"),
        ({"query": "select 1; commit"}, "error", "remove COMMIT"),
        ({"query": "-- nothing"}, "error", "it has no statement"),
        ({"query": "select ':a'", "with": {"a": 1}}, "warning", "no :a outside quotes"),
        ({"query": "select 1", "saveAs": "../a.jsonl"}, "error", "with no folder"),
        ({"query": "select 1", "saveAs": "a.csv"}, "error", "must end in .jsonl"),
    ],
)
def test_validate_finds(act, keys, severity, message):
    act.connect("db", type="sqlite", path="db.sqlite")
    ((found, said),) = act.problems("sql", connection="db", **keys)
    assert found == severity and message in said


@pytest.mark.parametrize(
    "database, query, texts",
    [
        ("postgres", "select :a::int, :b, :a, x[i:j]", ["select $1::int, $2, $1, x[i:j]"]),
        ("postgres", r"select E'\';:a', '\'; select :a", [r"select E'\';:a', '\'", "select $1"]),
        ("postgres", "select /* /* ; */ :a; */ $x$ $$;:a $x$;;", None),
        ("postgres", "create function f() begin atomic select case when a then 1 end; end", None),
        ("postgres", "create rule r as on insert to t do (select 1; select 2)", None),
        ("duckdb", "select {'a':b, c:d}, '{{1,2}}'", None),
        ("sqlite", "select [a;:b], `:c` /* /* */, :d", ["select [a;:b], `:c` /* /* */, ?1"]),
        ("sqlite", "create trigger a after insert on t begin select 1; select 2; end;", None),
    ],
)
def test_only_code_is_split_and_bound(database, query, texts):
    assert [s.text for s in statements_of(query, database)] == (texts or [query.rstrip(";")])


def test_a_workflow_loads_queries_and_reports(act, project):
    db = Db(act, "duckdb", "shop.db")

    def sql(id, query, **keys):
        return {"id": id, "type": "sql", "connection": "db", "query": query, **keys}

    project.workflow(
        sql("make", "create table t (id int, note text)"),
        sql(
            "load",
            "insert into t values (:id, :note)",
            forEach={"items": [1, 2, 3], "concurrency": 3},
            **{"with": {"id": "{{ item }}", "note": "{{ inputs.note }}"}},
        ),
        sql("many", "select repeat('x', 100) as x from range(20000)"),
        sql("dump", "from t order by id", saveAs="t.jsonl"),
        {"id": "csv", "type": "report", "file": "{{ steps.dump.output.file }}", "saveAs": "t.csv"},
        sql("twice", "insert into t values (9, ''); from nowhere", retry={"delay": 0}),
        inputs={"note": {"type": "string"}},
    )
    run = project.cli("run", "flow", "--input", "note={{ 1+1 }}", "--json", code=1).json
    steps = {step["id"]: step for step in run["steps"]}
    assert db.outside("from t order by id") == [(id, "{{ 1+1 }}") for id in (1, 2, 3)]
    assert (steps["many"]["status"], steps["many"]["output"]) == ("COMPLETED", None)
    assert Path(steps["csv"]["output"]["file"]).read_text().splitlines()[3] == "3,{{ 1+1 }}"
    assert steps["twice"]["attempts"] == 3  # with no mark, since it committed nothing
    assert "nowhere" in steps["twice"]["error"]
