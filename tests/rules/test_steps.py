"""Starting, parking, retrying and ending steps, by example."""

import pytest
from harness import approval, step
from in_memory import Run

from onward.errors import Conflict, Forbidden
from onward.rules.executions.answers import answer
from onward.rules.executions.cancellation import cancel
from onward.rules.executions.manual_retry import plan_retry

AGAIN = {"maxAttempts": 3, "delay": "10s", "backoff": 2}


def test_no_more_steps_start_than_there_are_slots():
    run = Run(*(step(id, dependsOn=[]) for id in "abc"), slots=2)
    assert run.launched == ["a", "b"]
    run.end("a")
    assert run.launched == ["a", "b", "c"]


def test_a_wait_takes_no_slot_and_ends_at_its_time():
    run = Run({"id": "nap", "type": "wait", "duration": "60s"}, step("b"), slots=0)
    assert run.statuses == {"nap": "RUNNING", "b": "PENDING"}
    run.advance(59)
    assert run.statuses["nap"] == "RUNNING"
    run.advance(1)
    assert run.statuses["nap"] == "COMPLETED"


def test_an_approval_is_answered_only_by_its_approvers():
    run = Run(approval("ask", approvers=["ann"]), step("b"))
    with pytest.raises(Forbidden):
        answer(run.state, "ben", run.now, None, True, None)
    answer(run.state, "ann", run.now, None, True, None)
    run.advance()
    assert run.launched == ["b"]


def test_an_approval_fails_at_its_deadline():
    run = Run(approval("ask", timeout="60s"))
    run.now += 60
    with pytest.raises(Conflict, match="deadline"):
        answer(run.state, "ann", run.now, None, True, None)
    run.advance()
    assert run.record.status == "FAILED"


def test_the_delay_before_a_retry_grows_until_the_attempts_are_used():
    run, delays = Run(step("a", idempotent=True, retry=AGAIN)), []
    for _ in range(2):
        run.fail("a")
        delays.append(run.state.steps["a"].due_at - run.now)
        run.advance(delays[-1])
    run.fail("a")
    assert (delays, run.launched, run.record.status) == ([10, 20], ["a"] * 3, "FAILED")


@pytest.mark.parametrize(
    ("failure", "status"),
    [
        ({"causes": [1]}, "FAILED"),
        ({"causes": [75]}, "PENDING"),
        ({"is_harmless": True}, "PENDING"),
    ],
)
def test_an_unmarked_step_is_retried_only_after_a_harmless_failure(failure, status):
    run = Run(step("a", retry={"on": [75]}))
    run.fail("a", **failure)
    assert run.statuses["a"] == status


def test_a_loop_adds_a_step_for_each_item_and_keeps_to_its_concurrency():
    run = Run(step("a", forEach={"items": ["x", "y", "z"], "key": "item", "concurrency": 2}))
    assert run.launched == ["a[x]", "a[y]"]
    run.end("a[y]")
    assert run.launched[2:] == ["a[z]"]


def test_a_failure_runs_the_handlers_in_order_and_stays_a_failure():
    run = Run(step("a"), step("b"), **{"onFailure": [step("tell")], "finally": [step("tidy")]})
    run.fail("a")
    run.end("tell")
    run.end("tidy")
    assert (run.launched, run.record.status) == (["a", "tell", "tidy"], "FAILED")


def test_a_cancel_starts_nothing_more():
    run = Run(step("a"), step("b"))
    cancel(run.state, "ann", run.now)
    run.end("a")
    assert (run.launched, run.record.status) == (["a"], "CANCELLED")


def test_a_manual_retry_keeps_results_and_names_what_it_repeats():
    run = Run(step("a"), step("b"), step("c"))
    run.end("a")
    planned = plan_retry(run.crash().state, None, None)
    assert (planned.keeps, planned.runs, planned.repeats) == (["a"], ["b", "c"], ["b"])


def test_a_gap_in_a_log_is_audited():
    run = Run({"id": "a", "run": "true"})
    run.end("a", lost_log_bytes=7)
    assert ("step.log_gap", "not_written") in run.events
