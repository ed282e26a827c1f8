"""`retry` and `resolve`: a person decides."""

import signal
from unittest.mock import patch

import pytest
from harness import approval, module, resuming, step, until

from onward import Refused
from onward.engine.interventions import Interventions

pytestmark = pytest.mark.both_ledgers


def failed_at(project, path):
    project.flag("fail", path).touch()
    assert project.api.run("flow", id="x").status == "FAILED"
    project.flag("fail", path).unlink()


def test_a_retry_from_another_process_sees_the_same_values(project):
    env = {"SEEN": "{{ steps.a.output }} {{ inputs.n }}"}
    project.workflow(
        {"id": "a", "run": "od -An -N8 -tx8 /dev/urandom"},
        {"id": "b", "run": 'echo "$SEEN" >> seen; test "$ONWARD_ATTEMPT" = 2', "env": env},
        inputs={"n": {"type": "integer"}},
    )
    project.cli("run", "flow", "--id", "x", "--input", "n=4", code=1)
    project.cli("retry", "x")
    first, second = project.lines("seen")
    assert first == second
    assert first.endswith(" 4")


def test_a_retry_resumes_inside_a_module_and_runs_an_unmarked_step(project):
    project.workflow(step("one"), step("two"), name="inner")
    project.workflow(module("m", "inner"), step("z"))
    project.crash_in("m/two")
    project.cli("retry", "x")
    assert project.effects == ["m/one", "m/two", "m/two", "z"]
    assert project.api.show("x").auto_resumes == 0
    assert "not idempotent: 'm/two'" in project.events("execution.retried")[0].message


@pytest.mark.postgres
def test_from_resets_all_that_depends_on_the_step_and_gives_new_keys(project):
    project.workflow(step("one"), step("two"), step("three"), name="inner")
    project.workflow(step("a"), module("m", "inner"), step("z"), step("side", dependsOn=["a"]))
    project.api.run("flow", id="x")
    with pytest.raises(Refused, match="--from"):
        project.api.retry("x")
    before = len(project.effects)

    project.cli("retry", "x", "--from", "m/two")

    assert project.effects[before:] == ["m/two", "m/three", "z"]
    assert len(set(project.lines("keys-m.two"))) == len(set(project.lines("keys-z"))) == 2


def test_from_a_failed_step_empties_its_checkpoint_but_keeps_its_key(project):
    script = 'ls "$ONWARD_CHECKPOINT" >> seen; touch "$ONWARD_CHECKPOINT/cursor"; ./step'
    project.workflow({"id": "a", "run": script})
    project.flag("fail", "a").touch()
    project.api.run("flow", id="x")
    project.api.retry("x")
    project.api.retry("x", start="a")
    assert project.lines("seen") == ["cursor"]
    assert len(set(project.lines("keys-a"))) == 1


@pytest.mark.parametrize("force", [False, True])
def test_from_a_step_that_still_runs_waits_for_it_or_stops_it(project, force):
    project.workflow(step("a"), step("b"))
    project.run_into("a").kill_engine()
    retry = project.start("retry", "x", "--from", "a", *["--force"] * force)
    until(lambda: "has not ended" in retry.stderr)
    if force:
        project.wait_for("a", times=2)
    project.release("a")
    assert retry.code == 0
    assert project.effects == ["a", "a", "b"]


def test_a_dry_run_lists_and_changes_nothing(project):
    project.workflow(step("a"), step("b"), step("c"))
    failed_at(project, "b")
    before = project.api.audit()
    preview = project.cli("retry", "x", "--dry-run", "--json").json
    assert (preview["keeps"], preview["runs"], preview["repeats"]) == (["a"], ["b", "c"], ["b"])
    assert project.api.audit() == before


def test_a_retry_uses_the_stored_definition_and_says_so(project):
    project.workflow(step("a"))
    failed_at(project, "a")
    project.workflow({"id": "a", "run": "echo new"})
    assert "stored definition" in project.cli("retry", "x").stderr
    assert project.api.show("x").step("a").output == "a-2"


def test_latest_uses_the_file(project):
    project.workflow(step("a"), step("b"), step("old"))
    failed_at(project, "b")
    new = {"id": "b", "run": ["echo", "{{ inputs.word }}"]}
    project.workflow(
        step("a", idempotent=True), new, step("new"), inputs={"word": {"default": "hi"}}
    )
    execution = project.api.retry("x", latest=True)
    assert [(s.id, s.output) for s in execution.steps] == [
        ("a", "a-1"),
        ("b", "hi"),
        ("new", "new-1"),
    ]


@pytest.mark.parametrize(
    ("steps", "named"),
    [
        ([step("a", env={"X": "1"}), module("m", "inner")], "a"),
        ([approval("gate"), step("a"), module("m", "inner")], "gate"),
        ([step("a"), module("m", "inner", **{"with": {"n": 2}})], "m"),
    ],
)
def test_latest_refuses_to_reuse_a_result_whose_definition_changed(project, steps, named):
    project.workflow(step("one"), step("two"), name="inner", inputs={"n": {}})
    project.workflow(step("a"), module("m", "inner"))
    failed_at(project, "m/two")
    project.workflow(*steps)
    assert f"--from {named} " in project.cli("retry", "x", "--latest", code=2).stderr
    assert project.api.retry("x", latest=True, start=named).status != "FAILED"


@pytest.mark.postgres
def test_of_two_retries_at_once_one_wins(project):
    project.workflow(step("a"))
    failed_at(project, "a")
    project.hold("a")
    retries = [project.start("retry", "x") for _ in range(2)]
    until(lambda: any(retry.process.poll() is not None for retry in retries))
    project.release("a")
    assert sorted(retry.code for retry in retries) == [0, 2]
    assert project.effects == ["a", "a"]


@pytest.mark.both_ledgers
def test_a_commit_by_another_while_a_retry_is_planned_is_no_sign_of_a_restore(project):
    project.workflow(step("a"))
    failed_at(project, "a")
    retries = Interventions._retries

    def count_and_be_overtaken(self, id):
        count = retries(self, id)
        project.cli("run", "flow", "--detach")
        return count

    with patch.object(Interventions, "_retries", count_and_be_overtaken):
        assert project.api.retry("x", detach=True).status == "QUEUED"


def test_a_retry_is_handed_to_a_live_server_and_ctrl_c_only_stops_following(project):
    project.workflow(step("a"))
    failed_at(project, "a")
    server = project.serve()
    retry = project.run_into("a", command=("retry", "x"))
    assert project.pid_of("a") in [child.pid for child in server.keeper().children()]
    until(lambda: "RUNNING" in retry.stderr)
    retry.send(signal.SIGINT)
    assert retry.code == 130
    project.release("a")
    project.reach("COMPLETED")


def test_fixed_python_code_runs_under_a_running_server(project):
    project.write("helper.py", "WORD = 'bug'")
    project.write(
        "jobs.py",
        """
        import helper
        def warm(): return helper.WORD
        def job(): assert helper.WORD == 'fix'
        """,
    )
    calls = [("w1", "warm"), ("w2", "warm"), ("job", "job")]
    project.workflow(
        *(
            {
                "id": id,
                "type": "python",
                "call": f"jobs:{f}",
                "dependsOn": [] if f == "warm" else ["w1", "w2"],
            }
            for id, f in calls
        )
    )
    project.serve()
    project.api.run("flow", id="x", detach=True)
    project.reach("FAILED")
    project.write("helper.py", "WORD = 'fix'")
    project.cli("retry", "x")


def test_resolve_completes_a_step_in_doubt_and_goes_on(project):
    project.workflow(step("a"), step("b"), outputs={"paid": "{{ steps.a.output.paid }}"})
    project.crash_in("a")
    assert "--output" in project.cli("resolve", "x", "a", code=2).stderr
    result = project.cli("resolve", "x", "a", "--output", '{"paid": 5}', "--json").json
    assert result["outputs"] == {"paid": 5}
    assert project.effects == ["a", "b"]
    assert [event.step for event in project.events("step.resolved")] == ["a"]


def test_resolving_one_step_never_repeats_another(project):
    project.workflow(
        step("a"), step("b", dependsOn=[]), step("c", dependsOn=["a", "b"]), recovery=resuming()
    )
    project.crash_in("a", "b")
    assert "onward resolve x b" in project.cli("resolve", "x", "a", code=3).stderr
    project.cli("resolve", "x", "b", "--skip")
    assert project.statuses() == {"a": "COMPLETED", "b": "SKIPPED", "c": "COMPLETED"}
    assert sorted(project.effects) == ["a", "b", "c"]


def test_resolve_refuses_what_did_not_stop_short_and_any_approval(project):
    project.workflow(step("a"), approval("ok"), step("b"))
    project.api.run("flow", id="x")
    project.api.reject("x")
    for path, said in [
        ("a", "is COMPLETED"),
        ("b", "is PENDING"),
        ("ok", "approve"),
        ("z", "no step"),
    ]:
        with pytest.raises(Refused, match=said):
            project.api.resolve("x", path)


def test_latest_waits_for_a_running_step_that_has_become_a_module(project):
    project.workflow(step("a"), step("b"))
    project.run_into("a").kill_engine()
    project.workflow(step("one"), name="inner")
    project.workflow(module("a", "inner"), step("b"))
    assert project.api.preview_retry("x", latest=True).waits_for == ("a",)
    assert project.api.retry("x", latest=True, force=True).status == "COMPLETED"
    assert project.effects == ["a", "a/one", "b"]


def test_a_step_that_is_skipped_the_second_time_passes_on_no_old_files(project):
    export = 'echo old > "$ONWARD_ARTIFACTS/rows"'
    files = "{{ steps.export.artifacts }}"
    project.workflow(
        {"id": "check", "run": "cat wanted"},
        {"id": "export", "run": export, "when": "steps.check.output == 'yes'"},
        {"id": "load", "run": 'cat "$FROM/rows" || :', "env": {"FROM": files}},
    )
    project.write("wanted", "yes")
    assert project.api.run("flow", id="x").step("load").output == "old"
    project.write("wanted", "no")
    assert project.api.retry("x", start="check").step("load").output == ""
