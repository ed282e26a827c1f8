"""Workers, engines and Temporal itself, killed or frozen in mid-step."""

import shutil
import signal
import time
from contextlib import closing

import psutil
import pytest
from harness import is_alive, kill, resuming, send, until
from relay import Relay
from temporal_workers import says

long = pytest.mark.long
LEASE = "5s"
ADOPTING = resuming("RESUME_UNLESS_IN_DOUBT")


@pytest.mark.parametrize("with_keeper", [False, pytest.param(True, marks=long)])
def test_a_restarted_engine_adopts_the_step(project, workers, with_keeper):
    local = {"id": "local", "run": "true"}
    project.workflow(local, workers.step("a"), workers.step("b"), recovery=ADOPTING)
    workers.add()
    engine = project.run_into("a")
    engine.kill_everything() if with_keeper else engine.kill_engine()
    assert project.cli("show", "x", "--json").json["status"] == "INTERRUPTED"
    assert project.statuses()["a"] == "RUNNING"
    engine = project.start("run", "flow", "--id", "x")
    project.reach("RUNNING")
    project.release("a")
    assert (engine.code, project.effects) == (0, ["a", "b"])
    assert project.api.show("x").steps[1].output == "a-1"


@long
def test_a_step_that_ends_with_no_engine_keeps_its_result(project, workers):
    project.workflow(workers.step("a"))
    worker = workers.add()
    project.run_into("a").kill_everything()
    project.release("a")
    says(worker, "completed")
    assert project.cli("show", "x", "--json").json["status"] == "COMPLETED"
    assert project.cli("logs", "x").stdout.endswith("a-1\n")


def test_a_killed_worker_leaves_a_step_in_doubt_and_an_idempotent_one_resumes(project, workers):
    workers.settings(leaseDuration=LEASE)
    project.workflow(workers.step("a"), recovery=resuming())
    project.workflow(workers.step("b", idempotent=True), name="safe", recovery=resuming())
    worker = workers.add()
    unsafe = project.run_into("a")
    safe = project.run_into("b", command=("run", "safe", "--id", "y"))
    worker.kill_engine()
    workers.add(state="other-state")
    project.wait_for("b", 2)  # and the fixture finds any overlap
    project.release("b")
    assert (unsafe.code, safe.code) == (3, 0)
    execution = project.api.show("x")
    assert (execution.reason, project.statuses()) == ("step_not_idempotent", {"a": "INTERRUPTED"})
    assert "lost its worker" in execution.steps[0].error
    assert is_alive(project.pid_of("a"))
    assert "--force" in project.cli("retry", "x", code=2).stderr
    assert "'a' may still be running" in project.cli("cancel", "x").stderr
    assert project.effects == ["a", "b", "b"]


@long
def test_the_verify_of_a_lost_step_runs_on_its_queue(project, workers):
    workers.settings(leaseDuration=LEASE)
    verify = 'printf \'{"done": true, "output": "%s"}\' "$PLACE"'
    project.workflow(workers.step("a", verify=verify), recovery=resuming())
    worker = workers.add()
    engine = project.run_into("a")
    worker.kill_everything()
    worker = workers.add(PLACE="worker")
    assert (engine.code, project.effects) == (0, ["a"])
    says(worker, "Step 'a' of x: was cut off")
    says(worker, "The verify of step 'a' of x: started")
    assert project.api.show("x").steps[0].output == "worker"


@long
def test_a_restarted_worker_tells_how_the_steps_of_the_last_one_ended(project, workers):
    project.workflow(workers.step("early"), workers.step("a"))
    worker = workers.add()
    project.run_into("a")
    says(worker, "Step 'early' of x: completed")
    assert "any log of 'a' is on its worker" in project.cli("logs", "x").stderr
    worker.kill_engine()
    worker = workers.add()
    project.release("a")
    says(worker, "Step 'a' of x: completed. Its worker had stopped")
    assert "early" not in worker.stderr


@long
def test_a_worker_reports_the_death_of_its_keeper(project, workers):
    project.workflow(workers.step("a"))
    worker = workers.add()
    engine = project.run_into("a")
    kill([worker.keeper()])
    assert engine.code == 3 and not is_alive(project.pid_of("a"))
    project.release("a")
    project.cli("retry", "x")
    assert project.effects == ["a", "a"]


@long
def test_an_attempt_that_is_delivered_too_late_does_not_start(project, workers):
    workers.settings(leaseDuration="2s")
    project.workflow(workers.step("a"))
    worker = workers.add()
    until(lambda: "@" in workers.server.cli("task-queue", "describe", "-t", workers.queue).stdout)
    worker.send(signal.SIGSTOP)
    assert "lost its worker" in project.cli("run", "flow", "--id", "x", code=3).stderr
    worker.send(signal.SIGCONT)
    says(worker, "too late, and was not started")
    assert project.effects == []


@long
def test_an_attempt_that_never_reached_temporal_cannot_start_later(project, workers):
    project.workflow(workers.step("a"))
    with workers.server.down():
        engine = project.start("run", "flow", "--id", "x")
        says(engine, "cannot be reached")
        frozen = [psutil.Process(engine.process.pid)]
        send(frozen, signal.SIGSTOP)
    for lock in project.folder.glob(".onward/ledger.db-engines/engine-*"):
        lock.unlink()  # so it is taken for dead, as it would be on another host
    workers.add()
    until(lambda: project.statuses() == {"a": "INTERRUPTED"})
    assert "can no longer start" in project.api.show("x").steps[0].error
    send(frozen, signal.SIGCONT)
    assert (engine.code, project.effects) == (75, [])  # it stops, as its lock has gone
    project.cli("retry", "x")
    assert project.effects == ["a"]


@long
def test_an_outage_longer_than_the_lease_loses_nothing(project, workers):
    workers.settings(leaseDuration=LEASE)
    project.workflow(workers.step("a"), workers.step("next"))
    project.workflow(workers.step("b", idempotent=True), name="safe", recovery=resuming())
    project.workflow(workers.step("c"), name="late")
    workers.add()
    unsafe = project.run_into("a")
    safe = project.run_into("b", command=("run", "safe", "--id", "y"))
    with workers.server.down():
        late = project.start("run", "late", "--id", "z")
        until(lambda: not is_alive(project.pid_of("b", "y")), "the fence")
        time.sleep(5)  # the length of the outage, not a wait for anything
        project.release("a", "b")
        says(late, workers.server.address)
        assert {row["status"] for row in project.cli("list", "--json").json} == {"RUNNING"}
    assert (safe.code, late.code) == (0, 0)
    assert unsafe.code == 0
    assert sorted(project.effects) == ["a", "b", "b", "c", "next"]


@long
def test_a_step_runs_on_through_a_network_outage_longer_than_the_lease(project, workers):
    network, ids = Relay(workers.server.port), workers.server.ids
    workers.settings({"address": f"127.0.0.1:{network.port}"}, leaseDuration=LEASE)
    project.workflow(workers.step("a"), workers.step("b"))
    workers.add()
    engine = project.run_into("a")
    with closing(network):
        with network.outage():
            (id,) = until(
                lambda: ids(f"TaskQueue='{workers.queue}' AND ExecutionStatus='TimedOut'")
            )
            time.sleep(5)  # longer than a silent worker is waited for
        until(lambda: ids(f"ActivityId='{id}+1'"), "the sequel")
        project.release("a")
        assert (engine.code, project.effects) == (0, ["a", "b"])


@long
def test_a_restart_of_temporal_within_the_lease_interrupts_nothing(project, workers):
    workers.settings(leaseDuration="10min")
    project.workflow(workers.step("a", idempotent=True), workers.step("b"))
    workers.add()
    engine = project.run_into("a")
    with workers.server.down():
        says(engine, "cannot be reached")
        engine.kill_engine()
        assert engine.stderr.count("cannot be reached") == 1 and "TLS" not in engine.stderr
        shown = project.cli("show", "x", "--json")
        assert shown.json["steps"][0]["status"] == "RUNNING" and "reached" in shown.stderr
    project.release("a")
    project.cli("retry", "x")
    assert project.effects == ["a", "b"]


@long
def test_a_running_step_outlives_the_loss_of_temporals_data(project, workers):
    project.workflow(workers.step("a"), workers.step("b"))
    workers.add()
    engine = project.run_into("a")
    with workers.server.down(wiped=True):
        project.release("a")
    assert (engine.code, project.effects) == (0, ["a", "b"])


@long
def test_a_new_engine_adopts_a_step_whose_activity_temporal_has_forgotten(project, workers):
    project.workflow(workers.step("a"), workers.step("b"), recovery=ADOPTING)
    workers.add()
    project.run_into("a").kill_everything()
    with workers.server.down(wiped=True):
        pass
    until(lambda: workers.server.ids("ActivityType='onward.sequel'"), "the worker to go on")
    engine = project.start("run", "flow", "--id", "x")
    until(lambda: workers.server.ids("ActivityType='onward.void'"), "the engine to miss it")
    project.release("a")
    assert (engine.code, project.effects) == (0, ["a", "b"])


@long
def test_a_worker_lets_go_of_a_forgotten_activity_that_was_given_up(project, workers):
    project.workflow(workers.step("a"))
    worker = workers.add()
    project.run_into("a").kill_everything()
    ((mark,),) = project.query("SELECT mark FROM attempts")
    worker.send(signal.SIGSTOP)
    with workers.server.down(wiped=True):
        pass
    workers.void(f"{mark}-1")  # as an engine does, before it turns to the sequel
    project.release("a")
    worker.send(signal.SIGCONT)
    says(worker, "Its engine had given up on it")
    until(lambda: project.statuses() == {"a": "INTERRUPTED"})
    assert project.effects == ["a"]


@long
def test_terminating_its_activity_stops_a_step(project, workers):
    project.workflow(workers.step("a"))
    workers.add()
    engine = project.run_into("a")
    (id,) = until(lambda: workers.server.ids(f"TaskQueue='{workers.queue}'"))
    assert workers.server.cli("activity", "terminate", "--activity-id", id).returncode == 0
    assert engine.code == 3 and not is_alive(project.pid_of("a"))


@long
@pytest.mark.parametrize("ledger", ["postgres"])
def test_an_engine_on_another_host_adopts_the_step(project, workers, monkeypatch):
    workers.settings(leaseDuration=LEASE)
    project.workflow(workers.step("a"), workers.step("b"), recovery=ADOPTING)
    workers.add()
    project.run_into("a").kill_everything()
    shutil.rmtree(project.folder / ".onward")
    monkeypatch.setenv("ONWARD_STATE_DIR", "other-state")
    engine = project.start("run", "flow", "--id", "x")
    until(lambda: project.events("execution.auto_resume"))
    project.release("a")
    assert (engine.code, project.effects) == (0, ["a", "b"])
    assert project.cli("logs", "x", "a").stdout == "a-1\n"


@long
def test_a_restored_ledger_takes_no_answer_that_it_has_forgotten(project, workers):
    pay = {
        "id": "pay",
        "queue": workers.queue,
        "verify": "test -e effects && echo true || echo false",
    }
    project.workflow(pay | {"run": "test -e open && echo pay >> effects"})
    workers.add()
    project.cli("run", "flow", "--id", "x", code=1)
    project.cli("backup", "backup.db")
    project.write("open", "")
    project.cli("retry", "x")
    project.cli("restore", "backup.db")
    project.cli("ledger", "confirm")
    project.cli("retry", "x")
    assert project.effects == ["pay"]
