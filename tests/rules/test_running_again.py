"""What a reset keeps and what it forgets, where it meets events, rounds, items and undos."""

import pytest
from harness import resuming, step
from in_memory import Run

CHARGE = step("charge", forEach={"items": ["a"], "tolerateFailures": 1})
IF_CHARGED = "steps.charge.output[0].status == 'COMPLETED'"


def test_an_event_that_was_skipped_is_waited_for_once_it_is_wanted():
    paid = {"id": "paid", "type": "event", "name": "paid", "when": IF_CHARGED}
    run = Run(CHARGE, paid, step("ship", when=IF_CHARGED))
    run.fail("charge[0]")
    run.retry()
    run.end("charge[0]")
    assert (run.statuses["paid"], run.statuses["ship"]) == ("RUNNING", "PENDING")


def test_the_rounds_after_a_bad_item_run_again_like_any_later_step():
    run = Run(CHARGE, step("upload", repeat={"until": "true", "max": 3}))
    run.fail("charge[0]")
    run.end("upload[1]")
    assert run.retry().repeats == ["charge[0]", "upload[1]"]
    run.end("charge[0]")
    assert run.launched == ["charge[0]", "upload[1]"] * 2


@pytest.mark.parametrize("mark", [{"verify": "check"}, {"idempotent": True}])
def test_an_item_in_doubt_keeps_its_key_when_a_new_list_moves_it(mark):
    run = Run(step("list"), step("charge", forEach="{{ steps.list.output }}", **mark))
    run.end("list", output='["ann", "bert"]')
    run.end("charge[0]")
    key = run.launches["charge[1]"].idempotency_key
    run.crash().retry("list")
    run.end("list", output='["bert", "cleo"]')
    again = run.launches[run.launched[-1]]
    assert (again.step, again.idempotency_key) == ("charge[1]", key)
    assert again.is_question == ("verify" in mark)
    assert run.state.steps["charge[0]"].item == '"cleo"'


@pytest.mark.parametrize("completes_again", [False, True])
def test_a_step_that_started_over_is_undone_or_else_named(completes_again):
    marked = {"idempotent": True}
    steps = step("a", **marked), step("reserve", compensate="undo", **marked), step("c", **marked)
    run = Run(*steps, recovery=resuming("RESUME_FROM_START"))
    run.end("a")
    run.end("reserve")
    run.crash().resume()
    if completes_again:
        run.end("a")
        run.end("reserve")
        run.fail("c")
        run.end("@undo/reserve")
    else:
        run.fail("a")
    assert run.record.status == "FAILED"
    assert (("undo.stopped", "result_gone") in run.events) != completes_again
    assert ("Not undone: 'reserve'" in run.record.message) != completes_again
