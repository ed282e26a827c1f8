"""Steps that wait: for another round, for an event, for an approval's fields, or for a place."""

import json

import pytest
from harness import approval, resuming, step
from in_memory import Run

from onward.errors import Conflict, Refused
from onward.rules.executions import answers, events
from onward.rules.pools import Holder, Pool


def paging(**repeat):
    page = {"id": "page", "run": ["get", "{{ round }}", "{{ previous.next if previous else 0 }}"]}
    page |= {"repeat": {"until": "not output.next", **repeat}, "idempotencyKey": "k"}
    return Run(page, {"id": "use", "run": ["use", "{{ steps.page.output.next }}"]})


def event(id, name="paid", **keys):
    return {"id": id, "type": "event", "name": name, **keys}


def send(run, data, name="paid"):
    run.record.revision += 1
    events.send(run.state, "ann", run.now, name, json.dumps(data), None)
    run.advance()


def test_rounds_see_the_one_before_and_the_step_gives_the_last_output():
    run = paging(max=5, every="10s")
    run.end("page[1]", output='{"next": 7}')
    assert (run.launched, run.state.running) == (["page[1]"], {})
    run.advance(10)
    run.end("page[2]", output='{"next": false}')
    argvs = [launch.job.argv for launch in run.launches.values()]
    assert argvs == [["get", "1", "0"], ["get", "2", "7"], ["use", "false"]]
    assert [run.launches[f"page[{n}]"].idempotency_key for n in (1, 2)] == ["k-1", "k-2"]


def test_it_fails_at_its_max_and_a_retry_gives_as_many_rounds_again():
    run = paging(max=2)
    for number in (1, 2, 3, 4):
        run.end(f"page[{number}]", output='{"next": 1}')
        assert run.record.status == ("RUNNING" if number % 2 else "FAILED")
        if number == 2:
            assert "did not hold in 2 rounds" in run.record.message
            assert run.retry().repeats == []


def test_it_makes_a_last_round_as_its_time_runs_out():
    run = paging(**{"for": "15s", "every": "10s"})
    for number, seconds in ((1, 10), (2, 5), (3, 0)):
        run.end(f"page[{number}]", output='{"next": 1}')
        run.advance(seconds)
    assert "did not hold within 15s" in run.record.message


def test_a_failed_round_fails_the_step_and_a_retry_from_a_round_drops_the_later_ones():
    run = paging(max=5)
    run.end("page[1]", output='{"next": 1}')
    run.end("page[2]", output='{"next": 1}')
    run.fail("page[3]")
    assert (run.record.status, run.statuses["page"]) == ("FAILED", "FAILED")
    run.retry("page[2]")
    run.end("page[2]", output='{"next": 0}')
    assert run.launched[3:] == ["page[2]", "use"]


def test_each_event_is_taken_once_oldest_first_even_if_it_comes_early():
    run = Run(step("a"), event("first"), event("second"), event("third"))
    send(run, 1)
    send(run, 2)
    run.end("a")
    assert [run.state.steps[id].output for id in ("first", "second", "third")] == ["1", "2", None]
    assert run.state.steps["third"].message == "waits for the event 'paid'"
    send(run, {"n": 3})
    assert run.record.status == "COMPLETED"
    with pytest.raises(Conflict, match="takes no more events"):
        send(run, 4)


def test_an_event_that_no_step_could_take_is_refused():
    run = Run(event("once"), event("each", "shipped-{{ item }}", forEach=["a"]))
    with pytest.raises(Refused, match="did you mean 'paid'"):
        send(run, 1, "payed")
    send(run, 1)
    with pytest.raises(Conflict, match="no longer waits"):
        send(run, 2)
    send(run, 3, "shipped-a")
    assert run.record.status == "COMPLETED"


def test_an_interrupted_execution_keeps_an_event_and_a_late_one_is_kept_for_a_retry():
    run = Run(event("e", timeout="1m"), recovery=resuming()).crash()
    run.now += 61
    send(run, 1)
    assert (run.record.status, run.decide()) == ("INTERRUPTED", None)
    run.resume()
    assert "the event 'paid' did not come before its timeout" in run.record.message
    run.retry()
    assert run.record.status == "COMPLETED"


def test_starting_over_keeps_an_event_that_was_taken():
    run = Run(event("e"), step("a", idempotent=True), recovery=resuming("RESUME_FROM_START"))
    send(run, 1)
    run.crash().resume()
    assert run.launched == ["a", "a"]


def test_an_approval_goes_on_waiting_until_its_fields_are_right():
    fields = {"cents": {"type": "integer", "required": True}, "note": {"default": "none"}}
    run = Run(approval("ask", fields=fields))

    def approve(**given):
        answers.answer(run.state, "ann", run.now, None, True, None, given)

    for given, why in [
        ({}, "is required"),
        ({"cents": "x"}, "whole number"),
        ({"cent": 1}, "mean"),
    ]:
        with pytest.raises(Refused, match=f"field .*{why}"):
            approve(**given)
    approve(cents="12")
    assert json.loads(run.state.steps["ask"].output)["fields"] == {"cents": 12, "note": "none"}


def test_a_place_goes_to_the_oldest_and_a_lost_attempts_only_to_its_own_step():
    a, b, c, lost = (("x", name) for name in ("a", "b", "c", "lost"))
    pool = Pool(2, [Holder(lost, "", True)], [a, b])
    assert [pool.give_place(step) for step in (c, b, a, b, lost)] == [False] * 2 + [
        True,
        False,
        True,
    ]


def test_an_execution_that_has_only_waited_for_a_place_goes_back_to_the_queue():
    run = Run(step("a"), step("b", pool="p"))
    run.has_place = lambda _: False
    run.end("a")
    assert (run.state.steps["b"].pool, run.crash().record.status) == ("p", "INTERRUPTED")
    run = Run(step("a", pool="p"), slots=0)
    run.has_place, run.slots = lambda _: False, 1
    run.advance()
    assert run.crash().record.status == "QUEUED"


def test_steps_that_a_failure_holds_back_leave_their_pools_line():
    run = Run(step("a"), step("slow", dependsOn=[]), step("b", pool="p", dependsOn=[]), slots=0)
    run.has_place, run.slots = lambda _: False, 3
    run.advance()
    assert run.state.steps["b"].pool == "p"
    run.fail("a")
    assert (run.record.status, run.state.steps["b"].pool) == ("RUNNING", None)


def test_a_rounds_text_is_not_compared_with_a_number():
    run = Run(step("count", repeat={"until": "output > 9", "max": 3}))
    run.end("count[1]", output='"5"')
    assert "output is text, not a number" in run.record.message
