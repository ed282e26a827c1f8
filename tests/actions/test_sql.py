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
LOAD = {"file": "a.csv", "table": "t"}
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


def test_a_list_after_in_is_searched(db):
    db.run("insert into t values (1, 'a'), (2, 'b'), (3, :c)", {"c": AWKWARD})

    def ids(where, keep):
        found = db.run(f"select id from t where {where} order by id", {"keep": keep, "no": 9})
        return [row["id"] for row in found["rows"]]

    assert ids("id in (:keep) and id <> :no and id IN ( /* a */ :keep )", [1, 3]) == [1, 3]
    assert ids("note not in :keep", ["a", AWKWARD]) == [2]
    assert (ids("id in (:keep)", []), ids("id not in (:keep)", [])) == ([], [1, 2, 3])
    assert ids("note not in (:keep)", []) == [1, 2, 3]
    assert ids("id in (:keep, :no)", 2) == ids("id in (:keep)", 2) == [2]
    assert db.run("delete from t where id not in (:keep)", {"keep": [1, 2]})["count"] == 1
    assert db.outside("select id from t order by id") == [(1,), (2,)]


@pytest.mark.parametrize(
    "members, keep, message",
    [
        ("(:keep)", [{"id": 1}], "map(attribute='id')"),
        ("(:keep)", {"id": 1}, "a list of plain values"),
        *(
            (members, [1], "must stand alone")
            for members in ("(0, :keep)", "((:keep))", "(select :keep)", "(values (:keep))")
        ),
    ],
)
def test_what_would_match_nothing_after_in_is_refused(act, members, keep, message):
    query = f"delete from t where id not in {members}"
    assert message in Db(act, "sqlite", "a.db").refusal(query, **{"with": {"keep": keep}})


def test_text_like_a_list_is_refused_only_if_that_list_would_find_a_row(db):
    db.run("insert into t values (1, '1,5'), (2, '7'), (3, '[1] or [2]')")

    def ids(where, text):
        return [row["id"] for row in db.run(f"select id from t where {where}", {"x": text})["rows"]]

    assert ids("t.note in (:x)", "1,5") == ids('id < 3 and not "note" not in (:x)', "1,5") == [1]
    assert (ids("note in (:x)", "[1] or [2]"), ids("note in (:x)", "2,5")) == ([3], [])
    assert db.type == "sqlite" or ids("position(note in (:x)) > 0", "7,8") == [2]
    wrong = [
        ("note", "7,8"),
        ("note", "a,7"),
        ("note", "a\n7\n"),
        ("note", '["7"]'),
        ("note", "['8', '7']"),
        ("id || ''", "8,9"),
    ]
    for left, text in wrong + [("id", "1, 2"), ("id", "[1, 2]")] * (db.type == "sqlite"):
        why = db.refusal(f"delete from t where {left} not in (:x)", **{"with": {"x": text}})
        assert why.startswith("query: :x is text, and no list; make it one with the filter")
    assert len(db.outside("select * from t")) == 3


def test_values_that_python_cannot_hold_come_back_as_text(pg):
    texts = {
        "date": ["infinity", "-infinity", "0044-03-15 BC", "20000-01-01"],
        "timestamp": ["infinity", "0044-03-15 12:00:00 BC"],
        "timestamptz": ["-infinity", "20000-01-01 00:00:00+00"],
        "time": ["24:00:00"],
        "timetz": ["24:00:00+02"],
        "interval": ["100000000 years"],
        "daterange": ["[2026-03-01, infinity)"],
        "numeric": ["NaN", "-Infinity", "12345678901234567.89", "9" * 5000, f"0.{'0' * 400}1"],
    }
    for type, values in texts.items():
        query = (
            f"select v::{type} as v, array[v::{type}] as vs from jsonb_array_elements_text(:v) v"
        )
        assert pg.run(query, {"v": values})["rows"] == [{"v": v, "vs": [v]} for v in values]
    styled = "set local intervalstyle = iso_8601; select interval '1 day' as v"
    assert pg.run(styled)["rows"] == [{"v": "P1D"}]


def test_sqlite_text_that_is_not_utf8_has_a_way_out(act):
    db = Db(act, "sqlite", "a.db")
    db.run("create table t as select cast(x'5a6feb' as text) as who")
    assert "cast that column as blob" in db.refusal("select who from t")
    assert db.run("select cast(who as blob) as who from t")["rows"] == [{"who": "Wm/r"}]


PAYMENTS = (
    'create table "Paid" (id int, "Who ""it"" is" text, sum numeric(9,2), due date, ok boolean)'
)


def load(db, name, content, query=None, before=None, refused=False, **keys):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    step = {"load": {"file": name, "table": '"Paid"', **keys}, "before": before}
    return (db.refusal if refused else db.run)(query, **step)


def test_a_file_is_loaded_between_statements(db):
    content = (
        'März\nID;"who ""it"" is";Sum;Due;OK;Left out\n1.001;1,5;+1.234,50;01.03.2026;TRUE;1,5\n'
        '2;"Zoë\r\n\\N ""a"";\t\\.";1.000;;no;1.5\n3;;;;;\nSumme;;2.234,50;;;\n'
    )
    keys = {"skipRows": 1, "skipLastRows": 1, "encoding": "cp1252", "dateFormat": "%d.%m.%Y"}
    keys |= {"decimal": ",", "columns": ["id", 'who "it" is', "sum", "due", "ok"]}
    query = 'select * from "Paid" order by id'
    output = load(db, "a.csv", content.encode("cp1252"), query, PAYMENTS, **keys)
    assert (output["loaded"], output["count"]) == (3, 3)
    assert [tuple(row.values()) for row in output["rows"]] == [
        (2, 'Zoë\r\n\\N "a";\t\\.', 1000, None, False),
        (3, None, None, None, None),
        (1001, "1,5", 1234.5, "2026-03-01", True),
    ]
    renamed = load(db, "a.csv", "No.,x\n,1\n7,1\n", columns={"id": "no."})
    assert renamed == {"rows": [], "count": 2, "loaded": 2}
    assert load(db, "a.csv", "id\n")["loaded"] == 0
    assert db.outside('select count(*), count(id) from "Paid"') == [(5, 4)]


def test_json_lines_are_loaded_with_nulls_apart_from_empty_text(db):
    rows = [{"id": 1}, {"id": 2.0, "note": ""}, {"id": 3, "note": {"a": [1]}}]
    rows += [{"id": 4, "note": AWKWARD}, {"id": 5, "note": None}]
    load(db, "a.jsonl", "\n".join(map(json.dumps, rows)), table="t")
    notes = [None, "", '{"a": [1]}', AWKWARD, None]
    assert db.outside("select * from t order by id") == list(enumerate(notes, 1))


@pytest.mark.parametrize("note", ["a\r\nb", "a\rb"])
def test_the_first_row_that_is_loaded_may_have_any_line_break(db, note):
    load(db, "a.csv", f'id,note\n1,"{note}"\n2,"c\nd"\n'.encode(), table="t")
    assert db.outside("select * from t order by id") == [(1, note), (2, "c\nd")]


@pytest.mark.parametrize("db", ["duckdb"], indirect=True)
def test_a_value_that_duckdb_cannot_load_is_named(db):
    why = load(db, "a.csv", "id\n300\n", None, 'create table "Paid" (id tinyint)', refused=True)
    assert 'column "id"' in why and '"300"' in why


@pytest.mark.parametrize("db", ["duckdb"], indirect=True)
def test_lists_and_structs_are_loaded_as_they_are_or_refused(db):
    columns = "words text[], pair struct(d decimal(2,1), n text), counts int[]"
    before = f'create table "Paid" ({columns})'
    row = {"words": ["a\nb", 'c\t"\\n'], "pair": {"d": 1.5, "n": "d\re"}, "counts": [1, 2]}
    assert load(db, "a.jsonl", json.dumps(row), 'from "Paid"', before)["rows"] == [row]
    assert "whole numbers" in load(db, "a.jsonl", '{"counts": [1.5]}', refused=True)


def test_json_values_keep_their_types_in_sqlite(act):
    db, content = Db(act, "sqlite", "a.db"), '{"a": 7, "b": "7", "c": true}'
    output = load(
        db, "a.jsonl", content, 'select * from "Paid"', 'create table "Paid" (a, b, c int)'
    )
    assert output["rows"] == [{"a": 7, "b": "7", "c": 1}]


def test_a_time_with_an_offset_is_loaded_as_utc(db):
    content, before = "t\n2026-03-01T12:00:00+02:00\n", 'create table "Paid" (t timestamp)'
    assert load(db, "a.csv", content, 'select t from "Paid"', before)["rows"] == [
        {"t": "2026-03-01T10:00:00"}
    ]


def test_a_midnight_with_an_offset_keeps_its_day(db):
    output = load(
        db, "a.csv", "id,due\n1,2026-03-14T00:00+01:00\n", 'select due from "Paid"', PAYMENTS
    )
    assert output["rows"] == [{"due": "2026-03-14"}]


def test_a_load_that_fails_changes_nothing(db, monkeypatch):
    monkeypatch.setattr("onward.actions.sql.transactions._ROWS_IN_A_COPY", 2)
    db.run(f'{PAYMENTS}; insert into "Paid" (id) values (9)')
    for content, message in {
        "id\n1\n2\n3\n1.5\n": "load: a.csv, row 4, column 'id': '1.5' is not a whole number",
        f"id\n{2**63}\n": "is not a whole number of 64 bits",
        'sum\n"12,50"\n': "set decimal",
        "due\n01.03.2026\n": "set dateFormat",
        "due\n2026-03-14T23:30:00-05:00\n": "is not a date alone",
        "ok\nperhaps\n": "is not true or false",
        "id,summ\n1,2\n": "columns: {IN_TABLE: IN_FILE, …}); did you mean 'sum'?",
        "id,ID\n1,2\n": "choose one with columns",
        "id,sum\n1,2\n2,3\nTotal,5\n": "set skipLastRows: 1",
        "": "is empty",
    }.items():
        assert message in load(db, "a.csv", content, None, 'delete from "Paid"', refused=True)
    assert "nowhere" in load(db, "a.csv", "id\n1\n", "select * from nowhere", refused=True)
    assert "constraint" in load(db, "a.csv", "id\n1\n2\n1\n", table="t", refused=True).lower()
    assert db.outside('select id from "Paid" union all select id from t') == [(9,)]
    assert load(db, "a.csv", "id\n1\n2\n3\n4\n5\n", "select sum(id) as n from t", table="t")[
        "rows"
    ] == [{"n": 15}]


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
    assert list(failure.causes) == ["NoReply"]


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
        ({}, "error", "'query' is missing; give that, a 'load'"),
        ({"query": "select 1", "before": "select 1"}, "error", "put it in 'query'"),
        ({"load": LOAD, "before": "select :a"}, "error", "before: it uses :a"),
        ({"load": LOAD | {"table": "t; drop table u"}}, "error", "is not a table's name"),
        ({"load": LOAD | {"encoding": "ansi"}}, "error", "windows-1252"),
        ({"load": LOAD | {"dateFormat": "dd.mm.yyyy"}}, "error", '"%d.%m.%Y"'),
        ({"load": LOAD | {"dateFormat": {"a": "%d.%M.%Y"}}}, "error", "needs a year, a month"),
        ({"load": LOAD | {"decimal": "comma"}}, "error", 'expected "," or "."'),
        ({"load": LOAD | {"header": ["a"]}}, "error", "set skipRows: 1"),
        ({"load": LOAD | {"delimiter": ";"}}, "error", "is called 'separator' here"),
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
