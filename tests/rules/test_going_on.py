"""Going on past a failure or a skip, and giving up at a workflow's timeout."""

import pytest
from harness import approval, module, resuming, step
from in_memory import Run

from onward.core.attempts import Outcome
from onward.errors import Conflict
from onward.rules.executions import answers, manual_retry, recovery, resolution
from onward.rules.executions.start import claim

EXCUSED = {"continueOnFailure": True}


def test_dependants_go_on_past_a_failure_and_the_execution_completes():
    run = Run(step("a", **EXCUSED), step("b", when="steps.a.status == 'FAILED'"))
    run.fail("a")
    run.end("b")
    assert (run.record.status, run.statuses["a"]) == ("COMPLETED", "FAILED")


def test_such_a_failure_is_final_but_for_a_retry_from_it():
    run = Run(step("a", **EXCUSED), step("b"))
    run.fail("a")
    run.fail("b")
    assert manual_retry.plan_retry(run.state, None, None).runs == ["b"]
    assert manual_retry.plan_retry(run.state, "a", None).runs == ["a", "b"]
    with pytest.raises(Conflict, match="gone on past"):
        resolution.resolve(run.state, "ann", run.now, "a", "1", False)
    resolution.resolve(run.state, "ann", run.now, "b", "1", False)
    assert (run.record.status, run.statuses["a"]) == ("QUEUED", "FAILED")


def test_it_never_covers_a_step_in_doubt():
    run = Run(step("a", **EXCUSED), step("b"), recovery=resuming("RESUME_UNLESS_IN_DOUBT"))
    assert run.crash().decide().reason == "step_not_idempotent"


def test_a_loop_fails_as_a_whole_and_an_item_in_doubt_still_stops_the_execution():
    loop = step("a", forEach={"items": [1, 2, 3], "concurrency": 2}, **EXCUSED)
    run = Run(loop, step("b"))
    run.fail("a[0]")
    run.end("a[1]")
    assert (run.launched, run.statuses["a"]) == (["a[0]", "a[1]", "b"], "FAILED")
    run = Run(loop, step("b"))
    run.fail("a[0]")
    assert (run.crash().record.status, "b" in run.launched) == ("INTERRUPTED", False)


def test_a_rejection_can_lead_to_another_branch():
    branch = step("no", when="not steps.ask.output.approved", dependsOn=["ask"])
    run = Run(approval("ask", **EXCUSED), step("yes", when="steps.ask.output.approved"), branch)
    answers.answer(run.state, "ann", run.now, None, False, None)
    run.advance()
    assert run.launched == ["no"]


def test_a_dependant_of_such_an_approval_needs_a_when(project):
    project.workflow(approval("ask", **EXCUSED), step("charge"))
    (problem,) = project.api.validate()
    assert "would run even if 'ask' is rejected" in problem.message


@pytest.mark.parametrize(
    ("skips", "launched"), [(True, ["other", "join"]), (False, ["other", "b", "c", "join"])]
)
def test_a_skip_passes_to_all_that_depends_only_on_it(skips, launched):
    first = step("a", when="false", skipDependents=skips)
    beside = step("other", dependsOn=[]), step("join", dependsOn=["c", "other"])
    run = Run(first, step("b"), step("c"), *beside)
    for path in launched:
        run.end(path)
    assert (run.launched, run.record.status) == (launched, "COMPLETED")


def test_without_fail_fast_all_else_runs_and_the_execution_still_fails():
    others = step("each", dependsOn=[], forEach=[1, 2]), approval("ask", dependsOn=[])
    run = Run(step("a"), step("after"), *others, failFast=False)
    run.fail("a")
    run.fail("each[0]")
    run.advance()
    run.end("each[1]")
    assert run.record.status == "AWAITING_APPROVAL"
    answers.answer(run.state, "ann", run.now, None, True, None)
    run.advance()
    assert (run.record.status, "after" in run.launched) == ("FAILED", False)
    assert run.record.message.endswith("All that failed: 'a', 'each[0]'.")


NAP = {"id": "nap", "type": "wait", "duration": "1d"}


def test_a_workflows_timeout_ends_its_waits_but_not_its_handlers():
    run = Run(NAP, timeout="1h", onFailure=[NAP | {"id": "later"}])
    run.advance(3599)
    assert run.statuses["nap"] == "RUNNING"
    run.advance(1)
    assert (run.statuses["nap"], run.statuses["later"]) == ("CANCELLED", "RUNNING")
    run.advance(86400)
    assert (run.record.status, run.record.reason) == ("FAILED", "timed_out")


def test_it_fails_no_interrupted_execution_and_a_retry_starts_it_afresh():
    run = Run(NAP, timeout="1h")
    run.now += 7200
    assert run.crash().record.status == "INTERRUPTED"
    manual_retry.retry(
        run.state, manual_retry.plan_retry(run.state, None, None), "ann", run.now, False
    )
    assert run.record.deadline is None


def test_it_kills_a_process_and_needs_no_engine_at_an_approval(project):
    project.workflow(step("a", **EXCUSED), timeout="300ms")
    project.hold("a")
    assert project.api.run("flow").reason == "timed_out"
    project.workflow(approval("ask"), timeout="1h")
    project.api.run("flow", id="x")
    assert project.query("SELECT due_at = deadline FROM executions WHERE id = 'x'") == [(1,)]
    project.query("UPDATE executions SET due_at = 1, deadline = 1 WHERE id = 'x'")
    assert project.cli("show", "x", "--json").json["reason"] == "timed_out"


def test_a_retry_goes_back_into_a_failed_loop_while_an_item_of_it_is_in_doubt():
    loop = step("a", forEach={"items": [1, 2], "concurrency": 2}, verify="./check", **EXCUSED)
    run = Run(loop, step("b"))
    run.fail("a[0]")
    run.crash()
    planned = manual_retry.plan_retry(run.state, None, None)
    manual_retry.retry(run.state, planned, "ann", run.now, False)
    claim(run.state, "engine", run.now)
    run.advance()
    assert "b" not in run.launched
    assert [
        node.path for node in run.state.running if run.state.step(node).is_asking
    ] == planned.verifies
    assert "a[1]" in planned.verifies


def test_a_tolerated_item_in_doubt_still_fails_the_execution():
    loop = step("a", forEach={"items": [1], "tolerateFailures": 1}, **EXCUSED)
    run = Run(loop, recovery=resuming("RESUME_UNLESS_IN_DOUBT"))
    run.crash().resume()
    assert run.record.reason == "items_failed"


def test_a_rejection_inside_a_module_is_not_excused(project):
    project.workflow(approval("ask"), name="asking")
    project.workflow(module("m", "asking", **EXCUSED), step("charge"))
    project.api.run("flow", id="x")
    assert (project.api.reject("x").status, project.effects) == ("FAILED", [])


def test_a_step_that_the_workflows_timeout_cut_off_is_not_excused():
    run = Run(step("a", **EXCUSED), step("b"), timeout="1h")
    run.now += 3600
    run.fail("a")
    assert manual_retry.plan_retry(run.state, None, None).runs == ["a", "b"]


def test_a_module_that_is_gone_past_has_failed_once_nothing_in_it_is_in_doubt():
    inner = [step("safe", idempotent=True), step("bad", dependsOn=[])]
    run = Run(
        module("m", "inner", continueOnFailure=True),
        step("mend", when="steps.m.status == 'FAILED'"),
        modules={"inner": inner},
        recovery=resuming("RESUME_UNLESS_IN_DOUBT"),
    )
    run.fail("m/bad")
    assert run.crash().decide() is None
    run.resume()
    assert (run.statuses["m"], run.statuses["mend"]) == ("FAILED", "RUNNING")


@pytest.mark.parametrize("way_on", ["retry", "resolve"])
def test_an_item_with_no_answer_can_be_settled_though_its_optional_loop_has_failed(way_on):
    loop = {"items": [1, 2], "tolerateFailures": 1}
    keys = {"verify": "check", "retry": {"maxAttempts": 2, "delay": 0}, "continueOnFailure": True}
    run = Run(step("a", forEach=loop, **keys))
    run.fail("a[0]")
    run.advance(3600)
    run.fail("a[0]")  # its verify
    run.fail("a[1]")
    run.advance(3600)
    run.end("a[1]", output="false")
    run.fail("a[1]")
    assert run.record.reason == "items_failed"
    if way_on == "retry":
        assert "a[0]" in run.retry().verifies
        run.end("a[0]", output="true")
    else:
        resolution.resolve(run.state, "ann", run.now, "a[0]", "1", False)
        run.retry()
    run.end("a[1]", output="false")
    run.end("a[1]")
    assert run.record.status == "COMPLETED"


def test_no_module_stays_in_doubt_once_a_verify_has_answered_for_its_step():
    inner = [step("a"), module("deep", "checked", dependsOn=[])]
    modules = {"inner": inner, "checked": [step("b", verify="check")]}
    keys = {"modules": modules, "recovery": resuming("RESUME_UNLESS_IN_DOUBT")}
    run = Run(module("m", "inner", **EXCUSED), **keys)
    run.fail("m/a")
    run.end("m/deep/b", Outcome.IN_DOUBT)
    assert run.statuses["m/deep"] == "INTERRUPTED"
    run.preparer.run(recovery.ask_settled(run.state, run.decide(), run.now + 3600))
    run.end("m/deep/b", output="true")
    run.resume()
    assert run.record.status == "COMPLETED"
    assert (run.statuses["m"], run.statuses["m/deep"]) == ("FAILED", "FAILED")
