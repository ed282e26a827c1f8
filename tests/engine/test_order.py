"""Order, conditions, retries, modules and keys, with no crash involved."""

import pytest
from harness import module, step, until

from onward import Refused

pytestmark = pytest.mark.both_ledgers


def test_ready_steps_run_in_parallel_and_a_join_waits_for_all(project):
    project.workflow(step("a"), step("b", dependsOn=[]), step("c", dependsOn=["a", "b"]))
    engine = project.run_into("a", "b")
    project.release("a")
    until(lambda: project.statuses()["a"] == "COMPLETED")
    assert project.statuses()["c"] == "PENDING"
    project.release("b")
    assert engine.code == 0


def test_no_more_steps_run_than_the_setting_allows(project):
    project.write("onward.yaml", "maxConcurrentSteps: 3")
    count = "mkdir -p in; touch in/$$; ls in | wc -l >> counts; sleep 0.05; rm in/$$"
    project.workflow(*({"id": f"s{n}", "run": count, "dependsOn": []} for n in range(8)))
    for _ in range(5):
        project.api.run("flow", detach=True)
    project.serve()
    until(lambda: len(project.api.list(status="completed")) == 5)
    assert 1 < max(map(int, project.lines("counts"))) <= 3


def test_after_a_failure_running_steps_finish_and_none_starts(project):
    project.workflow(step("bad"), step("slow", dependsOn=[]), step("after"))
    project.flag("fail", "bad").touch()
    engine = project.run_into("slow")
    until(lambda: project.statuses()["bad"] == "FAILED")
    project.release("slow")
    assert engine.code == 1
    assert project.statuses() == {"bad": "FAILED", "slow": "COMPLETED", "after": "PENDING"}
    assert [note.type for note in project.api.inbox()] == ["execution.failed"]


def test_a_skipped_step_or_module_satisfies_its_dependants(project):
    project.workflow(step("one"), name="inner")
    project.workflow(
        step("a", when="inputs.n > 1"),
        module("m", "inner", when="{{ steps.a.status != 'SKIPPED' }}"),
        step("b", when=False, env={"X": "{{ steps.m.output.missing }}"}),
        step("c", when="steps.a.output is none"),
        inputs={"n": {"type": "integer", "default": 0}},
    )
    assert [s.status for s in project.api.run("flow").steps] == ["SKIPPED"] * 4 + ["COMPLETED"]
    assert project.effects == ["c"]


def test_the_text_false_is_not_taken_for_true(project):
    project.workflow({"id": "a", "run": "echo false"}, step("b", when="steps.a.output"))
    assert "compare it" in project.api.run("flow").step("b").error
    assert project.effects == []


@pytest.mark.parametrize(
    ("keys", "starts"),
    [
        ({"idempotent": True, "retry": {"maxAttempts": 3, "delay": 0}}, 3),
        ({"retry": {"maxAttempts": 2, "delay": 0, "on": [7]}}, 2),
        ({"retry": {"maxAttempts": 3, "delay": 0, "on": [75]}}, 1),
        ({"idempotent": True, "retry": {"delay": 0, "on": 75}}, 1),
    ],
)
def test_a_failure_is_repeated_only_when_that_is_safe(project, keys, starts):
    project.workflow(step("a", **keys))
    project.flag("fail", "a").touch()
    assert project.api.run("flow").status == "FAILED"
    assert project.effects == ["a"] * starts
    assert len(set(project.lines("keys-a"))) == 1


def test_delays_grow_by_the_backoff(project):
    retry = {"maxAttempts": 3, "delay": "50ms", "backoff": 3}
    project.workflow(
        {"id": "a", "run": 'test "$ONWARD_ATTEMPT" = 3', "idempotent": True, "retry": retry}
    )
    assert project.api.run("flow", id="x").status == "COMPLETED"
    assert [event.message.split()[-1] for event in project.events("step.retry")] == [
        "50ms.",
        "150ms.",
    ]


def test_a_modules_retry_repeats_only_its_failed_step_and_only_if_safe(project):
    project.workflow(step("one"), step("two", idempotent=True), step("three"), name="inner")
    project.workflow(module("m", "inner", retry={"maxAttempts": 2, "delay": 0}))
    for path, effects in [("m/three", ["one", "two", "three"]), ("m/two", ["one", "two", "two"])]:
        before = len(project.effects)
        project.flag("fail", path).touch()
        assert project.api.run("flow").step("m").status == "FAILED"
        assert project.effects[before:] == [f"m/{id}" for id in effects]


def test_a_modules_timeout_stops_its_steps(project):
    project.workflow(step("one"), name="inner")
    project.workflow(module("m", "inner", timeout="300ms"))
    project.hold("m/one")
    assert "timed out" in project.api.run("flow").step("m").error


def test_a_key_gives_one_execution_whatever_its_id(project):
    project.workflow(step("a"), key="{{ inputs.week }}", inputs={"week": {}, "note": {}})
    first = project.api.run("flow", {"week": "1"})
    assert project.api.run("flow", {"week": "1"}, id="another").id == first.id
    assert project.api.run("flow", {"week": "2"}).id != first.id
    with pytest.raises(Refused, match="other inputs"):
        project.api.run("flow", {"week": "1", "note": "new"})
    with pytest.raises(Refused, match="is empty"):
        project.api.run("flow")
    assert project.effects == ["a", "a"]


def test_an_id_that_exists_starts_nothing_new(project):
    project.workflow(step("a"), inputs={"n": {}})
    project.workflow(step("b"), name="other")
    engine = project.run_into("a")
    follower = project.start("run", "flow", "--id", "x", "--json")
    until(lambda: "RUNNING" in follower.stderr)
    project.release("a")
    assert (engine.code, follower.code, follower.json["status"]) == (0, 0, "COMPLETED")
    project.cli("run", "flow", "--id", "x")
    assert (
        "other inputs" in project.cli("run", "flow", "--id", "x", "--input", "n=1", code=2).stderr
    )
    assert "runs 'flow'" in project.cli("run", "other", "--id", "x", code=2).stderr
    assert project.effects == ["a"]


def test_idempotency_keys_differ_unless_a_template_says_otherwise(project):
    project.workflow(step("one"), name="inner")
    keyed = [step("c", idempotencyKey="bill-{{ 1 + 1 }}"), module("m", "inner", idempotencyKey="k")]
    project.workflow(step("a"), step("b"), *keyed)
    executions = [project.api.run("flow") for _ in range(2)]
    assert len({*project.lines("keys-a"), *project.lines("keys-b")}) == 4
    assert project.lines("keys-c") == ["bill-2"] * 2
    assert project.lines("keys-m.one") == ["k/one"] * 2
    assert executions[0].step("a").idempotency_key == project.lines("keys-a")[0]


def test_an_output_that_cannot_be_worked_out_fails_the_execution(project):
    project.workflow(step("a"), outputs={"n": "{{ steps.a.output.n }}"})
    assert project.api.run("flow", id="x").reason == "outputs_failed"
    project.workflow(step("a"), outputs={"n": "{{ steps.a.output }}"})
    assert project.api.retry("x", latest=True).outputs == {"n": "a-1"}
