import os
import pty
import select
import subprocess

import pytest
from harness import ONWARD, approval, is_alive, module, resuming, step, until

from onward import Refused

pytestmark = pytest.mark.both_ledgers


def test_without_a_terminal_it_waits_and_an_answer_drives_it_on(project):
    ask = approval("ok", message="Charge {{ steps.a.output }}?")
    project.workflow(step("a"), ask, step("b"), outputs={"why": "{{ steps.ok.output.comment }}"})
    said = project.cli("run", "flow", "--id", "x", code=3).stderr
    assert "Charge a-1?" in said
    assert "onward approve x ok" in said
    assert project.api.recover() == []

    assert project.cli("approve", "x", "--comment", "fine", "--json").json["outputs"] == {
        "why": "fine"
    }
    assert "already approved" in project.cli("reject", "x", code=2).stderr
    assert project.events("execution.auto_resume.skipped") == []


def test_a_rejection_fails_the_step_and_a_retry_asks_anew(project):
    project.workflow(approval("ok"), step("b"))
    project.api.run("flow", id="x")
    assert "too much" in project.cli("reject", "x", "--comment", "too much", code=1).stderr
    assert project.api.retry("x").status == "AWAITING_APPROVAL"
    assert project.effects == []
    assert project.api.approve("x").status == "COMPLETED"
    assert project.api.retry("x", start="ok").status == "AWAITING_APPROVAL"


def test_it_stays_waiting_across_restarts_and_is_audited_once(project):
    project.workflow(approval("ok", timeout="1h"), step("b"), recovery=resuming())
    project.workflow(step("other"), name="other")
    project.api.run("flow", id="x", detach=True)
    deadlines = set()
    for round in range(3):
        server = project.serve()
        project.api.run("other", id=f"y{round}", detach=True)
        project.reach("COMPLETED", f"y{round}")
        deadlines.add(project.reach("AWAITING_APPROVAL").step("ok").due_at)
        server.kill_everything()
    assert [e.reason for e in project.events("execution.auto_resume.skipped")] == [
        "awaiting_approval"
    ]
    assert [note.type for note in project.api.inbox()] == ["approval.requested"]
    assert len(deadlines) == 1
    assert project.api.approve("x").status == "COMPLETED"


@pytest.mark.parametrize("has_server", [False, True])
def test_a_deadline_fails_it_with_or_without_an_engine(project, has_server):
    project.workflow(approval("ok", timeout="500ms"), step("b"))
    if has_server:
        project.serve()
    project.api.run("flow", id="x", detach=has_server)
    assert "deadline" in project.reach("FAILED").step("ok").error
    with pytest.raises(Refused, match="deadline"):
        project.api.approve("x")


@pytest.mark.parametrize("timeout", ["1s", "2s", "1h"])
def test_of_approve_reject_and_the_deadline_one_wins(project, timeout):
    project.workflow(approval("ok", timeout=timeout), step("b"))
    project.api.run("flow", id="x")
    answers = [project.start(word, "x") for word in ("approve", "reject", "approve")]
    codes = [answer.code for answer in answers]
    (won,) = [e.type for e in project.api.audit() if e.type.startswith("approval.")][1:]
    expected = {
        "approval.approved": [0, 2, 2],
        "approval.rejected": [1, 2, 2],
        "approval.expired": [2] * 3,
    }
    assert sorted(codes) == expected[won]
    assert project.effects == ["b"] * (won == "approval.approved")


def test_an_answer_goes_to_the_live_engine(project):
    project.workflow(step("a"), approval("ok", dependsOn=[]), step("b"))
    engine = project.run_into("a")
    approve = project.start("approve", "x")
    project.wait_for("b")
    project.release("a")
    assert (engine.code, approve.code) == (0, 0)
    assert project.effects == ["a", "b"]


def test_recover_takes_up_an_answer_whose_driver_was_lost(project):
    project.workflow(approval("ok"), step("b"))
    project.api.run("flow", id="x")
    assert project.api.approve("x", detach=True).status == "QUEUED"
    assert [execution.status for execution in project.api.recover()] == ["COMPLETED"]


@pytest.mark.parametrize("is_marked", [False, True])
def test_approving_takes_the_decision_anew_for_a_step_in_doubt(project, is_marked):
    steps = [step("a", idempotent=is_marked), approval("ok", dependsOn=[])]
    project.workflow(*steps, recovery=resuming())
    project.crash_in("a")
    project.api.recover()
    execution = project.api.approve("x")
    assert execution.reason == (None if is_marked else "step_not_idempotent")
    assert project.effects == ["a"] * (1 + is_marked)


def test_nothing_behind_an_approval_runs_after_its_sibling_failed(project):
    project.workflow(step("sibling"), approval("ok", dependsOn=[]), step("behind"), name="inner")
    project.workflow(module("m", "inner"), step("z"))
    project.flag("fail", "m/sibling").touch()
    assert project.api.run("flow", id="x").status == "FAILED"
    project.flag("fail", "m/sibling").unlink()
    assert project.api.retry("x").status == "AWAITING_APPROVAL"
    assert project.effects == ["m/sibling"] * 2
    assert project.api.approve("x", "m/ok").status == "COMPLETED"


def test_several_open_approvals_must_be_told_apart(project):
    project.workflow(approval("one"), approval("two", dependsOn=[]))
    project.api.run("flow", id="x")
    with pytest.raises(Refused, match="'one', 'two'"):
        project.api.approve("x")
    assert project.api.approve("x", "two").status == "AWAITING_APPROVAL"
    assert project.api.approve("x").status == "COMPLETED"


@pytest.mark.parametrize(
    ("typed", "code"), [(b"no idea\nyes: go\n", 0), (b"n\n", 1), (b"later\n", 3)]
)
def test_a_terminal_is_asked(project, typed, code):
    project.workflow(step("a"), approval("ok", message="Ship [bold]it?"), step("b"))
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    engine = subprocess.Popen([*ONWARD, "run", "flow", "--id", "x"], cwd=project.folder, **streams)
    os.write(ours, b"typed too early\nyes\n")
    screen = bytearray()

    def read():
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return screen

    until(lambda: b"Approve 'ok'?" in read())
    os.write(ours, typed)
    until(lambda: read() and engine.poll() is not None)
    assert engine.returncode == code
    assert b"Ship [bold]it?" in screen
    assert (
        project.api.show("x").step("ok").status
        == ["COMPLETED", "FAILED", "", "AWAITING_APPROVAL"][code]
    )


def test_an_execution_left_with_only_its_approval_waits_for_it(project):
    project.workflow(step("a"), approval("ok", dependsOn=[]))
    engine = project.run_into("a")
    keeper = engine.keeper()
    engine.kill_engine()
    project.release("a")
    until(lambda: not is_alive(keeper.pid))
    assert project.api.show("x").status == "AWAITING_APPROVAL"
    assert project.api.approve("x").status == "COMPLETED"
