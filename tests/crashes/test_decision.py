"""Whether an interrupted execution resumes by itself."""

import shutil
from pathlib import Path

import pytest
from harness import approval, module, resuming, step, until

from onward.definitions.settings.model import read_settings
from onward.engine import submission
from onward.engine.recovery.orphans import AT_ONCE
from onward.engine.wiring import open_services
from onward.rules.records import TriggerInfo

pytestmark = pytest.mark.both_ledgers

MARKED = {"idempotent": True}


def skip_reason(project):
    before = project.effects
    project.cli("recover")
    project.api.recover()
    (event,) = project.events("execution.auto_resume.skipped")
    execution = project.api.show("x")
    assert (execution.status, execution.reason) == ("INTERRUPTED", event.reason)
    assert project.effects == before
    return event.reason


@pytest.mark.parametrize(
    ("recovery", "marks", "reason"),
    [
        ({}, MARKED, "not_opted_in"),
        ({"policy": "ABORT"}, {}, "not_opted_in"),
        (resuming("ABORT"), MARKED, "policy_abort"),
        (resuming(), {}, "step_not_idempotent"),
        (resuming("RESUME_UNLESS_IN_DOUBT"), {}, "step_not_idempotent"),
        (resuming("RESUME_FROM_START"), MARKED, "step_not_idempotent"),
    ],
)
def test_it_stops_safely_and_says_why_once(project, recovery, marks, reason):
    project.workflow(step("a"), step("b", **marks), recovery=recovery)
    project.crash_in("b")
    assert skip_reason(project) == reason


def test_the_skip_names_the_step_and_the_way_on(project):
    project.workflow(step("send"), name="inner")
    project.workflow(module("m", "inner"), recovery=resuming())
    project.crash_in("m/send")
    said = project.cli("run", "flow", "--id", "x", code=3).stderr
    (event,) = project.events("execution.auto_resume.skipped")
    assert event.step == "m/send"
    assert "'m/send'" in event.message
    assert "onward resolve x m/send" in said
    assert "onward retry x" in said.splitlines()[-1]
    assert project.statuses() == {"m": "INTERRUPTED", "m/send": "INTERRUPTED"}


@pytest.mark.parametrize("command", [("recover",), ("run", "flow", "--id", "x")])
def test_it_resumes_under_the_same_id_and_runs_later_steps_marked_or_not(project, command):
    project.workflow(step("a"), step("b", **MARKED), step("c"), recovery=resuming())
    project.crash_in("b")
    project.cli(*command)
    execution = project.api.show("x")
    assert (execution.status, execution.auto_resumes) == ("COMPLETED", 1)
    assert [s.attempts for s in execution.steps] == [1, 2, 1]
    assert project.effects == ["a", "b", "b", "c"]
    assert len(set(project.lines("keys-b"))) == 1
    assert len(project.events("execution.auto_resume")) == 1


def test_serve_decides_at_start_and_continuously(project):
    project.workflow(step("a", **MARKED), recovery=resuming())
    project.crash_in("a")
    project.serve()
    project.reach("COMPLETED")
    engine = project.run_into("a", command=("run", "flow", "--id", "y"))
    engine.kill_everything()
    project.release("a")
    assert project.reach("COMPLETED", "y").auto_resumes == 1


def test_several_recoverers_at_once_resume_it_once(project):
    project.workflow(step("a", **MARKED), step("b"), recovery=resuming())
    project.crash_in("a")
    assert [command.code for command in [project.start("recover") for _ in range(4)]] == [0] * 4
    assert project.reach("COMPLETED").auto_resumes == 1
    assert project.effects == ["a", "a", "b"]


@pytest.mark.parametrize("trigger", ["webhook", "schedule"])
@pytest.mark.parametrize("is_listed", [False, True])
def test_triggered_executions_need_also_resume(project, trigger, is_listed):
    also = [trigger] if is_listed else []
    project.workflow(step("a", **MARKED), recovery=resuming(alsoResume=also))
    with open_services(project.folder, read_settings(project.folder), create=True) as services:
        services.submitter.submit(
            submission.prepare(project.folder, "flow", {}, TriggerInfo(trigger)),
            "x",
            None,
            "t",
        )
    project.crash_in("a", command=["serve"])
    if is_listed:
        assert [execution.status for execution in project.api.recover()] == ["COMPLETED"]
    else:
        assert skip_reason(project) == f"trigger_{trigger}"


def test_an_open_approval_stops_a_resume(project):
    project.workflow(step("a", **MARKED), approval("ok", dependsOn=[]), recovery=resuming())
    project.crash_in("a")
    assert skip_reason(project) == "awaiting_approval"


@pytest.mark.parametrize("name", ["flow", "inner"])
@pytest.mark.parametrize("change", ["edited", "invalid", "gone"])
def test_a_changed_definition_stops_a_resume(project, name, change):
    project.workflow(step("a"), name="inner")
    project.workflow(module("m", "inner", **MARKED), recovery=resuming())
    project.crash_in("m/a")
    file = project.folder / f"workflows/{name}.yaml"
    if change == "gone":
        file.unlink()
    else:
        file.write_text(file.read_text() + ("version: 2\n" if change == "edited" else "]["))
    project.cli("run", "flow", "--id", "x", code=3)
    assert skip_reason(project) == "definition_changed"


def test_comments_layout_key_order_and_a_move_are_no_change(project):
    project.workflow(step("a", **MARKED), recovery={"autoResumeOnRestart": True}).rename(
        project.folder / "workflows/first.yml"
    )
    project.crash_in("a")
    (project.folder / "workflows/first.yml").unlink()
    project.write(
        "workflows/deep/moved.yaml",
        """
        # tidied
        steps: [{idempotent: true, run: ["./step"], id: 'a'}]
        recovery: {autoResumeOnRestart: true}
        name: flow
        """,
    )
    assert [execution.status for execution in project.api.recover()] == ["COMPLETED"]


def test_a_file_outside_the_workflows_folder_resumes(project):
    project.workflow(step("a", **MARKED), recovery=resuming()).rename(project.folder / "job.yaml")
    project.crash_in("a", command=("run", "job.yaml", "--id", "x"))
    project.cli("run", "job.yaml", "--id", "x")
    assert project.effects == ["a", "a"]


def test_the_limit_holds_in_a_crash_loop_and_a_manual_retry_leaves_the_count(project):
    project.workflow(step("a", **MARKED), recovery=resuming(maxAutoResumeAttempts=2))
    for _ in range(3):
        project.crash_in("a")
    assert skip_reason(project) == "attempts_exhausted"
    project.crash_in("a", command=("retry", "x"))
    (execution,) = project.api.recover()
    assert (execution.reason, execution.auto_resumes) == ("attempts_exhausted", 2)
    assert project.effects == ["a"] * 4


def test_missing_artifacts_stop_a_resume(project):
    make = {"id": "make", "run": 'echo 1 > "$ONWARD_ARTIFACTS/data"'}
    project.workflow(make, step("b", **MARKED), recovery=resuming())
    project.crash_in("b")
    shutil.rmtree(Path(project.api.show("x").step("make").artifacts[0]).parent)
    assert skip_reason(project) == "artifacts_missing"
    assert "--from make" in project.cli("retry", "x", "--dry-run").stderr


@pytest.mark.parametrize(
    ("policy", "status"),
    [("RESUME_FROM_LAST_INCOMPLETE", "INTERRUPTED"), ("RESUME_UNLESS_IN_DOUBT", "COMPLETED")],
)
def test_an_unmarked_step_that_left_a_receipt(project, policy, status):
    project.workflow(step("a"), step("b", **MARKED), recovery=resuming(policy))
    project.run_into("a").kill_engine()
    project.release("a")
    until(lambda: project.statuses()["a"] == "COMPLETED")
    assert [execution.status for execution in project.api.recover()] == [status]
    assert project.effects.count("a") == 1


def test_with_nothing_in_flight_the_next_step_needs_the_mark(project):
    project.workflow(step("a", retry={"on": [7], "delay": "1h"}), recovery=resuming())
    project.flag("fail", "a").touch()
    engine = project.start("run", "flow", "--id", "x")
    project.wait_for("a")
    until(lambda: project.api.show("x").step("a").due_at)
    engine.kill_everything()
    assert skip_reason(project) == "step_not_idempotent"
    assert "would start next" in project.api.show("x").message


@pytest.mark.parametrize("survives", [False, True])
def test_from_start_runs_all_again_with_the_same_keys(project, survives):
    steps = [step("a", **MARKED), step("b", **MARKED), step("c")]
    project.workflow(*steps, recovery=resuming("RESUME_FROM_START"))
    engine = project.run_into("b")
    engine.kill_engine() if survives else engine.kill_everything()
    recover = project.start("recover")
    project.wait_for("b", times=2)
    project.release("b")
    assert recover.code == 0
    assert project.effects == ["a", "b", "a", "b", "c"]
    assert len(set(project.lines("keys-a"))) == 1


@pytest.mark.parametrize(
    ("outer", "inner", "resumes"),
    [(True, None, True), (None, True, True), (True, False, False), (False, True, False)],
)
def test_marks_pass_down_and_any_false_wins(project, outer, inner, resumes):
    project.workflow(step("one"), step("two", idempotent=inner), name="inner")
    project.workflow(module("m", "inner", idempotent=outer), recovery=resuming())
    project.crash_in("m/two")
    project.api.recover()
    assert project.effects == ["m/one", "m/two", *["m/two"] * resumes]


def test_every_parallel_step_in_flight_needs_the_mark(project):
    project.workflow(step("a", **MARKED), step("b", dependsOn=[]), recovery=resuming())
    project.crash_in("a", "b")
    assert skip_reason(project) == "step_not_idempotent"


def test_a_retry_policy_does_not_answer_an_interruption(project):
    project.workflow(step("a", retry={"maxAttempts": 5, "delay": 0}, **MARKED))
    project.crash_in("a")
    assert skip_reason(project) == "not_opted_in"


def test_artifacts_are_emptied_while_checkpoints_and_logs_survive(project):
    script = """
        ls "$ONWARD_ARTIFACTS" >> seen; ls "$ONWARD_CHECKPOINT" >> seen
        touch "$ONWARD_ARTIFACTS/part$ONWARD_ATTEMPT" "$ONWARD_CHECKPOINT/cursor"
        echo "$ONWARD_CHECKPOINT" > where; echo "try $ONWARD_ATTEMPT"; ./step
    """
    project.workflow({"id": "a", "run": script, **MARKED}, recovery=resuming())
    engine = project.run_into("a")
    until(lambda: list(project.api.logs("x")))
    engine.kill_everything()
    project.release("a")
    (execution,) = project.api.recover()
    assert project.lines("seen") == ["cursor"]
    assert [Path(file).name for file in execution.step("a").artifacts] == ["part2"]
    assert not Path(project.lines("where")[0]).exists()
    assert [(c.attempt, c.data[:5]) for c in project.api.logs("x")] == [
        (1, b"try 1"),
        (2, b"try 2"),
    ]


def test_recover_takes_up_more_orphans_than_it_reads_in_a_turn(project):
    nap = {"id": "nap", "type": "wait", "duration": "1h"}
    project.workflow(nap)
    ids = {project.api.run("flow", detach=True).id for _ in range(2 * AT_ONCE + 1)}
    server = project.serve()
    until(lambda: len(project.api.list(status="RUNNING")) == len(ids))
    server.kill_engine()
    assert {(e.id, e.reason) for e in project.api.recover()} == {(i, "not_opted_in") for i in ids}
