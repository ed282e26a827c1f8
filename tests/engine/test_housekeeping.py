"""Pruning, backups, and ledgers from earlier releases."""

import os
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest
from harness import ONWARD, approval, resuming, step, until

from onward.engine import pruner
from onward.errors import OnwardError, Refused
from onward.ledger.migrate import MIGRATIONS

pytestmark = pytest.mark.both_ledgers

KEEP = {"id": "keep", "run": 'echo evidence | tee "$ONWARD_ARTIFACTS/file"'}


def query(file, sql):
    with closing(sqlite3.connect(file, timeout=60)) as database, database:
        return database.execute(sql).fetchall()


def file_of(project):
    return project.folder / ".onward/ledger.db"


def artifacts(project):
    walked = os.walk(project.folder / ".onward")  # unlike a glob, it minds no folder going away
    return [Path(folder, "file") for folder, _, names in walked if "file" in names]


def statuses(project):
    return {execution.id: execution.status for execution in project.api.list()}


def test_prune_removes_the_finished_and_never_the_unfinished(project):
    project.workflow(KEEP, step("a"))
    project.workflow(KEEP, approval("ok"), name="asking")
    project.api.run("flow", id="completed")
    project.flag("fail", "a").touch()
    project.api.run("flow", id="failed")
    project.flag("fail", "a").unlink()
    for id in ("waiting", "cancelled"):
        project.api.run("asking", id=id)
    project.api.cancel("cancelled")
    project.crash_in("a", command=("run", "flow", "--id", "interrupted"))
    project.api.run("flow", id="queued", detach=True)
    engine = project.run_into("a", command=("run", "flow", "--id", "running"))
    finished = ["completed", "failed", "cancelled"]
    assert project.api.prune(older_than="1h") == []
    assert project.cli("prune", "--older-than", "0", "--dry-run").stdout.split() == finished
    assert len(artifacts(project)) == 6
    assert project.cli("prune", "--older-than", "0", "--json").json == {"pruned": finished}
    assert set(statuses(project)) == {"waiting", "interrupted", "queued", "running"}
    assert len(artifacts(project)) == 3
    assert {event.execution for event in project.api.audit()} == {None, *statuses(project)}
    assert "Pruned 3 " in project.api.audit(type="ledger.pruned")[0].message
    project.release("a")
    assert engine.code == 0
    assert project.api.approve("waiting").status == "COMPLETED"


def test_a_pruned_id_or_key_never_runs_again(project):
    project.workflow(step("a"))
    project.workflow(step("b"), name="keyed", key="march")
    project.api.run("flow", id="x")
    project.api.run("flow")
    project.api.run("keyed")
    assert len(project.api.prune(older_than="0")) == 3
    for name, id in (("flow", "x"), ("keyed", None)):
        with pytest.raises(Refused, match="was COMPLETED and has been pruned"):
            project.api.run(name, id=id)
    assert project.effects == ["a", "a", "b"]
    assert project.query("SELECT count(*) FROM pruned") == [(2,)]


def test_prune_needs_an_age(project):
    assert "--older-than 90d" in project.cli("prune", code=2).stderr
    with pytest.raises(Refused, match="needs a unit"):
        project.api.prune(older_than="90")


def test_a_folder_that_cannot_be_removed_holds_up_no_other(project, monkeypatch):
    project.workflow(KEEP)
    for _ in range(3):
        project.api.run("flow")
    first, remove_tree = str(min(artifacts(project))), pruner.remove_tree

    def refuse_the_first(folder):
        if first.startswith(folder):
            raise PermissionError(13, "Permission denied")
        remove_tree(folder)

    with monkeypatch.context() as patch, pytest.raises(OnwardError, match="Permission denied"):
        patch.setattr(pruner, "remove_tree", refuse_the_first)
        project.api.prune(older_than="0")
    assert [str(file) for file in artifacts(project)] == [first]
    project.api.prune(older_than="0")
    assert artifacts(project) == []


def test_an_unsent_notification_is_kept_for_as_long_as_its_channel(project):
    project.write("onward.yaml", "notify: {channels: {ops: {url: '${NOT_SET}'}}}")
    project.workflow({"id": "a", "run": "false"})
    project.api.run("flow")
    until(lambda: project.api.audit(type="channel.failed"), "the failure")
    project.api.prune(older_than="0")
    assert project.api.inbox()[0].type == "execution.failed"
    (project.folder / "onward.yaml").unlink()
    project.api.prune(older_than="0")
    assert [note.type for note in project.api.inbox()] == ["channel.failed"]


def test_a_server_prunes_by_retention(project):
    project.write("onward.yaml", "retention: 1s")
    project.workflow(KEEP)
    project.workflow(approval("ok"), name="asking")
    project.api.run("asking", id="waiting")
    project.serve()
    project.api.run("flow", detach=True)
    until(lambda: len(statuses(project)) == 1 and not artifacts(project), "pruning")
    assert statuses(project) == {"waiting": "AWAITING_APPROVAL"}


@pytest.mark.sqlite
def test_a_backup_of_a_ledger_in_use_can_be_restored(project):
    project.workflow(step("a"), step("b"))
    project.workflow(
        {"id": "a", "run": "true"}, name="busy", triggers=[{"schedule": "* * * * * *"}]
    )
    project.api.run("flow", id="x", detach=True)
    server = project.run_into("b", command=["serve"])
    project.cli("backup", "copy.db")
    server.kill_everything()
    copy = project.folder / "copy.db"
    assert copy.stat().st_mode & 0o777 == 0o600
    assert query(copy, "PRAGMA integrity_check") == [("ok",)]
    assert len(project.api.audit(type="ledger.backed_up")) == 1
    shutil.rmtree(project.folder / ".onward")
    (project.folder / ".onward").mkdir()
    shutil.copy(copy, file_of(project))
    assert project.statuses() == {"a": "COMPLETED", "b": "INTERRUPTED"}
    project.release("b")
    assert project.api.retry("x", force=True).status == "COMPLETED"
    assert project.effects == ["a", "b", "b"]


@pytest.mark.sqlite
def test_a_backup_that_cannot_be_made_leaves_nothing(project):
    with pytest.raises(Refused, match="has no ledger yet"):
        project.api.backup(project.folder / "copy.db")
    project.workflow(KEEP)
    project.api.run("flow")
    before = sorted(project.folder.iterdir())
    with pytest.raises(Refused, match="exists; name a new file"):
        project.api.backup(file_of(project))
    with pytest.raises(Refused, match="No such file or directory"):
        project.api.backup(project.folder / "nowhere/copy.db")
    assert sorted(project.folder.iterdir()) == before


@pytest.mark.parametrize("format", [1, 2])
@pytest.mark.sqlite
def test_a_ledger_of_an_earlier_format_is_carried_on(project, format):
    project.workflow(step("a"), step("b"))
    project.flag("fail", "b").touch()
    project.api.run("flow", id="x")
    project.flag("fail", "b").unlink()
    history, inbox, old = project.api.audit(), project.api.inbox(), project.folder / "old.db"
    schema = "SELECT name, sql FROM sqlite_schema WHERE name <> 'migrations' ORDER BY name"
    current = query(file_of(project), schema)
    with closing(sqlite3.connect(old, isolation_level=None)) as database:
        for file in MIGRATIONS[:format]:
            database.executescript(file.read_text().replace("{serial}", "INTEGER PRIMARY KEY"))
        database.execute("ATTACH ? AS new", [str(file_of(project))])
        for (table,) in query(old, "SELECT name FROM sqlite_schema WHERE type = 'table'"):
            columns = ", ".join(f'"{row[1]}"' for row in query(old, f"PRAGMA table_info({table})"))
            database.execute(f"INSERT INTO main.{table} SELECT {columns} FROM new.{table}")
        database.execute("CREATE TABLE migrations (version INTEGER PRIMARY KEY)")
        database.execute(f"INSERT INTO migrations SELECT * FROM new.migrations LIMIT {format}")
    old.rename(file_of(project))
    for count in project.folder.glob(".onward/commits-*"):
        count.unlink()  # those releases kept none
    assert project.api.audit() == history
    assert [note.message for note in project.api.inbox()] == [note.message for note in inbox]
    assert query(file_of(project), schema) == current
    assert project.api.retry("x", force=True).status == "COMPLETED"
    assert project.effects == ["a", "b", "b"]
    assert project.api.prune(older_than="0") == ["x"]


def test_a_short_chosen_id_is_remembered_even_if_its_uid_begins_with_it(project):
    project.workflow(step("a"))
    with patch("os.urandom", lambda count: b"\x55" * count):
        project.api.run("flow", id="5", detach=True)
    project.api.cancel("5")
    project.api.prune(older_than="0")
    project.api.prune(older_than="0")
    with pytest.raises(Refused, match="pruned"):
        project.api.run("flow", id="5")


@pytest.mark.sqlite
def test_a_follower_that_a_restore_may_have_forgotten_waits_for_a_person(project):
    project.workflow(step("a"))
    project.workflow(step("b"), name="next", triggers=[{"after": "flow"}])
    project.workflow(step("c"), name="last", triggers=[{"after": "next"}])
    api = project.api
    api.run("flow", id="x", detach=True)
    api.backup(backup := project.folder / "backup.db")
    api.run("flow", id="x")
    api.restore(backup)
    api.confirm_ledger()
    api.resolve("x", "a")
    api.run("flow", id="later")
    followers = [(one.status, one.reason) for one in api.list(workflow="next")]
    assert followers == [("QUEUED", None), ("INTERRUPTED", "ledger_went_back")]
    api.resolve(api.list(workflow="next")[-1].id, "b")
    assert [one.reason for one in api.list(workflow="last")] == ["ledger_went_back"]


@pytest.mark.long
def test_a_definition_that_is_pruned_between_two_calls_of_it_is_stored_again(project):
    shop = """
        import os, signal, onward
        @onward.step(idempotent=True)
        def look():
            if not os.path.exists("again"):
                open("again", "w").close()
                os.kill(os.getpid(), signal.SIGTERM)
        @onward.flow
        def main():
            look()
            onward.approval("Go on?")
    """
    project.write("shop.py", shop)
    prune = f"test ! -e again || {shlex.join(ONWARD)} prune --older-than 90d"
    project.workflow(
        {"id": "first", "idempotent": True, "run": prune},
        {"id": "f", "type": "flow", "call": "shop:main"},
        recovery=resuming("RESUME_FROM_START"),
    )
    project.start("run", "flow", "--id", "x").code  # noqa: B018
    project.start("recover").code  # noqa: B018
    project.cli("approve", "x")
    assert len(project.events("execution.auto_resume")) == 1
