"""A receipt that comes after its attempt was given up does what it would have done on time."""

import pytest
from harness import module, resuming, step
from in_memory import Run

from onward.core.attempts import Outcome, Receipt
from onward.rules.executions.late_receipts import take_late_receipt, waits_to_take

FAILURE = Receipt("", Outcome.FAILED, error="exit code 1", causes=[1])
SUCCESS = Receipt("", Outcome.COMPLETED, output='"late"')
UNDO = {"compensate": "undo"}


def lose(run, path):
    """Returns the attempt, whose host is now out of reach."""
    attempt = run.launches[path].record
    run.end(path, Outcome.IN_DOUBT, None, error="was on a lost host", is_unconfirmed=True)
    return attempt


def hear(run, attempt, receipt):
    take_late_receipt(run.state, attempt, receipt, run.now)


def waits(run, attempt):
    return waits_to_take(run.record, run.state.steps[attempt.step], attempt.number)


def test_a_result_from_before_a_reset_is_not_taken_for_the_new_inputs():
    run = Run(step("a"), step("b", verify="check", env={"A": "{{ steps.a.output }}"}))
    run.end("a", output='"old"')
    attempt = lose(run, "b")
    run.retry("a")
    run.end("a", output='"new"')
    hear(run, attempt, SUCCESS)
    assert (run.record.status, run.statuses["b"]) == ("INTERRUPTED", "INTERRUPTED")


def test_a_late_failure_of_an_optional_step_undoes_nothing():
    run = Run(step("charge", **UNDO), step("mail", continueOnFailure=True))
    run.end("charge")
    hear(run, lose(run, "mail"), FAILURE)
    assert (run.record.status, run.statuses["mail"]) == ("COMPLETED", "FAILED")


def test_a_late_failure_in_an_optional_module_fails_only_that():
    run = Run(module("m", "inner", continueOnFailure=True), modules={"inner": [step("a")]})
    hear(run, lose(run, "m/a"), FAILURE)
    assert (run.record.status, run.statuses["m"]) == ("COMPLETED", "FAILED")


def test_a_late_failure_that_has_a_retry_left_undoes_nothing_and_resumes_nothing():
    run = Run(step("charge", **UNDO), step("ship", retry={"maxAttempts": 2, "on": [1]}))
    run.end("charge")
    hear(run, lose(run, "ship"), FAILURE)
    assert (run.record.status, run.statuses["ship"]) == ("INTERRUPTED", "PENDING")
    run.retry()
    assert run.launched == ["charge", "ship", "ship"]


@pytest.mark.parametrize(("timed_out_before", "undos"), [(False, ["@undo/charge"]), (True, [])])
def test_a_late_failure_clears_the_doubt_about_its_own_attempt_only(timed_out_before, undos):
    run = Run(step("charge", **UNDO), step("ship"))
    run.end("charge")
    if timed_out_before:
        run.fail("ship", is_cut_short=True)
        run.retry()
    hear(run, lose(run, "ship"), FAILURE)
    run.take_up()
    assert [path for path in run.launched if path.startswith("@")] == undos


def test_a_result_waits_for_a_verify_that_is_being_asked_and_counts_if_that_cannot_tell():
    run = Run(step("a", verify="check"))
    attempt = lose(run, "a")
    run.retry()
    assert waits(run, attempt)
    run.fail("a")
    assert not waits(run, attempt)
    hear(run, attempt, SUCCESS)
    assert (run.record.status, run.state.steps["a"].output) == ("COMPLETED", '"late"')


def test_a_late_result_of_an_item_that_was_gone_past_leaves_later_steps_to_a_retry():
    loop = step("charge", forEach={"items": ["a"], "tolerateFailures": 1}, continueOnFailure=True)
    run = Run(loop, step("last"), recovery=resuming("RESUME_UNLESS_IN_DOUBT"))
    item = lose(run, "charge[0]")
    run.resume()
    last = lose(run, "last")
    hear(run, item, SUCCESS)
    hear(run, last, SUCCESS)
    assert (run.record.status, run.record.reason) == ("FAILED", "items_failed")
    assert "Completed too late: 'charge[0]'" in run.record.message
    assert run.retry().runs == ["last"]
