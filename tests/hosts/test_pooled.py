"""The ledger, `sql` steps and checks through a real PgBouncer."""

from contextlib import closing

import psycopg
import pytest
from acting import Actor
from harness import resuming, step
from pgbouncer import pgbouncer
from postgres_server import free_port

from onward import LedgerUnavailable, Refused
from onward.actions.checks import sql
from onward.ledger.backends import connect

pytestmark = pytest.mark.long

SESSION = """
    SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val
        AND name <> 'application_name'
    UNION ALL SELECT name FROM pg_prepared_statements
    UNION ALL SELECT pg_listening_channels()
    UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()
"""


@pytest.fixture
def url(postgres):
    """Its pool has one session, so every client gets what the last has left."""
    with pgbouncer(postgres) as through:
        yield through(postgres.new_database())


def left_in_session(url):
    with psycopg.connect(url) as connection:
        return [name for (name,) in connection.execute(SESSION)]


def test_what_another_client_leaves_is_seen(url):
    with psycopg.connect(url) as connection:
        connection.execute("SET search_path = other; LISTEN news; CREATE TEMP TABLE t ()")
    assert left_in_session(url) == ["search_path", "news", "t"]


def test_the_ledger_has_its_settings_in_each_transaction_and_no_longer(url):
    asked = "SELECT current_setting('search_path'), current_setting('lock_timeout')"
    with closing(connect(url, 30)) as database:
        database.wait_for_locks(7)
        assert not database.hear_of_queue(0)
        for writes in [True, False] * 4:  # often enough for the driver to prepare it
            assert database.rows(asked) == [("onward", "7s")]
            with database.transaction(writes=writes):
                assert database.rows(asked) == [("onward", "7s")]
        assert left_in_session(url) == []


def round_trips(database, action, trace):
    with trace.open("w") as stream:
        database._connection.pgconn.trace(stream.fileno())
        action()
        database._connection.pgconn.untrace()
    return trace.read_text().count("ReadyForQuery")


def test_only_a_pool_costs_more(postgres, url, tmp_path):
    def costs(url):
        with closing(connect(url, 30)) as database:

            def read():
                database.rows("SELECT ?::int", [1])

            def write():
                with database.transaction():
                    read()

            for _ in range(8):
                read()
            database.hear_of_queue(0)
            trips = [round_trips(database, one, tmp_path / "trace") for one in (read, write)]
            kept = ("pg_prepared_statements", "pg_listening_channels()")
            return trips, [len(database.rows(f"SELECT 1 FROM {one}")) for one in kept]

    assert costs(postgres.new_database()) == ([1, 3], [1, 1])
    assert costs(url) == ([4, 3], [0, 0])


def test_words_tell_a_refusal_where_libpq_is_out_of_reach(postgres, monkeypatch):
    monkeypatch.setattr("ctypes.CDLL", lambda _: object())
    with pytest.raises(Refused, match="does not exist"):
        connect(f"postgresql://onward@127.0.0.1:{postgres.port}/absent", 30)
    with pytest.raises(LedgerUnavailable):
        connect(f"postgresql://onward@127.0.0.1:{free_port()}/postgres", 30)


@pytest.mark.parametrize(
    ("mode", "size"), [("transaction", 1), ("transaction", 5), ("session", 20)]
)
def test_a_server_recovers_and_takes_work(project, postgres, monkeypatch, mode, size):
    with pgbouncer(postgres, mode, size) as through:
        monkeypatch.setenv("ONWARD_DATABASE_URL", url := through(postgres.new_database()))
        project.workflow(step("a"), step("b", idempotent=True), step("c"), recovery=resuming())
        project.crash_in("b")
        project.serve()
        project.reach("COMPLETED")
        project.cli("run", "flow", "--id", "y", "--detach")
        project.reach("COMPLETED", "y")
        assert [project.effects.count(id) for id in "ac"] == [2, 2]
        assert left_in_session(url) == []


def test_a_step_and_a_check_leave_nothing(project, url, monkeypatch):
    act = Actor(project, monkeypatch)
    act.connect("db", type="postgres", url=url)
    query = f"""
        create table kept (n int); {"insert into kept values (1);" * 8}
        set search_path = other; create temp table scratch (n int); select pg_advisory_lock(1);
        select count(*) from public.kept
    """
    assert act("sql", connection="db", query=query)["rows"] == [{"count": 8}]
    assert left_in_session(url) == []
    assert "by zero" in act.refusal("sql", connection="db", query="prepare p as select; select 1/0")
    assert left_in_session(url) == []

    source = {"type": "postgres", "url": url, "timeout": 30}
    check = "select count(*) = 8 from kept, pg_advisory_lock(2)"
    assert sql.holds(source, check)["holds"]
    assert left_in_session(url) == []


@pytest.mark.parametrize(
    ("mode", "user", "database", "said"),
    [
        ("statement", "onward", "postgres", "statement pooling"),
        ("transaction", "stranger", "postgres", "authentication failed"),
        ("transaction", "onward", "absent", "does not exist"),
        ("transaction", "onward", "postgres?options=-cjit%3Doff", "startup parameter"),
    ],
)
def test_what_the_pool_refuses_is_final(postgres, mode, user, database, said):
    with pgbouncer(postgres, mode) as through, pytest.raises(Refused, match=said):
        connect(through(f"postgresql://{user}@127.0.0.1:{postgres.port}/{database}"), 30)
