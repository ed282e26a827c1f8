"""Stops in good order: what they count for, and who hears of them."""

import signal

import pytest
from harness import mostly_long, resuming, step, until
from in_memory import Run

from onward.core.attempts import Outcome, Receipt
from onward.rules.executions.interruption import lose_engine, take_news

pytestmark = pytest.mark.both_ledgers

NAP = {"id": "nap", "type": "wait", "duration": "30d"}
QUIET = "notify: {quietRestarts: true}\nterminationGracePeriodSeconds: 0"


def restart(project, resumes):
    """Starts a server, and stops it once it has the execution."""
    server = project.serve()
    until(lambda: (e := project.api.show("x")).status == "RUNNING" and e.auto_resumes == resumes)
    server.send(signal.SIGTERM)
    assert server.code == 0


def decided(project):
    server = project.serve()
    reason = until(lambda: project.api.show("x").reason)
    server.send(signal.SIGTERM)
    assert server.code == 0
    return reason


def told(project):
    return [note.message for note in project.api.inbox()]


@pytest.mark.parametrize("restarts", mostly_long([3, 25]))
def test_a_long_wait_goes_through_deploys_and_an_edit_untold(project, restarts):
    recovery = resuming(maxAutoResumeAttempts=1, onDefinitionChange="continue")
    project.write("onward.yaml", QUIET)
    project.workflow(NAP, step("stored"), recovery=recovery)
    project.api.run("flow", id="x", detach=True)
    for resumes in range(restarts):
        restart(project, resumes)
        project.workflow(NAP, step(f"edit{resumes}"), recovery=recovery)
    project.query("UPDATE steps SET due_at = 0")
    project.cli("recover")
    execution = project.api.show("x")
    assert (execution.status, execution.auto_resumes) == ("COMPLETED", restarts)
    assert (project.effects, told(project)) == (["stored"], [])
    assert len(project.events("execution.interrupted")) == restarts


@pytest.mark.postgres
def test_a_quiet_stop_is_told_after_all_if_it_does_not_resume(project):
    project.write("onward.yaml", QUIET)
    project.workflow(NAP, recovery=resuming())
    project.api.run("flow", id="x", detach=True)
    restart(project, 0)
    assert told(project) == []
    project.workflow(NAP, step("new"), recovery=resuming())
    assert decided(project) == "definition_changed"
    (message,) = told(project)
    assert "told to stop. It needs a person, because its workflow or a module is changed" in message


def test_one_that_does_not_opt_in_stops_and_is_told_at_once(project):
    project.write("onward.yaml", QUIET)
    project.workflow(NAP)
    project.api.run("flow", id="x", detach=True)
    restart(project, 0)
    assert "It needs a person" in told(project)[0]
    assert (decided(project), len(told(project))) == ("not_opted_in", 1)


def test_a_crash_counts_and_its_notification_says_what_came_of_it(project):
    project.write("onward.yaml", QUIET)
    project.workflow(NAP, recovery=resuming(maxAutoResumeAttempts=1))
    for _ in range(2):
        engine = project.start("run", "flow", "--id", "x")
        project.reach("RUNNING")
        engine.kill_everything()
        before = told(project)
    assert [m.partition("died. ")[2][:25] for m in before] == [
        "It has resumed by itself.",
        "It needs a person, becaus",
    ]
    assert decided(project) == "attempts_exhausted"


def test_a_channel_hears_again_if_a_resume_that_was_foreseen_does_not_come(project):
    project.workflow(NAP, recovery=resuming())
    engine = project.start("run", "flow", "--id", "x")
    project.reach("RUNNING")
    engine.kill_everything()
    assert "It resumes by itself" in told(project)[0]
    project.write("onward.yaml", "notify: {channels: {a: {url: 'json://127.0.0.1:9'}}}")
    project.workflow(NAP, step("new"), recovery=resuming())
    project.cli("recover")
    sql = "SELECT message FROM outbox JOIN notifications ON number = notification"
    assert ["It needs a person" in message for (message,) in project.query(sql)] == [True]


@pytest.mark.parametrize(
    ("policy", "is_lost", "reason"),
    [
        ("RESUME_UNLESS_IN_DOUBT", False, None),
        ("RESUME_UNLESS_IN_DOUBT", True, "attempts_exhausted"),
        ("RESUME_FROM_LAST_INCOMPLETE", False, "attempts_exhausted"),
    ],
)
def test_a_stop_with_a_process_in_flight(policy, is_lost, reason):
    run = Run(step("a", idempotent=True), recovery=resuming(policy, maxAutoResumeAttempts=1))
    run.crash().resume()
    lose_engine(run.state, {}, run.now, "engine_stopped")
    if is_lost:
        take_news(run.state, {run.state.find("a"): Receipt("", Outcome.IN_DOUBT)}, run.now)
    assert getattr(run.decide(), "reason", None) == reason
