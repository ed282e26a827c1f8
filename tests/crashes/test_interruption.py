"""What becomes of an execution, and of the step in flight, when processes die."""

import signal
import subprocess
import time

import psutil
import pytest
from harness import ONWARD, is_alive, kill, module, resuming, send, step, until

import onward

pytestmark = pytest.mark.both_ledgers

UNLESS_IN_DOUBT = resuming("RESUME_UNLESS_IN_DOUBT")


@pytest.mark.postgres
def test_a_read_records_a_crash_once_and_starts_nothing(project):
    project.workflow(step("a"), step("b", idempotent=True), step("c"), recovery=resuming())
    project.crash_in("b")

    (listed,) = project.cli("list", "--json").json

    assert (listed["status"], listed["reason"]) == ("INTERRUPTED", None)
    assert project.statuses() == {"a": "COMPLETED", "b": "INTERRUPTED", "c": "PENDING"}
    assert [event.reason for event in project.events("execution.interrupted")] == ["engine_died"]
    assert [note.type for note in project.api.inbox()] == ["execution.interrupted"]
    assert project.effects == ["a", "b"]


def test_many_readers_at_once_record_one_interruption(project):
    project.workflow(step("a"))
    project.crash_in("a")
    assert [reader.code for reader in [project.start("list") for _ in range(4)]] == [0] * 4
    assert len(project.events("execution.interrupted")) == len(project.api.inbox()) == 1


@pytest.mark.postgres
def test_a_step_that_survives_its_engine_is_adopted_and_runs_once(project):
    project.workflow(step("a", idempotent=True), step("b"), recovery=resuming())
    project.run_into("a").kill_engine()
    assert project.api.show("x").status == "INTERRUPTED"
    assert project.statuses()["a"] == "RUNNING"

    second = project.start("run", "flow", "--id", "x")
    project.reach("RUNNING")
    project.release("a")

    assert second.code == 0
    assert project.effects == ["a", "b"]
    assert project.api.show("x").step("a").output == "a-1"


def test_a_manual_retry_adopts_too(project):
    project.workflow(step("a"), step("b"))
    project.run_into("a").kill_engine()
    assert "'a' still runs" in project.cli("run", "flow", "--id", "x", code=3).stderr

    retry = project.start("retry", "x")
    project.reach("RUNNING")
    project.release("a")

    assert retry.code == 0
    assert project.effects == ["a", "b"]


def test_a_keeper_without_an_engine_finishes_starts_nothing_and_exits(project):
    project.workflow(step("a"), step("b"))
    engine = project.run_into("a")
    keeper = engine.keeper()
    engine.kill_engine()
    project.release("a")
    until(lambda: not is_alive(keeper.pid))

    assert project.statuses() == {"a": "COMPLETED", "b": "PENDING"}
    assert project.api.show("x").status == "INTERRUPTED"
    assert project.effects == ["a"]


@pytest.mark.parametrize(("fails", "status"), [(False, "COMPLETED"), (True, "FAILED")])
def test_a_receipt_for_the_last_step_simply_finishes_the_execution(project, fails, status):
    project.workflow(step("z"), name="inner", outputs={"said": "{{ steps.z.output }}"})
    project.workflow(module("m", "inner"), outputs={"said": "{{ steps.m.output.said }}"})
    engine = project.run_into("m/z")
    keeper = engine.keeper()
    engine.kill_engine()
    if fails:
        project.flag("fail", "m/z").touch()
    project.release("m/z")
    until(lambda: not is_alive(keeper.pid))

    execution = project.api.show("x")
    assert execution.status == status
    assert execution.outputs == ({} if fails else {"said": "m.z-1"})
    assert project.events("execution.interrupted") == []


@pytest.mark.postgres
def test_a_dead_keeper_has_its_step_killed_before_the_next_attempt(project):
    project.workflow(step("a", idempotent=True), recovery=resuming())
    engine = project.run_into("a")
    first = project.pid_of("a")
    kill([engine.keeper()])
    project.wait_for("a", times=2)
    assert not is_alive(first)
    project.release("a")
    assert engine.code == 0


def test_a_dead_keeper_leaves_an_unmarked_step_in_doubt(project):
    project.workflow(step("a"), recovery=UNLESS_IN_DOUBT)
    engine = project.run_into("a")
    kill([engine.keeper()])
    assert engine.code == 3
    assert not is_alive(project.pid_of("a"))
    assert project.api.show("x").reason == "step_not_idempotent"


@pytest.mark.parametrize(
    "body",
    [
        {"run": "setsid sh -c 'echo $$ > pid; exec sleep 999' & wait"},
        {"run": "exec env -i sh -c 'echo $$ > pid; exec sleep 999'"},
        {"type": "python", "call": "jobs:linger"},
    ],
    ids=["left its session", "cleared its environment", "an interpreter"],
)
def test_what_is_left_of_a_step_in_doubt_is_killed(project, body):
    project.write(
        "jobs.py",
        """
        import os, pathlib, time
        def linger():
            pathlib.Path("pid").write_text(f"{os.getpid()}\\n")
            time.sleep(999)
        """,
    )
    project.workflow({"id": "a", **body})
    engine = project.start("run", "flow", "--id", "x")
    pid = int(until(lambda: project.lines("pid"))[0])
    until(lambda: b"started" in next(project.folder.rglob("*.receipts")).read_bytes())
    engine.kill_engine_and_keeper()
    assert is_alive(pid)

    assert project.statuses() == {"a": "INTERRUPTED"}
    assert not is_alive(pid)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_reboot_interrupts_and_does_not_fail(project, number):
    trapping = {"id": "b", "dependsOn": [], "run": "trap 'exit 1' TERM HUP; ./step & wait"}
    project.workflow(step("a"), trapping)
    engine = project.run_into("a", "b")
    root = psutil.Process(engine.process.pid)
    send([root, *root.children(recursive=True)], number)

    assert engine.code == 75
    assert project.statuses() == {"a": "INTERRUPTED", "b": "INTERRUPTED"}
    assert "onward recover" in engine.stderr


def test_a_foreign_sigterm_to_a_step_is_doubt_but_another_signal_is_failure(project):
    project.workflow(step("a"))
    for id, number, code in [("x", signal.SIGTERM, 3), ("y", signal.SIGKILL, 1)]:
        engine = project.run_into("a", command=("run", "flow", "--id", id))
        psutil.Process(project.pid_of("a", id)).send_signal(number)
        assert engine.code == code
    assert (project.statuses("x"), project.statuses("y")) == ({"a": "INTERRUPTED"}, {"a": "FAILED"})


def launch_left_unread(project):
    """Leaves a launch for `b` in the socket of a frozen keeper whose engine is dead."""
    project.workflow(
        step("a", idempotent=True),
        {"id": "ok", "type": "manual_approval"},
        step("b"),
        recovery=UNLESS_IN_DOUBT,
    )
    server = project.serve()
    project.api.run("flow", id="x", detach=True)
    project.reach("AWAITING_APPROVAL")
    keeper = server.keeper()
    keeper.suspend()
    project.api.approve("x", detach=True)
    until(lambda: project.statuses()["b"] == "RUNNING")
    until(lambda: psutil.Process(server.process.pid).status() == psutil.STATUS_SLEEPING)
    server.kill_engine()
    return keeper


def test_a_launch_unread_by_a_frozen_keeper_is_not_judged(project):
    keeper = launch_left_unread(project)
    assert project.statuses()["b"] == "RUNNING"
    retry = project.start("retry", "x")
    project.reach("RUNNING")
    assert project.effects == ["a"]

    keeper.resume()

    # The engine may have died between its commit and the sending: then `b` is in doubt.
    assert (retry.code, project.effects) in [(0, ["a", "b"]), (3, ["a"])]


def test_a_frozen_engine_and_step_are_not_declared_dead(project):
    project.workflow(step("a", idempotent=True), recovery=resuming())
    project.workflow(step("other"), name="other")
    engine = project.run_into("a")
    root = psutil.Process(engine.process.pid)
    frozen = [root, *root.children(recursive=True)]
    send(frozen, signal.SIGSTOP)

    project.cli("recover")
    project.serve()
    project.api.run("other", id="y", detach=True)
    project.reach("COMPLETED", "y")
    assert project.api.show("x").status == "RUNNING"

    send(frozen, signal.SIGCONT)
    project.release("a")
    assert engine.code == 0
    assert project.effects == ["a", "other"]


def test_a_torn_receipt_puts_only_its_own_step_in_doubt(project):
    project.workflow(step("a"), step("b", dependsOn=[]), step("c", dependsOn=["a", "b"]))
    engine = project.run_into("a", "b")
    keeper = engine.keeper()
    engine.kill_engine()
    (journal,) = project.folder.rglob("*.receipts")
    project.release("a")
    until(lambda: b'a-1\\"' in journal.read_bytes())
    project.release("b")
    until(lambda: not is_alive(keeper.pid))
    lines = journal.read_bytes().split(b"\n")
    journal.write_bytes(b"\n".join(x[:-40] if b'a-1\\"' in x else x for x in lines))

    assert project.statuses() == {"a": "INTERRUPTED", "b": "COMPLETED", "c": "PENDING"}


def test_a_pipe_from_a_dead_engine_closes_while_its_step_runs(project):
    project.workflow(step("a"))
    project.hold("a")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    engine = subprocess.Popen([*ONWARD, "run", "flow", "--id", "x"], cwd=project.folder, **pipes)
    project.wait_for("a")
    engine.kill()
    engine.communicate(timeout=60)
    assert is_alive(project.pid_of("a"))


def test_a_timeout_is_enforced_with_no_engine(project):
    project.workflow(step("a", timeout="3s"))
    project.run_into("a").kill_engine()
    assert project.reach("FAILED").step("a").error == "timed out after 3s"


def test_a_queued_execution_is_not_interrupted(project):
    project.write("onward.yaml", "maxConcurrentSteps: 1")
    project.workflow(step("a"))
    for id in "xy":
        project.api.run("flow", id=id, detach=True)
    project.crash_in("a", command=["serve"])
    assert {e.id: e.status for e in project.api.list()} == {"x": "INTERRUPTED", "y": "QUEUED"}

    project.serve()
    project.reach("COMPLETED", "y")
    assert project.events("execution.interrupted", "y") == []


def test_a_retry_delay_keeps_its_time_across_a_crash(project):
    retry = {"maxAttempts": 2, "delay": "4s"}
    project.workflow(step("a", idempotent=True, retry=retry), recovery=resuming())
    project.flag("fail", "a").touch()
    engine = project.start("run", "flow", "--id", "x")
    project.wait_for("a")
    due_at = until(lambda: project.api.show("x").step("a").due_at)
    engine.kill_everything()
    project.flag("fail", "a").unlink()
    assert project.api.show("x").step("a").due_at == due_at

    (execution,) = project.api.recover()

    assert execution.status == "COMPLETED"
    assert execution.step("a").started_at >= due_at


def test_kills_at_any_instant_never_repeat_an_unmarked_step(project):
    ids = [f"s{n}" for n in range(60)]
    project.workflow(*map(step, ids), recovery=UNLESS_IN_DOUBT | {"maxAutoResumeAttempts": 20})
    for round in range(8):
        started = len(project.effects)
        engine = project.start("run", "flow", "--id", "x")
        until(lambda n=started, e=engine: len(project.effects) > n or e.process.poll() is not None)
        time.sleep(round * 0.003)  # moves the kill about within a step; any instant will do
        if engine.process.poll() is None:
            engine.kill_everything() if round % 2 else engine.kill_engine()
        until(lambda: "RUNNING" not in project.statuses().values())
        for id in [id for id, status in project.statuses().items() if status == "INTERRUPTED"]:
            project.api.resolve("x", id, skip=True, detach=True)

    execution = project.api.run("flow", id="x")

    assert execution.status == "COMPLETED"
    assert len(project.effects) == len(set(project.effects))
    assert {s.id for s in execution.steps if s.status == "COMPLETED"} <= set(project.effects)


def test_an_exception_in_the_host_program_leaves_a_recoverable_execution(project):
    project.workflow(step("a"))
    project.hold("a")

    def explode(execution):
        raise RuntimeError("the caller's own bug")

    with pytest.raises(RuntimeError):
        onward.Project(project.folder, on_progress=explode).run("flow", id="x")
    project.release("a")
    project.reach("COMPLETED")
    assert project.effects == ["a"]
