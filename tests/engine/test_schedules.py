"""Schedules and asset triggers, under real servers."""

import json
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
from harness import approval, resuming, step, until
from site_of_assets import source

from onward.definitions.times import parse_time
from onward.engine.workspace import Workspace

pytestmark = pytest.mark.both_ledgers

EACH_SECOND = "* * * * * *"
YEAR = datetime.now(UTC).year


def scheduled(project, name, cron, *steps, keys=None, **trigger):
    """Unless it has other steps, it adds its scheduled time to the file of its name."""
    note = {
        "id": "note",
        "run": f'echo "$AT" >> {name}',
        "env": {"AT": "{{ trigger.scheduledAt }}"},
    }
    triggers = [{"schedule": cron, **trigger}]
    return project.workflow(*(steps or [note]), name=name, triggers=triggers, **(keys or {}))


def cursors(project):
    return dict(project.query("SELECT workflow, served_until FROM schedules"))


def be_down_since(project, when):
    server = project.serve()
    until(lambda: cursors(project), "the schedules to be served")
    server.kill_everything()
    project.query("UPDATE schedules SET served_until = ?", parse_time(when))


def runs(project, name, status=None):
    """Oldest first."""
    return [e for e in project.api.list(status=status) if e.workflow == name][::-1]


def instants(project, name):
    return [int(execution.scheduled_at.timestamp()) for execution in runs(project, name)]


def notes(project, type):
    return [note.message for note in project.api.inbox() if note.type == type]


def wait_for_more(project, name, count):
    enough = len(runs(project, name)) + count
    until(lambda: len(runs(project, name)) >= enough, f"{count} more of {name}")


def test_down_for_five_ticks(project):
    for catch_up in ("none", "latest", "all"):
        scheduled(project, catch_up, "@yearly", catchUp=catch_up)
    be_down_since(project, f"{YEAR - 5}-06-01")
    project.serve()
    until(lambda: len(project.api.list(status="COMPLETED")) == 6, "six executions")
    ticks = [f"{year}-01-01T00:00:00Z" for year in range(YEAR - 4, YEAR + 1)]
    assert [project.lines(name) for name in ("none", "latest", "all")] == [[], ticks[-1:], ticks]
    assert [e.trigger for e in project.api.list()] == ["schedule"] * 6
    latest, none = (event.message for event in project.api.audit(type="schedule.missed"))
    assert f"'latest' missed 4 ticks, from {ticks[0]} to {ticks[3]}" in latest
    assert f"'none' missed 5 ticks, from {ticks[0]} to {ticks[4]}" in none
    assert notes(project, "schedule.missed") == [latest, none]


def test_a_time_that_clocks_skip_or_repeat_runs_once(project):
    for name, cron in {"forward": "30 2 8-10 3 *", "back": "30 1 1-3 11 *"}.items():
        scheduled(project, name, cron, timezone="America/New_York", catchUp="all")
    be_down_since(project, "2025-01-01")
    project.serve()
    until(lambda: project.lines("forward")[2:] and project.lines("back")[2:], "three of each")
    assert project.lines("forward")[:3] == [
        "2025-03-08T02:30:00-05:00",
        "2025-03-09T03:00:00-04:00",
        "2025-03-10T02:30:00-04:00",
    ]
    assert project.lines("back")[:3] == [
        "2025-11-01T01:30:00-04:00",
        "2025-11-02T01:30:00-04:00",
        "2025-11-03T01:30:00-05:00",
    ]


@pytest.mark.postgres
@pytest.mark.long
def test_one_execution_for_each_instant_through_two_servers_an_edit_and_a_restart(project):
    scheduled(project, "flow", EACH_SECOND, catchUp="all", overlap="allow")
    first, second = project.serve(), project.serve()
    wait_for_more(project, "flow", 2)
    twice = [
        {"schedule": cron, "catchUp": "all", "overlap": "allow"}
        for cron in ("*/2 * * * * *", "0-59 * * * * *")
    ]
    project.workflow({"id": "a", "run": "touch edited"}, triggers=twice)
    until((project.folder / "edited").exists, "the edit")
    first.kill_everything()
    wait_for_more(project, "flow", 1)
    second.kill_everything()
    project.serve()
    wait_for_more(project, "flow", 3)
    seen = instants(project, "flow")
    assert seen == list(range(seen[0], seen[0] + len(seen)))


def test_overlap(project):
    for overlap in ("skip", "queue", "allow"):
        scheduled(project, overlap, EACH_SECOND, step(overlap), overlap=overlap)
    project.hold("skip", "queue", "allow")
    project.serve()
    project.wait_for("allow", 3)
    assert (project.effects.count("skip"), project.effects.count("queue")) == (1, 1)
    (running,) = runs(project, "skip")
    assert f"execution {running.id} has not ended" in notes(project, "schedule.skipped")[0]
    assert [e.status for e in runs(project, "queue")[:3]] == ["RUNNING", "QUEUED", "QUEUED"]
    project.release("skip", "queue", "allow")
    project.wait_for("skip", 2)
    until(lambda: runs(project, "queue", "COMPLETED")[2:], "the queue")
    one, two, three = runs(project, "queue")[:3]
    assert one.finished_at <= two.started_at <= two.finished_at <= three.started_at


def test_an_approval_is_an_overlap(project):
    scheduled(project, "flow", EACH_SECOND, approval("ok"))
    project.serve()
    until(lambda: notes(project, "schedule.skipped"), "a skip")
    assert [e.status for e in runs(project, "flow")] == ["AWAITING_APPROVAL"]


def test_a_scheduled_execution_resumes_only_with_also_resume(project):
    for name, also in {"plain": [], "also": ["schedule"]}.items():
        keys = {"recovery": resuming(alsoResume=also)}
        scheduled(project, name, EACH_SECOND, step(name, idempotent=True), keys=keys)
    (warning,) = project.api.validate()
    assert (warning.file, warning.severity) == ("workflows/plain.yaml", "warning")
    assert "alsoResume: [schedule]" in warning.message
    project.crash_in("plain", "also", command=["serve"])
    project.serve()
    assert project.reach("COMPLETED", runs(project, "also")[0].id).auto_resumes == 1
    until(lambda: runs(project, "plain", "COMPLETED"), "the schedule to go on")
    left = runs(project, "plain")[0]
    assert (left.status, left.reason) == ("INTERRUPTED", "trigger_schedule")


def test_files_are_followed_as_they_are_added_broken_fixed_and_removed(project):
    server = project.serve()
    file = scheduled(project, "flow", EACH_SECOND, catchUp="all", overlap="queue")
    good = file.read_text()
    wait_for_more(project, "flow", 1)
    project.write("workflows/other.yaml", "name: other\nsteps: []")
    file.write_text("name: [")
    until(lambda: "workflows/flow.yaml:" in "".join(notes(project, "workflows.invalid")), "a note")
    before, later = instants(project, "flow"), time.time() + 1.5
    until(lambda: time.time() > later, "a tick to pass")
    assert instants(project, "flow") == before
    file.write_text(good)
    wait_for_more(project, "flow", 2)
    seen = instants(project, "flow")
    assert seen == list(range(seen[0], seen[0] + len(seen)))

    file.unlink()
    project.write("workflows/third.yaml", "name: third\nsteps: []")
    until(lambda: "third.yaml" in "".join(notes(project, "workflows.invalid")), "a note")
    later = time.time() + 1.5
    until(lambda: time.time() > later, "a tick to pass")
    file.write_text(good)
    wait_for_more(project, "flow", 2)
    seen = instants(project, "flow")
    assert seen == list(range(seen[0], seen[0] + len(seen)))
    project.workflow(step("a"))
    until(lambda: not cursors(project), "the schedule to be forgotten")
    server.send(signal.SIGTERM)
    assert server.code == 0


def test_a_tick_that_cannot_start_or_has_a_used_key_says_so(project):
    inputs = {"n": {"type": "integer"}}
    given = {"with": {"n": "{{ trigger.scheduledAt }}"}}
    scheduled(project, "bad", EACH_SECOND, keys={"inputs": inputs}, **given)
    scheduled(project, "keyed", EACH_SECOND, keys={"key": "same"}, overlap="allow")
    project.serve()
    until(lambda: project.api.audit(type="trigger.repeated"), "a second tick")
    until(lambda: project.api.audit(type="trigger.failed")[1:], "a second failure")
    (told,) = notes(project, "trigger.failed")
    assert "could not start 'bad'" in told
    assert [e.workflow for e in project.api.list()] == ["keyed"]


def test_an_asset_starts_a_workflow_once_for_each_version(project, site):
    site.declare(source("orders", "100ms"))
    project.write("orders", "one")
    given = {"what": "{{ trigger.asset }} {{ trigger.version }}"}
    project.workflow(
        {"id": "a", "run": 'echo "$WHAT" >> seen', "env": {"WHAT": "{{ inputs.what }}"}},
        inputs={"what": {"type": "string"}},
        triggers=[{"asset": "orders", "with": given}],
    )
    project.write("workflows/torn.yaml", "name: torn\ntriggers: [{asset: orders}\n")
    server = project.serve()
    until(lambda: runs(project, "flow", "COMPLETED"), "the first version")
    server.kill_everything()
    project.write("orders", "two")
    project.serve()
    until(lambda: project.lines("seen")[1:], "the second version")
    checked = site.status("orders").evaluated_at
    until(lambda: site.status("orders").evaluated_at != checked, "another check")
    assert project.lines("seen") == ["orders 1", "orders 2"]
    assert [e.trigger for e in project.api.list()] == ["asset", "asset"]
    assert [event.workflow for event in project.api.audit(type="trigger.failed")] == ["torn"] * 2


def test_run_at_stands_in_for_a_tick(project):
    keys = {"inputs": {"day": {"type": "string", "required": True}}}
    given = {"with": {"day": "{{ trigger.scheduledAt[:10] }}"}}
    scheduled(project, "flow", "@daily", keys=keys, timezone="Asia/Tokyo", **given)
    shown = project.cli("run", "flow", "--id", "x", "--at", "2025-02-28T20:00Z", "--json").json
    assert (shown["inputs"], shown["trigger"]) == ({"day": "2025-03-01"}, "manual")
    project.api.run("flow", id="x", at="2025-03-01T05:00")
    assert project.lines("flow") == ["2025-03-01T05:00:00+09:00"]
    other = project.cli("run", "flow", "--id", "x", "--at", "2025-03-02", code=2)
    assert "is not for 2025-03-02T00:00:00+09:00" in other.stderr
    assert "is not a time such as" in project.cli("run", "flow", "--at", "noon", code=2).stderr


def test_no_step_is_given_a_webhooks_secret(project, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "sesame")
    project.write("workflows/broken.yaml", "triggers:\n- webhook: {secretEnv: HOOK_SECRET}\n- [")
    project.workflow({"id": "a", "run": 'echo "${HOOK_SECRET-unset}" >> seen'})
    project.api.run("flow")
    project.api.run("flow", id="x", detach=True)
    project.serve()
    project.reach("COMPLETED")
    assert project.lines("seen") == ["unset", "unset"]


@pytest.mark.parametrize(
    ("trigger", "said"),
    [
        ({"schedule": "61 * * * *"}, "not a cron schedule such as '0 6 * * *' (Bad minute)"),
        ({"schedule": "0 0 30 2 *"}, "Bad day-of-month"),
        ({"schedule": "@daily", "timezone": "europe/berlin"}, "did you mean 'Europe/Berlin'?"),
        ({"schedule": "@daily", "timezone": "+02:00"}, "write it as in Europe/Berlin"),
        ({"schedule": "@daily", "catchUp": True}, "choose from none, latest, all"),
        ({"schedule": "@daily", "asset": "a"}, "exactly one of"),
        ({"schedule": "@daily", "with": {"m": 1}}, "unknown input 'm'"),
        ({"cron": "@daily"}, "is called 'schedule' here"),
        ({"webhook": {"secret": "abc"}}, "does not belong in a file"),
        ({"asset": "a", "overlap": "skip"}, "only a schedule may skip"),
        ({"asset": "a"}, "unknown asset 'a'"),
    ],
)
def test_a_bad_trigger_is_explained(project, trigger, said):
    text = f"name: flow\nsteps: [{{id: a, run: a}}]\ntriggers: [{json.dumps(trigger)}]"
    project.write("workflows/flow.yaml", text)
    assert [p.line for p in project.api.validate() if said in p.message] == [3]


@pytest.mark.sqlite
def test_looking_for_work_costs_the_same_however_long_the_history(project):
    project.workflow(step("a"))
    project.api.run("flow", detach=True)
    project.query("UPDATE executions SET takes_turns = TRUE")

    def instructions():
        counted = []
        with Workspace(project.folder).open(record_orphans=False) as services:
            executions = services.ledger.executions
            connection = services.ledger.database._connection
            connection.set_progress_handler(lambda: bool(counted.append(1)), 1)
            assert services.queued(1) == [services.ledger.queue.first_live("flow")]
            assert executions.undecided() == []
        return len(counted)

    before = instructions()
    project.query(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)"
        ' INSERT INTO executions (id, uid, workflow, definition, "trigger", inputs, created_at,'
        " status, reason, auto_resumes, claim, revision)"
        " SELECT i, i, 'flow', definition, 'schedule', '{}', 0,"
        " iif(i % 2, 'COMPLETED', 'INTERRUPTED'), 'any', 0, 0, 0 FROM n, executions",
    )
    assert instructions() < 2 * before


FAULTY_SERVER = """
import os
from onward.__main__ import main
from onward.rules import schedule_ticks

def ticks_due(trigger, *rest, ticks_due=schedule_ticks.ticks_due):
    if trigger.timezone == "Asia/Tokyo" and os.path.exists("fault"):
        raise ZeroDivisionError
    return ticks_due(trigger, *rest)

schedule_ticks.ticks_due = ticks_due
main()
"""


@pytest.mark.long
def test_a_schedule_that_raises_stops_no_other_and_loses_no_tick(project):
    for name, zone in {"early": "UTC", "faulty": "Asia/Tokyo", "late": "UTC"}.items():
        scheduled(project, name, EACH_SECOND, timezone=zone, overlap="allow")
    command = [sys.executable, "-c", FAULTY_SERVER, "serve", "--port", "0"]
    server = subprocess.Popen(command, cwd=project.folder, stderr=subprocess.DEVNULL)
    wait_for_more(project, "faulty", 1)
    fault = project.write("fault", "")
    until(lambda: notes(project, "trigger.failed"), "a note")
    wait_for_more(project, "late", 2)
    fault.unlink()
    wait_for_more(project, "faulty", 3)
    server.terminate()
    assert server.wait() == 0
    for name in ("early", "faulty", "late"):
        seen = instants(project, name)
        assert seen == list(range(seen[0], seen[0] + len(seen)))
    (event,) = project.api.audit(type="trigger.failed")
    assert "The schedule of 'faulty' failed" in event.message


def test_a_tick_touches_no_other_schedule(project):
    for number in range(60):
        scheduled(project, f"rare{number}", "@yearly")
    scheduled(project, "flow", EACH_SECOND)
    project.serve()
    before = until(lambda: len(served := cursors(project)) == 61 and served, "all to be served")
    wait_for_more(project, "flow", 2)
    assert [name for name, at in cursors(project).items() if at != before[name]] == ["flow"]


@pytest.mark.long
def test_a_tick_runs_even_if_a_server_with_older_files_drops_its_schedule(project):
    scheduled(project, "often", "*/3 * * * * *")
    project.serve()
    wait_for_more(project, "often", 1)
    project.query("DELETE FROM schedules")
    wait_for_more(project, "often", 1)
    first, second, *_ = instants(project, "often")
    assert second == first + 3
