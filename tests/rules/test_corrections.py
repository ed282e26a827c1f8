"""What a correction says of the old output, and what ends a dismissal."""

import pytest
from flows_in_memory import FlowRun, flow
from harness import approval, module, step
from in_memory import Run

from onward.core.attempts import Outcome, Receipt
from onward.flows import controls
from onward.rules.executions import dismissal, recovery, resolution
from onward.rules.executions.receipts import take_receipt

OUTPUT = "{{ steps.charge.output }}"


def resolve(run, path, output):
    resolution.resolve(run.state, "ann", run.now, path, output, False)


def resolved_wrongly(run, path="charge"):
    resolve(run.crash(), path, '["wrong", "too"]')
    run.take_up()
    return run


def said_at_correction(run, path="charge"):
    resolve(run, path, '["right"]')
    return run.record.message.partition(f"corrected the output of step '{path}'.")[2]


def test_a_loop_that_has_its_items_is_named():
    run = resolved_wrongly(Run(step("charge"), step("pay", forEach={"items": OUTPUT})))
    run.fail("pay[0]")
    assert "'pay'" in said_at_correction(run)


def test_a_step_that_ended_in_an_unfinished_module_is_named():
    modules = {"inner": [step("a"), step("b")]}
    run = resolved_wrongly(Run(step("charge"), module("then", "inner"), modules=modules))
    run.end("then/a")
    run.fail("then/b")
    assert said_at_correction(run).endswith(": 'then/a'.")


def test_an_approval_that_still_shows_the_old_value_is_named():
    ask = approval("ask", message=OUTPUT, dependsOn=["charge"])
    run = resolved_wrongly(Run(step("charge"), ask, step("b", dependsOn=["charge"])))
    recovery.skip(run.crash().state, run.decide(), run.now)
    assert "'ask'" in said_at_correction(run)


@pytest.mark.parametrize(
    ("own", "keys", "path"),
    [
        ({"compensate": {"run": ["./undo"]}}, {}, "@undo/charge"),
        ({}, {"onFailure": [step("refund", env={"ID": OUTPUT})]}, "refund"),
    ],
)
def test_an_undo_or_a_handler_that_has_run_is_named(own, keys, path):
    run = resolved_wrongly(Run(step("charge", **own), step("ship"), **keys))
    run.fail("ship")
    run.end(path)
    assert f"'{path}'" in said_at_correction(run)


def test_a_repeat_that_the_old_value_ended_is_named():
    polls = step("poll", repeat={"until": "{{ output[0] == 'wrong' }}", "max": 3})
    run = resolved_wrongly(Run(polls, step("ship")), "poll[1]")
    run.fail("ship")
    assert "'poll'" in said_at_correction(run, "poll[1]")


def test_a_flow_that_has_returned_is_named_and_can_be_corrected_too():
    def body():
        return controls.call("charge", {"type": "python", "call": "shop:charge"}, {})

    run = FlowRun(body, flow(), step("ship"))
    (call,) = run.launched
    resolved_wrongly(run, call).fail("ship")

    assert "correct that too: 'f'" in said_at_correction(run, call)
    assert said_at_correction(run, "f") == ""
    assert run.state.steps["f"].output == '["right"]'


def test_a_dismissal_ends_when_a_step_that_still_ran_is_lost_too():
    run = Run(step("a", dependsOn=[]), step("b", dependsOn=[])).crash(b="runs on")
    recovery.skip(run.state, run.decide(), run.now)
    dismissal.dismiss(run.state, "ann", run.now, None)

    take_receipt(run.state, run.state.find("b"), Receipt("", Outcome.IN_DOUBT, run.now), run.now)

    assert run.record.dismissed_at is None
