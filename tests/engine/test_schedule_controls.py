"""Pauses, deadlines, the `after` trigger and the heartbeat, under real servers."""

import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from harness import approval, resuming, step, until

from onward import Refused
from onward.definitions.times import parse_time

pytestmark = pytest.mark.both_ledgers
long = pytest.mark.long

EACH_SECOND = {"schedule": "* * * * * *", "catchUp": "all", "overlap": "allow"}
YEAR = datetime.now(UTC).year


def runs(project, name="flow"):
    return project.api.list(workflow=name)[::-1]


def served(project):
    server = project.serve()
    until(lambda: project.query("SELECT 1 FROM schedules"), "the schedules to be served")
    return server


def outlast(seconds):
    later = time.time() + seconds
    until(lambda: time.time() > later)


@long
def test_paused_ticks_are_never_caught_up_though_the_server_was_down(project):
    project.workflow(step("a"), triggers=[EACH_SECOND])
    server = served(project)
    project.cli("pause", "flow", "--reason", "repairs")
    since = time.time()
    until(lambda: project.api.audit(type="schedule.skipped"), "a skipped tick")
    server.kill_everything()
    outlast(2)
    end = time.time()
    project.cli("unpause", "flow")
    assert "is not paused" in project.cli("unpause", "flow", code=2).stderr
    project.serve()
    until(lambda: any(e.scheduled_at.timestamp() > end for e in runs(project)), "a later tick")
    assert not [e for e in runs(project) if since <= e.scheduled_at.timestamp() <= end]
    assert {event.reason for event in project.api.audit(type="schedule.skipped")} == {"paused"}
    assert not [note for note in project.api.inbox() if note.type == "schedule.skipped"]


@long
def test_a_pause_holds_other_triggers_until_its_end_but_not_a_person(project):
    project.workflow(step("a"), name="first")
    project.workflow(step("b"), triggers=[{"after": "first"}])
    project.api.pause("flow")
    project.serve()
    project.api.run("first")
    assert project.api.run("flow").status == "COMPLETED"
    held = runs(project)[0]
    assert (held.trigger, held.status) == ("after", "QUEUED")
    end = project.api.pause("flow", until="2s").until
    assert project.reach("COMPLETED", held.id).started_at >= end


@pytest.mark.sqlite
@pytest.mark.parametrize("end", ["2020-01-01", "soon", "0", "-1h", "", "99999999d"])
def test_a_pause_with_a_bad_end_is_refused(project, end):
    project.workflow(step("a"))
    with pytest.raises(Refused):
        project.api.pause("flow", until=end)
    assert project.api.audit(type="workflow.paused") == []


@long
def test_a_late_tick_is_told_once_over_a_restart(project):
    for name, catch_up in {"slow": "latest", "never": "none", "prompt": "none"}.items():
        trigger = {"schedule": "@yearly", "expectBy": "1s", "catchUp": catch_up}
        project.workflow(
            approval("ok") if name == "slow" else step("a"), name=name, triggers=[trigger]
        )
    project.workflow(step("b"), name="clock", triggers=[EACH_SECOND])
    server = served(project)
    until(lambda: len(project.query("SELECT 1 FROM schedules")) == 4)
    server.kill_everything()
    project.query(
        "UPDATE schedules SET served_until = ?, served_since = 0"
        " WHERE workflow IN ('slow', 'never')",
        parse_time(f"{YEAR - 1}-06-01"),
    )
    for _ in range(2):
        enough, server = len(runs(project, "clock")) + 4, project.serve()
        until(lambda enough=enough: len(runs(project, "clock")) >= enough)
        server.kill_everything()
    late = project.api.audit(type="schedule.late")
    assert sorted(event.reason for event in late) == ["never_started", "not_completed"]
    assert len([note for note in project.api.inbox() if note.type == "schedule.late"]) == 2


@long
def test_a_deadline_passes_while_a_step_runs(project):
    project.workflow(step("a"), triggers=[{"schedule": "*/3 * * * * *", "expectBy": "1s"}])
    project.workflow(step("b"), name="prompt", triggers=[EACH_SECOND | {"expectBy": "1min"}])
    project.hold("a")
    project.serve()
    late = until(lambda: (found := project.api.audit(type="schedule.late"))[1:] and found)
    assert (late[0].execution, late[0].reason) == (runs(project)[0].id, "not_completed")
    assert late[1].reason == "never_started"
    assert all("'flow'" in event.message for event in late)


def test_after_follows_each_status_once_however_often_it_is_retried(project):
    project.workflow(
        step("a"), inputs={"n": {"default": "7"}}, outputs={"o": "{{ steps.a.output }}"}
    )
    seen = (
        "{{ trigger.execution.id }} {{ trigger.execution.status }} {{ trigger.execution.inputs.n }}"
    )
    trigger = {"after": "flow", "with": {"seen": seen}}
    keys = {"inputs": {"seen": {"type": "string"}}}
    project.workflow(step("b"), name="good", triggers=[trigger], **keys)
    bad = trigger | {"status": ["FAILED", "CANCELLED"]}
    project.workflow(step("c"), name="bad", triggers=[bad], **keys)
    project.flag("fail", "a").touch()
    project.api.run("flow", id="x")
    project.api.retry("x")
    project.flag("fail", "a").unlink()
    project.api.retry("x")
    project.api.run("flow", id="y", detach=True)
    project.cli("cancel", "y")
    given = [
        [project.api.show(e.id).inputs["seen"] for e in runs(project, n)] for n in ("good", "bad")
    ]
    assert given == [["x COMPLETED 7"], ["x FAILED 7", "y CANCELLED 7"]]
    project.serve()
    until(lambda: sorted(project.effects) == [*"aaabcc"], "the followers")


@long
@pytest.mark.parametrize("origin", ["manual", "schedule"])
def test_a_follower_needs_also_resume_if_the_first_did(project, origin):
    project.workflow(step("a"), triggers=[EACH_SECOND] if origin == "schedule" else [])
    for name, also in {"plain": [], "also": ["schedule"]}.items():
        keys = {"recovery": resuming(alsoResume=also), "triggers": [{"after": "flow"}]}
        project.workflow(step(name, idempotent=True), name=name, **keys)
    if origin == "manual":
        project.api.run("flow")
    project.crash_in("plain", "also", command=["serve"])
    project.serve()
    project.reach("COMPLETED", runs(project, "also")[0].id)
    if origin == "manual":
        project.reach("COMPLETED", runs(project, "plain")[0].id)
    else:
        assert until(lambda: runs(project, "plain")[0].reason) == "trigger_schedule"


@pytest.mark.sqlite
@pytest.mark.parametrize("circle", ["a", "abc"])
def test_a_circle_is_refused_with_file_and_line(project, circle):
    for name, other in zip(circle, circle[1:] + circle[0], strict=True):
        text = f"name: {name}\nsteps: [{{id: s, run: ./step}}]\ntriggers:\n- after: {other}"
        project.write(f"workflows/{name}.yaml", text)
    found = {(p.file, p.line) for p in project.api.validate() if "circle" in p.message}
    assert found == {(f"workflows/{name}.yaml", 4) for name in circle}
    with pytest.raises(Refused, match="circle"):
        project.api.run("a")


def test_an_invalid_follower_is_told_and_does_not_fail_the_first(project):
    project.workflow(step("a"))
    project.workflow(step("b", dependsOn=["nothing"]), name="broken", triggers=[{"after": "flow"}])
    unfit = {"after": "flow", "with": {"n": "{{ trigger.execution.outputs.missing }}"}}
    project.workflow(step("b"), name="unfit", inputs={"n": {"type": "integer"}}, triggers=[unfit])
    project.write("workflows/torn.yaml", "name: torn\ntriggers:\n  - after: flow\nsteps: [")
    assert project.api.run("flow").status == "COMPLETED"
    told = sorted(note.message for note in project.api.inbox() if note.type == "trigger.failed")
    assert [message.split("'")[1] for message in told] == ["broken", "torn", "unfit"]


@long
@pytest.mark.parametrize("status", [200, 500])
def test_a_server_fetches_its_heartbeat_and_keeps_the_address_secret(project, monkeypatch, status):
    paths = []

    class Monitor(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(status)
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Monitor) as monitor:
        project.write(
            "onward.yaml", f"heartbeatUrl: http://127.0.0.1:{monitor.server_port}/${{BEAT}}"
        )
        assert "BEAT" in project.cli("serve", code=2).stderr
        monkeypatch.setenv("BEAT", "sesame")
        server, monitor.timeout = project.serve(), 90
        monitor.handle_request()
    assert paths == ["/sesame"]
    project.workflow({"id": "a", "run": 'echo "${BEAT-unset}"'})
    assert project.api.run("flow").step("a").output == "unset"
    if status == 500:
        until(lambda: "it answered 500" in server.stderr)
    assert "sesame" not in server.stderr
