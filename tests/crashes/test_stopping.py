"""Drains, cancels and timeouts."""

import signal

import psutil
import pytest
from harness import is_alive, resuming, step, until

pytestmark = pytest.mark.both_ledgers

STUBBORN = """
    (setsid sh -c 'trap "" TERM; echo $$ >> stubborn; while :; do sleep 0.1; done' &)
    sh -c 'trap "" TERM; echo $$ >> stubborn; while :; do sleep 0.1; done' &
    trap 'echo polite > told; exit 0' TERM
    while [ "$(cat stubborn | wc -l)" -lt 2 ]; do sleep 0.02; done
    ./step & wait
"""


def is_draining(project):
    return project.query("SELECT 1 FROM steps WHERE in_flight")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_drain_lets_a_step_finish_and_starts_no_other(project, number):
    project.workflow(step("a"), step("b"), recovery=resuming("RESUME_UNLESS_IN_DOUBT"))
    engine = project.run_into("a")
    engine.send(number)
    until(lambda: is_draining(project))
    project.release("a")
    assert engine.code == 75
    assert project.statuses() == {"a": "COMPLETED", "b": "PENDING"}
    assert [event.reason for event in project.events("execution.interrupted")] == ["engine_stopped"]

    project.cli("run", "flow", "--id", "x")
    assert project.effects == ["a", "b"]


def test_a_step_in_flight_at_the_signal_needs_the_mark_though_it_finished(project):
    project.workflow(step("a"), step("b", idempotent=True), recovery=resuming())
    engine = project.run_into("a")
    engine.send(signal.SIGTERM)
    until(lambda: is_draining(project))
    project.release("a")
    assert engine.code == 75
    assert [execution.reason for execution in project.api.recover()] == ["step_not_idempotent"]


def test_a_drain_in_the_last_step_completes(project):
    project.workflow(step("a"))
    engine = project.run_into("a")
    engine.send(signal.SIGTERM)
    until(lambda: is_draining(project))
    project.release("a")
    assert engine.code == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_after_the_grace_a_server_leaves_the_step_to_its_keeper(project, number):
    project.write("onward.yaml", "terminationGracePeriodSeconds: 0.2")
    project.workflow(step("a"), step("b"), recovery=resuming("RESUME_UNLESS_IN_DOUBT"))
    project.api.run("flow", id="x", detach=True)
    server = project.run_into("a", command=["serve"])
    server.send(number)
    assert server.code == 0
    assert (project.api.show("x").status, project.statuses()["a"]) == ("INTERRUPTED", "RUNNING")

    project.serve()
    project.reach("RUNNING")
    project.release("a")
    project.reach("COMPLETED")
    assert project.effects == ["a", "b"]


def test_ctrl_c_cancels_a_foreground_execution(project):
    project.workflow(step("a", idempotent=True), step("b"), recovery=resuming())
    engine = project.run_into("a")
    engine.send(signal.SIGINT)
    assert engine.code == 130
    assert not is_alive(project.pid_of("a"))
    assert project.statuses() == {"a": "CANCELLED", "b": "PENDING"}
    assert "no unmarked step runs twice" in engine.stderr


def test_ctrl_c_only_stops_a_follower(project):
    project.workflow(step("a"))
    engine = project.run_into("a")
    follower = project.start("run", "flow", "--id", "x")
    until(lambda: "RUNNING" in follower.stderr)
    follower.send(signal.SIGINT)
    assert follower.code == 130
    project.release("a")
    assert engine.code == 0


@pytest.mark.parametrize("dead", ["nobody", "engine", "engine and keeper"])
def test_a_cancel_leaves_no_descendant(project, dead):
    project.workflow({"id": "a", "run": STUBBORN, "idempotent": True}, recovery=resuming())
    engine = project.run_into("a")
    if dead != "nobody":
        engine.kill_engine() if dead == "engine" else engine.kill_engine_and_keeper()

    project.cli("cancel", "x")

    assert [is_alive(int(pid)) for pid in project.lines("stubborn")] == [False, False]
    assert project.lines("told") == ([] if dead == "engine and keeper" else ["polite"])
    assert dead != "nobody" or engine.code == 130
    assert project.api.recover() == []
    project.cli("run", "flow", "--id", "x", code=130)
    assert project.effects == ["a"]


def test_a_timeout_leaves_no_descendant(project):
    project.workflow({"id": "a", "run": STUBBORN, "timeout": "3s"})
    project.hold("a")
    assert project.api.run("flow").step("a").error == "timed out after 3s"
    assert [is_alive(int(pid)) for pid in project.lines("stubborn")] == [False, False]


def test_a_retry_after_a_killed_canceller_waits_for_the_old_attempt(project):
    project.workflow({"id": "a", "run": "trap '' TERM; exec ./step"})
    project.run_into("a").kill_engine()
    first = project.pid_of("a")
    canceller = project.start("cancel", "x")
    project.reach("CANCELLED")
    canceller.kill_engine()

    retry = project.start("retry", "x")
    project.wait_for("a", times=2)

    assert not is_alive(first)
    project.release("a")
    assert retry.code == 0


def test_cancel_takes_a_queued_execution_and_refuses_a_finished_one(project):
    project.workflow(step("a"))
    project.api.run("flow", id="x", detach=True)
    assert project.api.cancel("x").status == project.api.cancel("x").status == "CANCELLED"
    project.api.run("flow", id="y")
    assert "already COMPLETED" in project.cli("cancel", "y", code=2).stderr
    assert project.effects == ["a"]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 75), (signal.SIGINT, 130)])
def test_a_signal_that_comes_with_a_receipt_starts_nothing(project, number, code):
    project.workflow(step("a"), step("b"))
    engine = project.run_into("a")
    waiting = psutil.Process(engine.process.pid)
    waiting.suspend()
    until(lambda: waiting.status() == psutil.STATUS_STOPPED)
    engine.send(number)
    project.release("a")
    until(lambda: b'"receipt"' in next(project.folder.rglob("*.receipts")).read_bytes())
    waiting.resume()
    assert engine.code == code
    assert project.effects == ["a"]


def test_a_second_ctrl_c_leaves_only_after_the_cancel_is_committed(project):
    project.workflow({"id": "a", "run": "trap '' TERM; exec ./step"})
    engine = project.run_into("a")
    until(lambda: engine.send(signal.SIGINT) or engine.process.poll() is not None)
    assert project.api.show("x").status == "CANCELLED"
    assert "runs 'a' again" in project.cli("cancel", "x").stderr
