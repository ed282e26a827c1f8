"""Trouble that does not stop an engine is still told."""

import os
import subprocess
import time
from contextlib import suppress

import httpx2
import pytest
from harness import approval, resuming, step, until
from site_of_assets import asset

YEAR = 365 * 86400


def health_of(server):
    return httpx2.get(f"{server.address}/healthz", trust_env=False, timeout=90).status_code


def notes(project, type):
    return [note for note in project.api.inbox() if note.type == type]


@pytest.mark.both_ledgers
@pytest.mark.long
def test_a_clock_that_was_ahead_is_told_of_and_can_be_set_right(project, site):
    project.workflow(step("tick"), triggers=[{"schedule": "* * * * * *"}])
    site.declare(asset("a", interval="1s"))
    server = project.serve()
    project.wait_for("tick")
    site.wait_until_ready()
    project.cli("ledger", "reset-clock", code=2)
    server.kill_everything()
    project.query("UPDATE schedules SET served_until = ?", time.time() + YEAR)
    project.query("UPDATE assets SET evaluated_at = ?", time.time() + YEAR)
    server = project.serve()
    until(lambda: health_of(server) == 503)
    (note,) = notes(project, "engine.trouble")
    assert note.reason == "clock_set_back" and "onward ledger reset-clock" in note.message
    ticks = len(project.effects)
    site.forget_trace()
    project.cli("ledger", "reset-clock")
    project.wait_for("tick", ticks + 2)
    site.wait_for("evaluate a")
    until(lambda: health_of(server) == 200)


@pytest.mark.long
def test_a_frozen_keeper_fails_the_health_check_until_it_goes_on(project):
    project.workflow(step("a"))
    project.cli("run", "flow", "--id", "x", "--detach")
    server = project.run_into("a", command=["serve"])
    (keeper := server.keeper()).suspend()
    until(lambda: health_of(server) == 503)
    assert [note.reason for note in notes(project, "engine.trouble")] == ["keeper_stalled"]
    keeper.resume()
    until(lambda: health_of(server) == 200)


def test_each_kill_is_audited(project):
    project.workflow(step("a", timeout="100ms"))
    project.hold("a")
    project.cli("run", "flow", "--id", "x", code=1)
    assert [(e.step, e.reason) for e in project.events("step.killed")] == [("a", "timeout")]


def test_an_artifact_that_has_shrunk_counts_as_missing(project):
    make = {"id": "make", "run": 'seq 1000 > "$ONWARD_ARTIFACTS/rows"'}
    project.workflow(make, step("load", idempotent=True), recovery=resuming())
    project.crash_in("load")
    os.truncate(project.api.show("x").step("make").artifacts[0], 0)
    project.start("recover").process.wait()
    assert project.api.show("x").reason == "artifacts_missing"
    assert project.api.preview_retry("x").missing_artifacts == ("make",)
    assert "retry x --from make" in project.cli("show", "x").stdout


def test_those_told_of_an_interruption_or_an_approval_hear_that_it_is_settled(project):
    told = "{url: 'json://127.0.0.1:9', events: [%s]}"
    channels = {"a": "execution.interrupted", "b": "approval.requested", "c": "execution.failed"}
    lines = ", ".join(f"{name}: {told % type}" for name, type in channels.items())
    project.workflow(step("a"))
    project.workflow(approval("ask"), name="asking")
    project.cli("run", "asking", "--id", "y", code=3)
    project.run_into("a").kill_engine()
    project.reach("INTERRUPTED")
    project.write("onward.yaml", f"notify: {{channels: {{{lines}}}}}")
    project.release("a")
    project.reach("COMPLETED")
    project.cli("cancel", "y")
    sql = "SELECT channel, type, execution FROM outbox JOIN notifications ON number = notification"
    assert sorted(project.query(f"{sql} WHERE type <> 'channel.failed'")) == [
        ("a", "execution.settled", "x"),
        ("b", "approval.withdrawn", "y"),
    ]


@pytest.mark.both_ledgers
def test_pruning_removes_the_definitions_that_nothing_uses(project):
    project.workflow(step("old"))
    project.api.run("flow")
    project.workflow(approval("kept"))
    project.api.run("flow", id="x")
    project.api.prune(older_than="0s")
    ((content,),) = project.query("SELECT content FROM definitions")
    assert "kept" in content
    project.workflow(step("old"))
    assert project.api.run("flow").status == "COMPLETED"


@pytest.fixture
def small_disk(project):
    (folder := project.folder / ".onward").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user may not mount a file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_can_be_pruned(project, small_disk):
    project.workflow({"id": "a", "run": 'head -c 1000000 /dev/zero > "$ONWARD_ARTIFACTS/f"'})
    for _ in range(3):
        project.cli("run", "flow")
    with suppress(OSError), open(small_disk / "filler", "wb", buffering=0) as filler:
        while filler.write(bytes(4096)):
            pass
    project.cli("run", "flow", code=75)
    assert "Pruned 3" in project.cli("prune", "--older-than", "0s").stderr
    project.cli("run", "flow")


def test_a_tick_that_ran_while_the_clock_was_ahead_does_not_run_again(project):
    project.workflow(step("tick"), triggers=[{"schedule": "* * * * * *", "catchUp": "all"}])
    server = project.serve()
    project.wait_for("tick", 2)
    server.kill_everything()
    first = project.api.list()[-1].scheduled_at.timestamp()
    project.query("UPDATE schedules SET served_until = ?", first - 0.5)
    project.serve()
    until(lambda: "already_ran" in [note.reason for note in notes(project, "schedule.skipped")])
    ticks = [execution.scheduled_at for execution in project.api.list()]
    assert len(ticks) == len(set(ticks))
