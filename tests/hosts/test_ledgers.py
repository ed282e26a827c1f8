"""A ledger in PostgreSQL: reaching it, copying into it, and insisting that there is one."""

import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from harness import approval, step
from postgres_server import PASSWORD, free_port
from site_of_assets import asset

from onward import LedgerUnavailable, Refused
from onward.ledger.backends import connect


@pytest.mark.parametrize(
    ("url", "error", "said"),
    [
        ("postgresql://guarded:wrong-s3cret@{here}/postgres", Refused, "authentication failed"),
        ("postgresql://guarded@{here}/postgres?password=s3cret", Refused, "authentication failed"),
        ("postgresql://guarded@{here}/postgres", Refused, "no password"),
        ("postgres://onward:s3cret@{here}/absent", Refused, '"absent" does not exist'),
        ("postgresql://onward:s3cret@{nowhere}/x", LedgerUnavailable, "refused"),
        ("postgresql://onward:a@s3cret@{here}/x", Refused, "%40"),
        ("postgresql://onward:a/s3cret@{here}/x", Refused, "%2F"),
        ("postgresql://onward:%s3cret@{here}/x", Refused, "to encode"),
        ("postgresql://onward:s3cret@{here}/x?sslmod=require", Refused, "unknown parameter"),
        ("postgresql://onward:s3cret@{here}/x?connect_timeout=5s", Refused, "connect_timeout"),
        ("postgresql://onward:s3cret@{here}/x?sslmode=require", Refused, "does not support SSL"),
        ("postgresql://onward:s3cret/x", Refused, "port is not a number"),
        ("postgresql://onward:${{PASSWORD}}@{here}/x", Refused, "ONWARD_DATABASE_URL"),
        ("mysql://onward:s3cret@{here}/x", Refused, "postgresql://USER"),
        (f"postgresql://guarded:{PASSWORD}@{{here}}/postgres", Refused, "permission denied"),
    ],
)
def test_a_bad_url_is_explained_with_no_password(project, postgres, monkeypatch, url, error, said):
    places = {"here": f"127.0.0.1:{postgres.port}", "nowhere": f"127.0.0.1:{free_port()}"}
    monkeypatch.setenv("ONWARD_DATABASE_URL", url.format(**places))
    with pytest.raises(error, match=said) as raised:
        project.api.list()
    assert "s3cret" not in str(raised.value)
    assert PASSWORD not in str(raised.value)


def test_no_step_inherits_the_ledgers_password(project, postgres, monkeypatch):
    url = postgres.new_database("OWNER guarded").replace("onward@", "guarded@")
    project.write("onward.yaml", f"database: {url}")
    project.workflow({"id": "a", "run": 'echo "${PGPASSWORD-hidden}"'})
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert project.api.run("flow").step("a").output == "hidden"


def test_a_missing_extra_is_named(project):
    project.write("onward.yaml", "database: postgresql://127.0.0.1/x")
    script = "import sys, onward.__main__; sys.modules['psycopg'] = None; onward.__main__.main()"
    argv = [sys.executable, "-c", script, "list"]
    done = subprocess.run(argv, cwd=project.folder, capture_output=True, text=True)
    assert done.returncode == 2
    assert "onward[postgres]" in done.stderr


def test_a_database_in_another_encoding_is_refused(project, postgres, monkeypatch):
    url = postgres.new_database("ENCODING LATIN1 TEMPLATE template0")
    monkeypatch.setenv("ONWARD_DATABASE_URL", url)
    with pytest.raises(Refused, match="needs UTF8"):
        project.api.list()


@pytest.mark.parametrize("ledger", ["postgres"])
def test_any_text_is_stored_and_a_newer_format_is_refused(project):
    text = "100% ? %s $1 \\ ' \0 é"
    asks = approval("ask", message="{{ inputs.text }}")
    project.workflow(asks, inputs={"text": {"type": "string"}}, key="{{ inputs.text }}")
    execution = project.api.run("flow", {"text": text}, id="x")
    assert execution.inputs == {"text": text}
    assert execution.step("ask").message == text.replace("\0", "␀")
    assert project.api.run("flow", {"text": text}).id == "x"
    with pytest.raises(Refused, match="pg_dump"):
        project.api.backup(project.folder / "copy.db")
    project.query("INSERT INTO migrations VALUES (999)")
    with pytest.raises(Refused, match="newer release"):
        project.api.list()


def test_a_queued_execution_is_announced(project, postgres, monkeypatch):
    monkeypatch.setenv("ONWARD_DATABASE_URL", url := postgres.new_database())
    project.workflow(step("a"))
    with closing(connect(url, 60)) as listener:
        assert not listener.hear_of_queue(0)
        project.api.run("flow", detach=True)
        assert listener.hear_of_queue(60)


def everything_in(project):
    api = project.api
    executions = [api.show(execution.id) for execution in api.list()]
    tokens = project.cli("tokens", "list", "--json").json
    return executions, api.audit(), api.inbox(), api.assets.status(), tokens


def test_a_copy_has_everything_and_goes_on(project, site, postgres, monkeypatch):
    url = postgres.new_database()
    assert "no SQLite ledger" in project.cli("ledger", "copy", url, code=2).stderr
    project.workflow(step("a", forEach=[1, "é\t\\N"]), step("b"))
    site.declare(asset("one"))
    site.api.reconcile()
    project.token()
    engine = project.run_into("b")
    assert "stop it first" in project.cli("ledger", "copy", url, code=2).stderr
    engine.kill_everything()
    project.release("b")
    before = everything_in(project)
    project.cli("ledger", "copy", url)
    assert "in use already" in project.cli("ledger", "copy", url, code=2).stderr
    monkeypatch.setenv("ONWARD_DATABASE_URL", url)
    assert everything_in(project) == before
    assert project.api.retry("x").status == "COMPLETED"
    assert project.api.run("flow", id="y", detach=True).status == "QUEUED"
    assert project.effects == ["a[0]", "a[1]", "b", "b"]


def test_a_copy_names_what_it_leaves_behind_or_what_hides_its_source(
    project, postgres, monkeypatch
):
    make = {"id": "make", "run": 'touch "$ONWARD_ARTIFACTS/file"'}
    for id, steps in {"done": [make], "bare": [approval("a")], "x": [make, approval("a")]}.items():
        project.workflow(*steps)
        project.api.run("flow", id=id)
    monkeypatch.setenv("ONWARD_DATABASE_URL", url := postgres.new_database())
    assert "unset ONWARD_DATABASE_URL" in project.cli("ledger", "copy", url, code=2).stderr
    monkeypatch.delenv("ONWARD_DATABASE_URL")
    assert "finish them on this host: x.\n" in project.cli("ledger", "copy", url).stderr


@pytest.mark.parametrize("ledger", ["sqlite", "postgres"])
def test_require_existing_ledger(project, ledger):
    project.write("onward.yaml", "requireExistingLedger: true")
    project.workflow(step("a"))
    for command in (("run", "flow", "--id", "x"), ("serve",), ("list",)):
        assert "onward ledger create" in project.cli(*command, code=2).stderr
    project.cli("ledger", "create")
    project.api.run("flow", id="x")
    shutil.rmtree(project.folder / ".onward")
    project.cli("run", "flow", "--id", "x", code=2 if ledger == "sqlite" else 0)
    assert project.effects == ["a"]
