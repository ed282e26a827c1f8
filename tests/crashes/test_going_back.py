"""A ledger that is gone, replaced or gone back in time starts nothing."""

import json
import os
import shutil
import signal
import time

import httpx2
import pytest
from harness import approval, mostly_long, resuming, step, until
from site_of_assets import asset, entry

from onward import LedgerUnavailable


def ledger_of(project, suffix=""):
    return project.folder / f".onward/ledger.db{suffix}"


def put_in_place(project, backup):
    for suffix in ("-wal", "-shm"):
        ledger_of(project, suffix).unlink(missing_ok=True)
    shutil.copy(project.folder / backup, project.folder / "copy")
    os.replace(project.folder / "copy", ledger_of(project))


def restore(project, backup):
    until(lambda: project.start("restore", backup).code == 0, "the keeper to be gone")


def assert_is_held(project):
    before = project.effects
    assert "onward ledger confirm" in project.cli("run", "flow", code=75).stderr
    project.cli("run", "flow", "--detach", code=75)
    assert "onward ledger confirm" in project.cli("list").stderr
    assert project.effects == before
    assert [note.type for note in project.api.inbox()].count("ledger.went_back") == 1


def remove_state_folder(project):
    """In one go, since a keeper may still be writing to it."""
    removed = (project.folder / ".onward").rename(project.folder / "removed")
    shutil.rmtree(removed, ignore_errors=True)


@pytest.mark.parametrize(
    "harm",
    [
        remove_state_folder,
        lambda project: ledger_of(project).unlink(),
        lambda project: ledger_of(project, "-wal").unlink(),
        lambda project: put_in_place(project, "backup.db"),
    ],
    ids=["state folder", "ledger", "WAL", "replaced"],
)
def test_a_server_whose_ledger_is_taken_away_stops(project, harm):
    project.workflow(step("tick"), triggers=[{"schedule": "* * * * * *"}])
    server = project.serve()
    project.wait_for("tick")
    project.cli("backup", "backup.db")
    server.send(signal.SIGSTOP)
    harm(project)
    server.send(signal.SIGCONT)
    assert server.code == 75
    assert "removed" in server.stderr


def test_removing_the_whole_state_folder_gives_a_fresh_start(project):
    project.workflow(step("a"))
    project.cli("run", "flow", "--id", "x")
    shutil.rmtree(project.folder / ".onward")
    project.cli("run", "flow", "--id", "x")
    assert project.effects == ["a", "a"]


@pytest.mark.parametrize(
    "harm",
    [
        lambda project: [ledger_of(project, s).write_bytes(b"") for s in ("", "-wal")],
        lambda project: [ledger_of(project, s).unlink() for s in ("", "-wal", "-shm")],
        lambda project: ledger_of(project, "-wal").unlink(),
        lambda project: os.truncate(wal := ledger_of(project, "-wal"), wal.stat().st_size - 5000),
    ],
    ids=["emptied", "removed", "no WAL", "cut WAL"],
)
def test_a_ledger_that_has_lost_commits_starts_nothing(project, harm):
    project.workflow(step("a"), step("b"), recovery=resuming())
    project.cli("ledger", "create")
    project.crash_in("b")
    harm(project)
    assert_is_held(project)
    project.start("recover").process.wait()
    assert project.effects == ["a", "b"]
    project.cli("ledger", "confirm")
    project.cli("recover")
    assert project.effects == ["a", "b"]
    project.cli("run", "flow")


@pytest.mark.parametrize("put_back", mostly_long([restore, put_in_place]))
def test_after_a_restore_each_unfinished_step_is_in_doubt(project, put_back):
    later = [step("charge"), step("note", idempotent=True), step("each", forEach=[1])]
    project.workflow(step("first"), approval("ask"), *later, recovery=resuming())
    project.cli("run", "flow", "--id", "x", code=3)
    project.cli("run", "flow", "--id", "queued", "--detach")
    project.cli("backup", "backup.db")
    project.cli("approve", "x")
    done = project.effects
    put_back(project, "backup.db")
    assert_is_held(project)
    project.cli("approve", "x", code=75)
    assert "are forgotten" in project.cli("ledger", "confirm").stderr
    project.cli("ledger", "confirm", code=2)
    assert set(project.statuses("queued").values()) == {"INTERRUPTED", "PENDING"}
    project.cli("approve", "x", code=3)
    project.cli("recover")
    assert project.effects == done
    execution = project.api.show("x")
    assert (execution.status, execution.reason) == ("INTERRUPTED", "ledger_went_back")
    assert project.api.preview_retry("x").repeats == ("charge", "each")
    project.cli("resolve", "x", "charge", code=3)
    assert project.effects == done
    project.cli("retry", "x")
    assert project.effects == [*done, "note", "each[0]"]


def test_a_verify_is_asked_with_the_key_that_the_forgotten_attempt_had(project):
    verify = 'grep -qx "$ONWARD_IDEMPOTENCY_KEY" keys-charge && echo true || echo false'
    project.workflow(
        approval("ask"), step("charge", verify=verify, idempotencyKey="k-{{ execution.id }}")
    )
    project.cli("run", "flow", "--id", "x", code=3)
    project.cli("backup", "backup.db")
    project.cli("approve", "x")
    restore(project, "backup.db")
    project.cli("ledger", "confirm")
    project.cli("approve", "x", code=3)
    project.cli("retry", "x")
    assert project.effects == ["charge"]


def test_restore_keeps_the_old_ledger_and_refuses_what_would_harm_it(project):
    project.workflow(step("a"))
    engine = project.run_into("a")
    project.cli("backup", "backup.db")
    assert "an engine is using" in project.cli("restore", "backup.db", code=2).stderr
    engine.kill_engine()
    assert "steps still run" in project.cli("restore", "backup.db", code=2).stderr
    project.release("a")
    project.reach("COMPLETED")
    project.write("notes.txt", "not a ledger at all " * 100)
    until(lambda: "not a ledger" in project.cli("restore", "notes.txt", code=2).stderr)
    assert "not a file" in project.cli("restore", "missing.db", code=2).stderr
    assert project.api.show("x").status == "COMPLETED"
    kept = project.api.restore(project.folder / "backup.db")
    with pytest.raises(LedgerUnavailable):
        project.api.run("flow")
    project.write("onward.yaml", f"database: sqlite:///{kept}")
    assert project.api.show("x").status == "COMPLETED"


def test_a_held_server_stays_up_and_goes_on_without_catching_up(project, site):
    triggers = [{"schedule": "* * * * * *", "catchUp": "all"}]
    project.workflow(step("tick"), triggers=triggers)
    project.workflow(step("load"), name="load")
    site.declare(asset("a", onDrift=[entry(sync={"workflow": "load"})]), asset("b"))
    site.touch("out-a")
    token, server = project.token(), project.serve()
    project.wait_for("tick")
    project.cli("backup", "backup.db")
    project.wait_for("tick", len(project.effects) + 2)
    server.kill_everything()
    restore(project, "backup.db")
    before, address = {e.id for e in project.api.list()}, project.serve().address
    with httpx2.Client(base_url=address, trust_env=False, timeout=90) as client:
        client.headers["Authorization"] = f"Bearer {token}"
        until(lambda: client.get("/healthz").status_code == 503)
        assert client.post("/api/v1/executions", json={"workflow": "flow"}).status_code == 503
        assert {e.id for e in project.api.list()} == before
        confirmed_at = time.time()
        assert client.post("/api/v1/ledger/confirm").status_code == 200
        until(lambda: client.get("/healthz").status_code == 200)
    new = until(lambda: [e for e in project.api.list() if e.id not in before and not e.asset])
    assert min(e.scheduled_at.timestamp() for e in new) > confirmed_at
    assert site.status("a").suspended and not site.status("b").suspended


def test_a_sync_that_is_a_flow_counts_as_one_that_may_have_had_effects(project, site):
    project.workflow(step("a"))
    project.workflow({"id": "load", "type": "flow", "call": "jobs:load"}, name="load")
    site.declare(asset("a", onDrift=[entry(sync={"workflow": "load"})]))
    project.cli("run", "flow")
    project.cli("backup", "backup.db")
    restore(project, "backup.db")
    project.cli("ledger", "confirm")
    assert site.status("a").suspended


@pytest.mark.both_ledgers
@pytest.mark.postgres
def test_a_database_that_lacks_this_hosts_last_commits_is_held(project):
    project.workflow(step("a"))
    project.cli("run", "flow")
    project.query("UPDATE commit_counts SET commits = commits - 1")
    assert_is_held(project)
    project.cli("ledger", "confirm")
    project.cli("run", "flow")


def test_a_server_keeps_its_state_when_the_link_to_its_project_moves(project):
    for release in ("one", "two"):
        flow = {"name": "flow", "steps": [{"id": "a", "run": f"echo {release}"}]}
        project.write(f"{release}/workflows/flow.yaml", json.dumps(flow))
    (current := project.folder / "current").symlink_to("one")
    token = project.cli("tokens", "create", "t", "--role", "admin", "--project", "current").stdout
    server = project.serve("--project", "current")
    assert "Set stateDir" in server.stderr
    (project.folder / "next").symlink_to("two")
    os.replace(project.folder / "next", current)
    headers = {"Authorization": f"Bearer {token.strip()}"}
    with httpx2.Client(
        base_url=f"{server.address}/api/v1", headers=headers, trust_env=False, timeout=90
    ) as api:
        assert api.post("/executions", json={"workflow": "flow", "id": "x"}).status_code == 202
        until(lambda: api.get("/executions/x").json()["status"] == "COMPLETED")
        assert api.get("/executions/x/logs?step=a").text == "two\n"
    assert not (project.folder / "two/.onward").exists()


def test_a_backup_is_held_under_another_name_too(project):
    project.workflow(approval("ask"), step("charge"))
    project.cli("run", "flow", "--id", "x", code=3)
    project.cli("backup", "backup.db")
    project.cli("approve", "x")
    project.write("onward.yaml", "database: sqlite:///backup.db")
    project.cli("approve", "x", code=75)
    assert project.effects == ["charge"]


def test_forgotten_items_start_with_no_artifacts_and_a_resolved_finally_stays_done(project):
    each = {"id": "each", "run": 'echo row >> "$ONWARD_ARTIFACTS/rows"', "forEach": [1]}
    steps = step("charge"), each | {"idempotent": True}
    project.workflow(*steps, **{"finally": [step("mail")]}, onFailure=[step("alarm")])
    project.cli("run", "flow", "--id", "x", "--detach")
    project.cli("backup", "backup.db")
    project.cli("run", "flow", "--id", "x")
    restore(project, "backup.db")
    project.cli("ledger", "confirm")
    assert "'mail'" in project.cli("resolve", "x", "charge", code=3).stderr
    project.cli("resolve", "x", "mail")
    assert project.effects == ["charge", "mail"]
    with open(project.api.show("x").step("each[0]").artifacts[0]) as rows:
        assert rows.read() == "row\n"


def test_a_resolve_runs_nothing_that_a_forgotten_retry_may_have_run(project):
    charge = step("charge", forEach={"items": [1, 2], "tolerateFailures": 1})
    items = {"items": "{{ steps.charge.output }}", "key": "key"}
    project.workflow(charge, step("receipt", forEach=items, when="item.status == 'COMPLETED'"))
    project.flag("fail", "charge[1]").touch()
    project.cli("run", "flow", "--id", "x", code=1)
    project.cli("backup", "backup.db")
    project.flag("fail", "charge[1]").unlink()
    project.cli("retry", "x")
    restore(project, "backup.db")
    project.cli("ledger", "confirm")
    assert (
        "'receipt[1]'"
        in project.cli("resolve", "x", "charge[1]", "--output", "null", code=1).stderr
    )
    assert project.effects.count("receipt[1]") == 1
    assert project.api.preview_retry("x").repeats == ("receipt[1]",)


def test_a_cancel_on_a_held_ledger_stands(project):
    project.workflow(approval("ask"), **{"finally": [step("mail")]})
    project.cli("run", "flow", "--id", "x", code=3)
    project.cli("backup", "backup.db")
    restore(project, "backup.db")
    project.cli("recover", code=75)
    project.cli("cancel", "x")
    project.cli("ledger", "confirm")
    project.cli("recover")
    assert (project.api.show("x").status, project.effects) == ("CANCELLED", [])


def test_a_follower_begins_in_doubt_however_much_is_pruned_after_a_restore(project):
    project.workflow(approval("ok"))
    project.workflow(step("pay"), name="next", triggers=[{"after": "flow"}])
    project.api.run("flow", id="x")
    project.cli("backup", "backup.db")
    restore(project, "backup.db")
    project.cli("ledger", "confirm")
    project.api.retry("x")
    project.query("UPDATE audit SET at = at - 100")
    project.query("UPDATE executions SET created_at = created_at - 100")
    project.cli("prune", "--older-than", "1m")
    project.api.approve("x")
    assert [one.reason for one in project.api.list(workflow="next")] == ["ledger_went_back"]
