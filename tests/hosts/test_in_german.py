"""A real PostgreSQL whose messages are in German."""

from contextlib import closing

import pytest
from postgres_server import PASSWORD, postgres_server

from onward import LedgerUnavailable, Refused
from onward.actions.databases import Missing, Unanswered, fetch
from onward.ledger.backends import connect

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def german():
    with postgres_server("de_DE") as server:
        server.run("CREATE DATABASE private")
        server.run("REVOKE CONNECT ON DATABASE private FROM PUBLIC")
        server.run("CREATE DATABASE crowded CONNECTION LIMIT 0")
        server.run("CREATE DATABASE closed ALLOW_CONNECTIONS false")
        server.run(f"CREATE ROLE locked PASSWORD '{PASSWORD}'")
        yield server


@pytest.mark.parametrize(
    ("login", "database", "error", "said"),
    [
        ("guarded:wrong", "postgres", Refused, "Passwort-Authentifizierung"),
        ("guarded", "postgres", Refused, "no password"),
        ("onward", "absent", Refused, "existiert nicht"),
        ("onward", "postgres?options=-cjit%3Dmaybe", Refused, "erfordert"),
        (f"locked:{PASSWORD}", "postgres", Refused, "Einloggen"),
        (f"guarded:{PASSWORD}", "private", Refused, "keine Berechtigung"),
        (f"guarded:{PASSWORD}", "crowded", LedgerUnavailable, "zu viele Verbindungen"),
        ("onward", "closed", LedgerUnavailable, "keine Verbindungen"),
    ],
)
def test_a_refusal_is_final_and_a_busy_server_is_not(german, login, database, error, said):
    with pytest.raises(error, match=said):
        connect(f"postgresql://{login}@127.0.0.1:{german.port}/{database}", 30)


def test_a_refusal_exits_with_2_unless_the_ledger_has_worked(german, project, monkeypatch):
    url = german.new_database().replace("onward@", f"guarded:{PASSWORD}@")
    with closing(connect(url, 30)) as database:
        german.run(f"REVOKE CONNECT ON DATABASE {url.rpartition('/')[2]} FROM PUBLIC")
        with pytest.raises(LedgerUnavailable):
            database.another()
    monkeypatch.setenv("ONWARD_DATABASE_URL", url)
    assert "keine Berechtigung" in project.cli("list", code=2).stderr


@pytest.mark.parametrize(
    ("query", "error", "said"),
    [
        ("select 1 from nope", Missing, "existiert nicht"),
        ("select 1 from no.nope", Missing, "existiert nicht"),
        ("select 'nope'::regclass", Missing, "existiert nicht"),
        ("select nope from pg_class", Unanswered, "existiert nicht"),
        ("select nope.oid from pg_class", Unanswered, "FROM-Klausel"),
        ("select pg_class.oid from pg_class c", Unanswered, "FROM-Klausel"),
    ],
)
def test_a_missing_table_is_told_from_a_mistake(german, query, error, said):
    with pytest.raises(error, match=said):
        fetch({"type": "postgres", "url": german.url, "timeout": 30}, query)
