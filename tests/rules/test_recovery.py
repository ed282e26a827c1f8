"""`recovery.decide`, one example for each thing that it can say."""

import pytest
from harness import approval, resuming, step
from in_memory import Run

from onward.core.attempts import Outcome
from onward.rules.executions.answers import answer
from onward.rules.executions.recovery import Ask, skip

SAFE, PLAIN, CHECKED = step("a", idempotent=True), step("a"), step("a", verify="true")
LENIENT, FROM_START = resuming("RESUME_UNLESS_IN_DOUBT"), resuming("RESUME_FROM_START")


def test_a_marked_step_resumes_and_runs_again_with_its_key():
    run = Run(SAFE, step("b"), recovery=resuming()).crash()
    key = run.state.steps["a"].idempotency_key
    assert run.decide() is None
    run.resume()
    assert (run.launched, run.state.steps["a"].idempotency_key) == (["a", "a"], key)


@pytest.mark.parametrize(
    ("first", "keys", "reason"),
    [
        (SAFE, {}, "not_opted_in"),
        (SAFE, {"recovery": resuming("ABORT")}, "policy_abort"),
        (SAFE, {"recovery": resuming(), "trigger": "webhook"}, "trigger_webhook"),
        (SAFE, {"recovery": resuming(), "trigger": "schedule"}, "trigger_schedule"),
        (
            SAFE,
            {"recovery": resuming(alsoResume=["webhook"]), "trigger": "schedule"},
            "trigger_schedule",
        ),
        (PLAIN, {"recovery": resuming()}, "step_not_idempotent"),
        (PLAIN, {"recovery": LENIENT}, "step_not_idempotent"),
        (CHECKED, {"recovery": FROM_START}, "step_not_idempotent"),
    ],
)
def test_what_the_definition_does_not_allow_is_not_resumed(first, keys, reason):
    assert Run(first, **keys).crash().decide().reason == reason


@pytest.mark.parametrize("trigger", ["webhook", "schedule"])
def test_a_listed_trigger_resumes(trigger):
    recovery = resuming(alsoResume=[trigger])
    assert Run(SAFE, recovery=recovery, trigger=trigger).crash().decide() is None


@pytest.mark.parametrize("hash", ["another", None])
def test_a_changed_or_missing_definition_stops_it(hash):
    assert Run(SAFE, recovery=resuming()).crash().decide(hash).reason == "definition_changed"


def test_an_open_approval_stops_it():
    run = Run(SAFE, approval("ask", dependsOn=[]), recovery=resuming()).crash()
    assert (run.decide().reason, run.decide().step.path) == ("awaiting_approval", "ask")


def test_missing_artifacts_stop_it():
    run = Run(step("make"), SAFE, recovery=resuming())
    run.end("make")
    assert run.crash().decide(missing=["make"]).reason == "artifacts_missing"


def test_resumes_are_counted_up_to_the_limit():
    run = Run(SAFE, recovery=resuming(maxAutoResumeAttempts=2))
    for _ in range(2):
        assert run.crash().decide() is None
        run.resume()
    assert run.crash().decide().reason == "attempts_exhausted"


def test_the_workflows_consent_is_judged_before_the_steps():
    assert Run(PLAIN).crash().decide("another").reason == "not_opted_in"


@pytest.mark.parametrize("outcome", [Outcome.COMPLETED, "runs on"])
def test_an_unmarked_step_that_was_not_lost_stops_only_the_strict_policy(outcome):
    strict, lenient = (
        Run(PLAIN, step("b"), recovery=recovery).crash(a=outcome).decide()
        for recovery in (resuming(), LENIENT)
    )
    assert (strict.reason, lenient) == ("step_not_idempotent", None)


def test_starting_over_needs_a_mark_on_every_step_that_had_started():
    run = Run(step("first"), SAFE, recovery=FROM_START)
    run.end("first")
    assert run.crash().decide().step.path == "first"


def test_a_step_in_doubt_has_its_verify_asked():
    decision = Run(CHECKED, recovery=resuming()).crash().decide()
    assert isinstance(decision, Ask)
    assert [node.path for node in decision.steps] == ["a"]


def test_an_item_in_doubt_is_left_behind_if_its_loop_has_room():
    loop = step("a", forEach={"items": [1, 2], "tolerateFailures": 1})
    run = Run(loop, recovery=resuming()).crash()
    assert run.decide() is None
    run.resume()
    assert (run.launched, run.statuses["a[0]"]) == (["a[0]", "a[1]"], "INTERRUPTED")


def test_receipts_that_finish_it_leave_nothing_to_decide():
    assert Run(PLAIN).crash(a=Outcome.COMPLETED).record.status == "COMPLETED"


def test_it_is_an_alarm_if_it_does_not_resume_once_its_approval_is_answered():
    run = Run(SAFE, approval("ok", dependsOn=[]), recovery=resuming()).crash()
    skip(run.state, run.decide(), run.now)
    answer(run.state, "ann", run.now, None, True, None)
    skip(run.state, run.decide("edited"), run.now)
    assert (run.record.reason, run.state.changes.outlook.is_alarm) == ("definition_changed", True)
