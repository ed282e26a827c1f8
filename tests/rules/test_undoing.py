"""Undoing completed steps, and going on afterwards."""

import pytest
from harness import module, resuming, step
from in_memory import Run

from onward.core.attempts import Outcome, Receipt
from onward.definitions.steps.control import Parking
from onward.errors import Conflict
from onward.rules.executions import cancellation, manual_retry, resolution
from onward.rules.executions.interruption import take_news
from onward.rules.executions.parking import park
from onward.rules.executions.receipts import take_receipt

UNDO = {"compensate": "undo"}


def order(*, ship=None, **keys):
    """It has reserved and charged, and is shipping."""
    run = Run(step("reserve", **UNDO), step("charge", **UNDO), step("ship", **ship or {}), **keys)
    run.end("reserve")
    run.end("charge", output='"ch_1"')
    run.launched.clear()
    return run


def undone_order(**keys):
    run = order(**keys)
    run.fail("ship")
    run.end("@undo/charge")
    run.end("@undo/reserve")
    return run


def resolve(run, path, skip=False):
    resolution.resolve(run.state, "ann", run.now, path, None if skip else "1", skip)


def test_steps_are_undone_latest_first_and_before_the_handlers():
    run = undone_order(onFailure=[step("tell")])
    assert run.launched == ["@undo/charge", "@undo/reserve", "tell"]
    run.end("tell")
    assert (run.record.status, run.record.reason) == ("FAILED", "step_failed")
    assert run.statuses["charge"] == "COMPLETED"
    assert "Undone: 'charge', 'reserve'." in run.record.message
    assert "undo.stopped" not in dict(run.events)


def test_undoing_waits_until_nothing_runs_and_goes_by_the_time_of_each_end():
    first = {"dependsOn": []}
    run = Run(step("a", **UNDO), step("b", **UNDO, **first), step("c", **first))
    run.end("b")
    run.fail("c")
    assert run.launched == ["a", "b", "c"]
    run.end("a")
    run.end("@undo/a")
    assert run.launched[3:] == ["@undo/a", "@undo/b"]


def test_an_undo_sees_the_output_and_the_item_of_its_step_in_a_module_or_loop():
    undo = {"run": ["undo", "{{ output }}", "{{ item }}"]}
    inner = [step("x", forEach=["p", "q"], compensate=undo)]
    run = Run(module("m", "inner", **UNDO), step("b"), modules={"inner": inner})
    run.end("m/x[0]", output="1")
    run.end("m/x[1]", output="2")
    run.fail("b")
    run.end("@undo/m")
    run.end("@undo/m/x[1]")
    assert [run.launches[f"@undo/m/x[{n}]"].job.argv[1:] for n in (1, 0)] == [
        ["2", "q"],
        ["1", "p"],
    ]


def test_nothing_is_undone_for_tolerated_items_or_a_failed_handler():
    run = Run(step("a", forEach={"items": [1, 2], "tolerateFailures": 1}, **UNDO))
    run.end("a[0]")
    run.fail("a[1]")
    assert (run.record.reason, run.launched) == ("items_failed", ["a[0]", "a[1]"])
    run = Run(step("a", **UNDO), **{"finally": [step("tidy")]})
    run.end("a")
    run.fail("tidy")
    assert (run.record.status, run.launched) == ("FAILED", ["a", "tidy"])


@pytest.mark.parametrize(
    "how", [{"is_cut_short": True}, {"causes": ["NoReply"]}, {"causes": [137]}]
)
def test_undoing_stops_at_an_unmarked_step_that_may_have_had_its_effect(how):
    run = order()
    run.fail("ship", **how)
    assert (run.record.status, run.launched) == ("FAILED", [])
    assert ("undo.stopped", "may_have_had_effect") in run.events
    run.retry("@undo")
    assert (run.record.status, run.launched) == ("FAILED", [])
    run.retry("@undo", force=True)
    assert run.launched == ["@undo/charge"]
    marked = order(ship={"idempotent": True})
    marked.fail("ship", **how)
    assert marked.launched == ["@undo/charge"]


def test_a_retry_runs_undone_steps_and_their_dependants_with_new_keys():
    keyed = {"idempotencyKey": "order-1"}
    undo = {"compensate": {"run": "undo", "idempotencyKey": "refund-1"}}
    run = Run(step("look"), step("charge", **undo, **keyed), step("ship", **keyed))
    keys = []
    run.end("look")
    for _ in range(2):
        run.end("charge")
        run.fail("ship")
        run.end("@undo/charge")
        keys += (run.launches[path].idempotency_key for path in ("charge", "ship", "@undo/charge"))
        planned = run.retry()
        assert (planned.keeps, planned.repeats) == (["look"], ["charge", "ship"])
    assert keys[:3] == ["order-1", "order-1", "refund-1"]
    assert not {*keys[:3]} & {*keys[3:]}


def test_a_retry_first_finishes_the_undos_and_goes_no_further_if_it_cannot():
    run = order(onFailure=[step("tell")])
    run.fail("ship")
    run.fail("@undo/charge")
    run.end("tell")
    assert ("undo.stopped", "undo_failed") in run.events
    assert run.retry().repeats[0] == "@undo/charge"
    run.fail("@undo/charge")
    assert (run.record.status, run.record.reason) == ("FAILED", "step_failed")
    run.launched.clear()
    run.retry()
    run.end("@undo/charge")
    run.end("@undo/reserve")
    run.take_up()
    assert run.launched == ["@undo/charge", "@undo/reserve", "reserve"]


def test_an_undo_in_doubt_waits_for_a_person_and_resolving_it_goes_on_undoing():
    run = order(recovery=resuming("RESUME_FROM_START"))
    run.fail("ship")
    assert run.crash().decide().reason == "step_not_idempotent"
    resolve(run, "@undo/charge")
    run.take_up()
    run.end("@undo/reserve")
    assert (run.record.status, run.launched) == ("FAILED", ["@undo/charge", "@undo/reserve"])
    with pytest.raises(Conflict, match="only once"):
        manual_retry.plan_retry(run.state, "@undo/charge", None)


def test_resolving_the_failed_step_never_goes_on_past_an_undone_one():
    run = undone_order()
    resolve(run, "ship")
    assert run.record.status == "FAILED"
    assert run.record.message.endswith("resolve or retry: 'charge', 'reserve'.")


def test_after_a_cancel_and_a_crash_the_remaining_undos_wait_for_a_person():
    safe = {"compensate": {"run": "undo", "idempotent": True}}
    run = Run(step("a", **safe), step("b", **safe), step("c", idempotent=True), recovery=resuming())
    run.end("a")
    run.end("b")
    cancellation.cancel(run.state, "ann", run.now)
    run.end("c", Outcome.STOPPED)
    take_news(run.state, {}, run.now)
    run.take_up()
    run.crash().advance()
    assert (run.record.status, run.launched[3:]) == ("CANCELLED", ["@undo/b"])
    assert "undo.stopped" in dict(run.events)
    run.retry("@undo")
    run.end("@undo/b")
    run.end("@undo/a")
    assert (run.record.status, run.statuses["c"]) == ("CANCELLED", "CANCELLED")


def test_a_cancel_lets_the_undos_of_a_failure_go_on():
    run = order()
    run.fail("ship")
    cancellation.cancel(run.state, "ann", run.now)
    run.end("@undo/charge")
    run.end("@undo/reserve")
    assert run.record.status == "CANCELLED"


def test_a_retry_warns_that_handlers_have_run_since_the_steps_that_it_keeps():
    run = Run(step("charge"), step("ship"), onFailure=[step("refund")])
    run.end("charge")
    run.fail("ship")
    run.end("refund")
    assert manual_retry.plan_retry(run.state, None, None).handled == ["refund"]
    assert manual_retry.plan_retry(run.state, "charge", None).handled == []


@pytest.mark.parametrize("phase", ["onFailure", "finally"])
def test_a_handler_that_was_about_to_start_still_runs_when_a_retried_undo_fails_again(phase):
    run = order(**{phase: [step("tell")]})
    run.fail("ship")
    run.slots = 0
    run.fail("@undo/charge")
    park(run.state, run.state.plan.find("tell"), Parking.BEFORE_START, run.now + 1)
    run.crash().slots = 1
    run.retry()
    run.fail("@undo/charge")
    run.advance(1)
    run.end("tell")
    assert run.launched == ["@undo/charge", "@undo/charge", "tell"]
    assert run.record.status == "FAILED"


def test_a_step_whose_effect_may_stand_keeps_its_key_in_a_retry():
    run = Run(step("a", **UNDO), step("b", **UNDO), step("c", idempotent=True, **UNDO))
    run.end("a")
    run.end("b")
    run.fail("c", is_cut_short=True)
    run.fail("@undo/b")
    resolve(run, "@undo/b", skip=True)
    run.take_up()
    run.end("@undo/a")
    assert "Not undone, as that was given up: 'b'" in run.record.message
    before = {path: launch.idempotency_key for path, launch in run.launches.items()}
    assert run.retry().repeats == ["a", "b"]
    run.end("a")
    run.end("b")
    assert [run.launches[path].idempotency_key == before[path] for path in "abc"] == [
        False,
        True,
        True,
    ]


def test_a_marked_step_that_gets_a_new_key_is_listed_as_a_repeat():
    run = Run(step("a", idempotent=True, **UNDO), step("b", idempotent=True), step("c"))
    run.end("a")
    run.end("b")
    run.fail("c")
    run.end("@undo/a")
    assert run.retry().repeats == ["a", "b", "c"]


def test_a_step_that_is_resolved_after_the_undoing_is_undone_before_it_runs_again():
    run = undone_order(ship=UNDO)
    resolve(run, "ship")
    assert run.retry().settles == ["@undo/ship"]
    assert run.launched[-1] == "@undo/ship"


def test_resolving_a_step_of_a_cancelled_order_goes_on_undoing_and_not_shipping():
    run = Run(step("a", **UNDO), step("b", **UNDO), step("ship"))
    run.end("a")
    cancellation.cancel(run.state, "ann", run.now)
    run.end("b", Outcome.STOPPED)
    run.take_up()
    resolve(run, "b")
    run.take_up()
    run.end("@undo/b")
    run.end("@undo/a")
    assert (run.record.status, "ship" in run.launched) == ("CANCELLED", False)


def test_a_step_that_was_gone_past_can_be_resolved_if_it_stops_the_undoing():
    run = Run(step("a", **UNDO), step("b", continueOnFailure=True, **UNDO), step("c"))
    run.end("a")
    run.fail("b", is_cut_short=True)
    run.fail("c")
    resolve(run, "b")
    run.retry("@undo")
    assert run.launched[-1] == "@undo/b"


def test_doubt_about_an_attempt_outlasts_a_retry_that_fails_plainly():
    run = order()
    run.crash().retry()
    run.fail("ship")
    assert run.launched == ["ship"]
    assert ("undo.stopped", "may_have_had_effect") in run.events


def test_going_on_with_the_undos_alone_drops_an_earlier_retry():
    run = order()
    run.fail("ship")
    run.fail("@undo/charge")
    run.retry()
    run.crash().retry("@undo")
    run.end("@undo/charge")
    run.end("@undo/reserve")
    assert run.record.status == "FAILED"


def test_the_clock_of_another_machine_does_not_change_the_order_of_undos():
    run = Run(step("reserve", **UNDO), step("charge", **UNDO), step("ship"))
    for path, error in (("reserve", 60), ("charge", -60)):
        run.now += 1
        receipt = Receipt("", Outcome.COMPLETED, run.now + error, "null")
        take_receipt(run.state, run.state.plan.find(path), receipt, run.now)
        run.advance()
    run.fail("ship")
    assert run.launched[-1] == "@undo/charge"


def started_over(first, **keys):
    """Its charge has had its effect. It has started over since, and `b` has failed."""
    steps = [step("a", **first), step("b"), step("charge", **UNDO, **keys), step("last")]
    run = Run(*(s | {"idempotent": True} for s in steps), recovery=resuming("RESUME_FROM_START"))
    for _ in range(3):
        run.end(run.launched[-1])
    run.crash().resume()
    run.end("a")
    run.fail("b")
    return run


@pytest.mark.parametrize("keys", [{}, {"repeat": {"until": "true", "max": 2}}])
def test_a_step_that_could_not_be_undone_keeps_its_key_in_a_retry(keys):
    run = started_over(UNDO, **keys)
    old = run.launches.pop(charge := "charge" + "[1]" * bool(keys)).idempotency_key
    run.end("@undo/a")
    assert f"Not undone: '{charge}'" in run.record.message
    run.retry()
    run.end("a")
    run.end("b")
    assert run.launches[charge].idempotency_key == old


def test_such_a_step_gets_one_new_key_from_a_person_and_keeps_that_after_a_failure():
    run = started_over({})
    keys = [run.launches["charge"].idempotency_key]
    for _ in range(2):
        run.retry("b")
        run.end("b")
        keys.append(run.launches["charge"].idempotency_key)
        run.fail("charge")
    assert keys[0] != keys[1] == keys[2]
    assert "Not undone: 'charge'" in run.record.message


def test_a_step_that_was_undone_gets_a_new_key_even_in_a_module_that_was_not():
    steps = module("m", "order", idempotent=True, **UNDO), step("last", idempotent=True)
    modules = {"order": [step("charge", **UNDO), step("b")]}
    run = Run(*steps, modules=modules, recovery=resuming("RESUME_FROM_START"))
    run.end("m/charge")
    run.end("m/b")
    run.crash().resume()
    old = run.launches["m/charge"].idempotency_key
    run.end("m/charge")
    run.fail("m/b")
    run.end("@undo/m/charge")
    run.retry()
    assert run.launches["m/charge"].idempotency_key != old
