"""What a reset keeps and what it forgets, where it meets events, rounds, items and undos."""

import pytest
from harness import module, resuming, step
from in_memory import Run, plan_of

from onward.errors import Conflict
from onward.rules.executions.events import send
from onward.rules.executions.manual_retry import plan_retry, retry
from onward.rules.executions.resolution import resolve

CHARGE = step("charge", forEach={"items": ["a"], "tolerateFailures": 1})
IF_CHARGED = "steps.charge.output[0].status == 'COMPLETED'"

EACH_CHARGE = {"items": "{{ steps.charge.output }}", "key": "key"}
RECEIPT = step("receipt", forEach=EACH_CHARGE, when="item.status == 'COMPLETED'")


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


def test_rounds_that_started_over_are_named_though_they_have_left_the_plan():
    rounds = step("reserve", compensate="undo", repeat={"until": "true", "max": 2}, idempotent=True)
    first, last = (step(id, idempotent=True) for id in "ac")
    run = Run(first, rounds, last, recovery=resuming("RESUME_FROM_START"))
    run.end("a")
    run.end("reserve[1]")
    run.crash().resume()
    run.fail("a")
    assert "Not undone: 'reserve[1]'" in run.record.message


@pytest.mark.parametrize(
    ("keys", "status"),
    [
        ({}, "COMPLETED"),
        ({"when": f"not ({IF_CHARGED})"}, "SKIPPED"),
        ({"name": "{{ steps.charge.output[0].status }}"}, "RUNNING"),
    ],
)
def test_an_event_is_kept_for_a_step_that_still_wants_it(keys, status):
    run = Run(CHARGE, {"id": "ack", "type": "event", "name": "FAILED", **keys})
    run.fail("charge[0]")
    send(run.state, "ann", run.now, "FAILED", "7", None)
    run.advance()
    run.retry()
    run.end("charge[0]")
    kept = "7" if status == "COMPLETED" else None
    assert (run.statuses["ack"], run.state.steps["ack"].output) == (status, kept)


@pytest.mark.parametrize(
    ("later", "path"),
    [(module("m", "inner"), "m/mail"), (step("mail", forEach=["x"]), "mail[0]")],
)
def test_a_resolve_repeats_no_step_of_an_optional_group_that_timed_out(later, path):
    run = Run(CHARGE, later | {"continueOnFailure": True}, modules={"inner": [step("mail")]})
    run.fail("charge[0]")
    run.fail(path, is_cut_short=True)
    resolve(run.state, "ann", run.now, "charge[0]", "1", False)
    run.state.reindex()
    run.take_up()
    assert (run.record.status, run.launched) == ("COMPLETED", ["charge[0]", path])


def test_an_item_that_stopped_the_undoing_reaches_later_steps_once_it_is_resolved():
    run = Run(step("hold", compensate="undo"), CHARGE, RECEIPT, step("ship"))
    run.end("hold")
    run.fail("charge[0]", is_cut_short=True)
    run.fail("ship")
    resolve(run.state, "ann", run.now, "charge[0]", "1", False)
    run.state.reindex()
    assert "receipt[0]" in run.retry().runs


def test_latest_keeps_the_items_of_a_later_loop():
    charge = step("charge", forEach={"items": ["a", "b"], "tolerateFailures": 1})
    run = Run(charge, RECEIPT)
    run.end("charge[0]")
    run.fail("charge[1]")
    run.end("receipt[0]")
    planned = plan_retry(run.state, None, plan_of(charge | {"timeout": "5m"}, RECEIPT))
    assert planned.runs == ["charge[1]", "receipt[1]"]


@pytest.mark.parametrize("keys", [{}, {"repeat": {"until": "true", "max": 2}}])
def test_a_retry_from_the_top_is_new_work_even_after_a_plain_retry(keys):
    event = {"id": "ack", "type": "event", "name": "ack"}
    run = Run(CHARGE, step("post", idempotent=True, **keys), event | keys)
    post, ack = (name + "[1]" * bool(keys) for name in ("post", "ack"))
    run.fail("charge[0]")
    run.end(post)
    send(run.state, "ann", run.now, "ack", "7", None)
    run.advance()
    old = run.launches[post].idempotency_key
    run.retry()
    run.crash().retry("charge")
    run.end("charge[0]")
    assert run.launches[post].idempotency_key != old
    run.end(post)
    assert run.statuses[ack] == "RUNNING"


def test_latest_lists_a_loop_anew_if_its_module_gets_other_inputs():
    each = step("send", forEach="{{ inputs.ids }}", env={"ID": "{{ item }}"})
    modules = {"all": {"inputs": {"ids": {"type": "json"}}, "steps": [each]}}
    old, new = (module("m", "all", **{"with": {"ids": [id]}}) for id in ("old", "new"))
    run = Run(old | {"idempotent": True}, modules=modules)
    run.fail(run.launched[-1])
    latest = plan_of(new | {"idempotent": True}, modules=modules)
    retry(run.state, plan_retry(run.state, None, latest), "ann", run.now, False)
    run.take_up()
    assert run.launches[run.launched[-1]].job.env["ID"] == "new"


def test_latest_refuses_to_keep_a_step_skipped_whose_gate_is_gone():
    gate, other = step("gate", when="false", skipDependents=True), step("other", dependsOn=[])
    run = Run(gate, step("work"), other)
    run.fail("other")
    with pytest.raises(Conflict, match="--from work"):
        plan_retry(run.state, None, plan_of(step("work"), other))


def test_latest_refuses_to_keep_a_date_from_another_zone():
    steps = (
        step("a"),
        step("b", env={"DAY": "{{ [execution.createdAt] | map('date') | first }}"}),
        step("c"),
    )
    run, latest = Run(*steps), plan_of(*steps, timezone="Asia/Tokyo")
    run.end("a")
    run.end("b")
    run.fail("c")
    with pytest.raises(Conflict, match="--from b"):
        plan_retry(run.state, None, latest)
    assert plan_retry(run.state, "b", latest).keeps == ["a"]


def test_a_wish_for_a_new_key_outlasts_a_resume_from_the_start():
    run = Run(step("a", idempotent=True, verify="check"), recovery=resuming("RESUME_FROM_START"))
    old = run.launches["a"].idempotency_key
    run.fail("a")
    planned = plan_retry(run.state, None, None, new_key=True)
    retry(run.state, planned, "ann", run.now + 3600, False)
    run.now += 3600
    run.take_up()
    run.crash().resume()
    run.end("a", output="false")
    assert (run.statuses["a"], run.launches["a"].idempotency_key) == ("RUNNING", f"{old}-renewed-1")
