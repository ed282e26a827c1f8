"""What a flow's body is told of its calls, and which of them stay on record."""

import json

import pytest
from flows_in_memory import FlowRun, flow
from harness import module, resuming, step
from in_memory import Run, plan_of

from onward.core.attempts import Outcome, Receipt
from onward.errors import StepFailed
from onward.flows import controls
from onward.rules.assets.mirror import uncounted
from onward.rules.executions import cancellation, manual_retry, recovery, resolution
from onward.rules.executions.parking import awaited_pools
from onward.rules.executions.template_scope import stand_ins

TIMED_OUT = {"is_cut_short": True}
NO_REPLY = {"causes": ["NoReply"]}
REFUSED = NO_REPLY | {"is_harmless": True}
VERIFY = {"verify": "check"}
RESUMING = {"recovery": resuming("RESUME_UNLESS_IN_DOUBT")}
TOLERANT = {"items": [1, 2], "tolerateFailures": 2, "concurrency": 2}


def call(name, keys=None, **arguments):
    return controls.call(
        name, {"type": "python", "call": f"shop:{name}", **(keys or {})}, arguments
    )


def catching(first):
    """A body that makes another call, with the message, if that one fails."""

    def body():
        try:
            return first()
        except StepFailed as error:
            return call("instead", why=str(error))

    return body


def with_tool(*steps, **keys):
    modules = {"tool": {"steps": steps, **keys}}
    return FlowRun(catching(lambda: controls.module("tool")), modules=modules, **RESUMING)


def resolve(run, path, output="1"):
    resolution.resolve(run.state, "ann", run.now, path, output, False)
    run.take_up()


def ask_verify(run, answer):
    """Has the decision on an interrupted execution ask, and goes on if it then may."""
    (node,) = (decision := run.decide()).steps
    run.preparer.run(recovery.ask_settled(run.state, decision, run.now + 3600))
    run.end(node.path, output=answer)
    assert run.decide() is None
    run.resume()


def bill(rows):
    price = call("price", {"idempotent": True}, rows=rows)
    return call("charge", cents=price, rows=rows)


def billed_past_a_bad_item():
    run = FlowRun(
        bill, step("a", forEach=TOLERANT), flow(**{"with": {"rows": "{{ steps.a.output }}"}})
    )
    run.fail("a[0]")
    for path in ("a[1]", "f/price[0]", "f/charge[0]"):
        run.end(path)
    assert run.record.reason == "items_failed"
    run.launched.clear()
    return run


def test_resolving_an_item_leaves_a_later_flow_that_has_had_an_effect():
    resolve(run := billed_past_a_bad_item(), "a[0]")
    assert (run.record.status, run.launched) == ("COMPLETED", [])
    assert [call.path for call in run.state.plan.find("f").children] == [
        "f/price[0]",
        "f/charge[0]",
    ]


def test_retrying_an_item_lists_the_calls_of_a_later_flow_as_repeats():
    assert billed_past_a_bad_item().retry().repeats == ["a[0]", "f/charge[0]"]


def test_resolving_an_item_inside_a_call_keeps_the_later_calls_up_to_the_last_effect():
    def body():
        controls.module("tool")
        return [bill(0), call("look", {"idempotent": True})]

    run = FlowRun(body, modules={"tool": [step("a", forEach=TOLERANT)]})
    run.fail("f/tool[0]/a[0]")
    for path in ("f/tool[0]/a[1]", "f/price[0]", "f/charge[0]", "f/look[0]"):
        run.end(path)
    run.launched.clear()
    resolve(run, "f/tool[0]/a[0]")
    assert run.launched == ["f/look[0]"]


def test_a_retry_lists_the_items_of_a_call_that_may_come_back_as_other_work():
    given = flow(**{"with": {"rows": "{{ steps.a.output | string }}"}})
    tool = {"inputs": {"rows": {}}, "steps": [step("send", forEach=[1])]}
    run = FlowRun(
        lambda rows: controls.module("tool", rows=rows),
        *(step("a", forEach=TOLERANT), given),
        modules={"tool": tool},
    )
    run.fail("a[0]")
    run.end("a[1]")
    run.end("f/tool[0]/send[0]")
    assert run.retry().repeats == ["a[0]", "f/tool[0]/send[0]"]


@pytest.mark.parametrize(
    "keys", [VERIFY | {"retry": {"maxAttempts": 2}}, {"retry": {"maxAttempts": 2, "on": [137]}}]
)
def test_a_sibling_that_fails_does_not_make_doubt_catchable(keys):
    run = with_tool(step("pay", **keys), step("other", dependsOn=[]))
    run.fail("f/tool[0]/pay", causes=[137])
    assert run.statuses["f/tool[0]/pay"] == "PENDING"
    run.fail("f/tool[0]/other")
    assert (run.record.status, run.statuses["f/tool[0]/pay"]) == ("INTERRUPTED",) * 2
    assert "f/instead[0]" not in run.launched


def test_once_the_doubt_is_settled_the_body_hears_of_the_sibling():
    run = with_tool(step("pay", **VERIFY), step("other", dependsOn=[]))
    run.fail("f/tool[0]/other")
    run.fail("f/tool[0]/pay", **TIMED_OUT)
    ask_verify(run, "true")
    assert "'f/tool[0]/other' failed" in run.launches["f/instead[0]"].job.arguments["why"]


def test_progress_does_not_clear_an_attempt_that_got_no_reply():
    run = with_tool(step("pay"))
    run.fail("f/tool[0]/pay", made_progress=True, **NO_REPLY)
    assert (run.record.status, run.launched) == ("INTERRUPTED", ["f/tool[0]/pay"])


def test_a_refused_connection_does_not_clear_an_earlier_attempt_that_got_no_reply():
    keys = {"retry": {"maxAttempts": 2, "on": ["NoReply"]}}
    run = FlowRun(catching(lambda: call("pay", keys)))
    run.fail("f/pay[0]", **NO_REPLY)
    run.advance(60)
    run.fail("f/pay[0]", **REFUSED)
    assert run.record.status == "INTERRUPTED"
    run.retry()  # a person has found that it had no effect
    run.fail("f/pay[0]")
    assert run.launched == [*["f/pay[0]"] * 3, "f/instead[0]"]


@pytest.mark.parametrize("is_given_up_first", [False, True])
def test_a_loop_inside_a_call_tolerates_no_doubt(is_given_up_first):
    modules = {
        "tool": [module("m", "inner", forEach=TOLERANT | {"items": [1]})],
        "inner": [step("pay"), step("other", dependsOn=[])],
    }
    run = FlowRun(catching(lambda: controls.module("tool")), modules=modules, **RESUMING)
    (run.fail if is_given_up_first else run.end)("f/tool[0]/m[0]/other")
    run.fail("f/tool[0]/m[0]/pay", **TIMED_OUT)
    assert run.record.status == "INTERRUPTED"
    assert run.decide().reason == "step_not_idempotent"


def test_a_loop_of_flows_does_tolerate_doubt_since_no_body_hears_of_it():
    run = FlowRun(catching(lambda: call("pay")), flow(forEach=TOLERANT), **RESUMING)
    run.end("f[1]/pay[0]")
    run.fail("f[0]/pay[0]", **TIMED_OUT)
    assert run.decide() is None
    run.resume()
    assert (run.record.reason, len(run.launched)) == ("items_failed", 2)


@pytest.mark.parametrize(
    ("answer", "status", "then"),
    [("true", "COMPLETED", []), ("false", "RUNNING", ["f/instead[0]"]), ("7", "INTERRUPTED", [])],
)
def test_a_verify_is_asked_before_a_body_hears_of_a_failure(answer, status, then):
    run = with_tool(step("pay", **VERIFY))
    run.fail("f/tool[0]/pay")
    assert run.launches["f/tool[0]/pay"].is_question
    run.end("f/tool[0]/pay", output=answer)
    assert (run.record.status, run.launched[2:]) == (status, then)
    for path in then:
        assert "exit code 1" in run.launches[path].job.arguments["why"]


def test_a_harmless_failure_is_told_with_no_question():
    run = with_tool(step("pay", **VERIFY))
    run.fail("f/tool[0]/pay", **REFUSED)
    assert run.launched == ["f/tool[0]/pay", "f/instead[0]"]


def test_a_failure_that_continue_on_failure_allows_is_final():
    run = FlowRun(lambda: call("send", after=call("try", {"continueOnFailure": True})))
    run.fail("f/try[0]")
    run.fail("f/send[0]")
    assert run.retry().runs == ["f/send[0]"]
    assert run.launched == ["f/try[0]", "f/send[0]", "f/send[0]"]


@pytest.mark.parametrize(
    ("outputs", "output"),
    [
        ({"a": "{{ steps.pay.output * 2 }}"}, json.dumps("x" * 600_000)),
        ({"a": "{{ steps.pay.output }}"}, None),
        ({"a": "{{ steps.pay.output.id }}"}, "{}"),
    ],
    ids=["its own are too large", "that of a step is", "one is missing"],
)
def test_a_module_that_has_run_and_has_no_result_goes_to_a_person(outputs, output):
    run = with_tool(step("pay"), outputs=outputs)
    run.end("f/tool[0]/pay", output=output)
    assert (run.record.status, run.launched) == ("FAILED", ["f/tool[0]/pay"])
    assert "resolve" in run.record.message
    resolve(run, "f/tool[0]", '{"a": 1}')
    assert (run.record.status, run.state.steps["f"].output) == ("COMPLETED", '{"a": 1}')


def test_a_module_with_no_effect_and_no_result_is_a_failure_like_any_other():
    run = with_tool(step("look", idempotent=True), outputs={"a": "{{ steps.look.output }}"})
    run.end("f/tool[0]/look", output=None)
    assert "1 MiB" in run.launches["f/instead[0]"].job.arguments["why"]


def test_a_call_whose_output_file_is_too_large_is_in_doubt():
    run = FlowRun(catching(lambda: call("pay")))
    run.end("f/pay[0]", Outcome.COMPLETED, None)
    assert (run.record.status, run.launched) == ("INTERRUPTED", ["f/pay[0]"])


def test_a_function_of_another_module_is_another_call():
    run = FlowRun(lambda: call("send"))
    run.fail("f/send[0]")
    run.body = lambda: call("send", {"call": "mail:send"})
    run.retry()
    assert (run.record.reason, run.launched) == ("flow_changed", ["f/send[0]"])
    assert "to shop:send, is on record, but now it calls mail:send" in run.record.message
    assert ("execution.auto_resume.skipped", "flow_changed") in run.events


def test_a_call_with_a_very_long_name_is_replayed():
    run = FlowRun(lambda: call("a" * 120))
    run.fail(path := f"f/{'a' * 100}[0]")
    run.retry()
    assert run.launched == [path, path]


def test_the_key_of_a_flow_is_the_same_for_the_same_work_and_no_other():
    def key(uid, cents):
        run = FlowRun(None, flow(idempotencyKey="order-7"), secrets=["KEY"])
        run.record.uid = uid
        run.body = lambda: call("pay", cents=cents, key=stand_ins(run.state)["KEY"])
        run.advance()
        return run.launches["f/pay[0]"].idempotency_key

    assert key("one", 5) == key("other", 5) != key("one", 6)
    assert key("one", 5).startswith("order-7/pay[0]")


def test_a_call_that_runs_again_has_the_keys_that_its_function_has_now():
    run = FlowRun(lambda: call("pay"))
    run.fail("f/pay[0]", **TIMED_OUT)
    key = run.launches["f/pay[0]"].idempotency_key
    run.body = lambda: call("pay", VERIFY | {"timeout": "1h"})
    run.retry()
    assert (run.launches["f/pay[0]"].is_question, len(run.launched)) == (True, 2)
    run.end("f/pay[0]", output="false")
    again = run.launches["f/pay[0]"]
    assert (again.timeout_seconds, again.idempotency_key) == (pytest.approx(3600), key)


def test_a_verify_that_a_retry_has_promised_is_asked_even_if_it_is_gone():
    run = FlowRun(lambda: call("pay", VERIFY))
    run.fail("f/pay[0]", **TIMED_OUT)
    run.body = lambda: call("pay")
    assert run.retry().repeats == []
    assert run.launches["f/pay[0]"].is_question


def test_a_flow_whose_function_has_moved_goes_on_with_the_latest_file():
    run = FlowRun(lambda: [call("pay"), call("send")])
    run.end("f/pay[0]")
    run.fail("f/send[0]")
    planned = manual_retry.plan_retry(run.state, None, plan_of(flow(call="shop:moved")))
    assert (planned.keeps, planned.runs) == (["f/pay[0]"], ["f/send[0]"])


def test_flows_within_flows_end_though_only_one_body_may_live(monkeypatch):
    monkeypatch.setattr(FlowRun, "bodies", 1)
    run = FlowRun(
        lambda depth=0: call("work") if depth else controls.module("inner"),
        flow(forEach={"items": [1, 2], "concurrency": 2}),
        modules={"inner": [flow(**{"with": {"depth": 1}})]},
    )
    for _ in range(10):
        assert len(run.state.conversations) <= 1
        for node in list(run.state.running):
            run.end(node.path)
        run.advance(1)
    assert (run.record.status, len(run.launched)) == ("COMPLETED", 2)


def test_force_holds_for_a_call_that_a_retry_takes_off_the_record():
    run = FlowRun(lambda: call("pay", VERIFY))
    run.fail("f/pay[0]", **TIMED_OUT)
    run.retry("f/pay[0]", force=True)
    run.end("f/pay[0]", output="7")
    assert (len(run.launched), run.launches["f/pay[0]"].is_question) == (3, False)


def test_a_call_waits_in_the_line_of_its_own_pool():
    run = FlowRun(None)
    run.body, run.has_place = lambda: call("pay", {"pool": "bank"}), lambda _: False
    run.advance()
    assert awaited_pools(run.state) == {"bank"}


def test_the_mirror_takes_a_flow_that_has_made_no_call_for_unsafe():
    assert uncounted(Run(flow()).state).is_unsafe
    assert not uncounted(Run(step("a", idempotent=True)).state).is_unsafe


@pytest.mark.parametrize("around", ["loop", "module"])
def test_what_waits_for_a_flow_goes_on_when_that_is_too_late_for_a_new_body(around):
    inner = flow(timeout="1m", continueOnFailure=True)
    loop = {"forEach": {"items": [1], "tolerateFailures": 1}}
    first = inner | loop if around == "loop" else module("m", "inner")
    run = FlowRun(None, first, step("next"), modules={"inner": [inner]})
    for talk in run.state.conversations.values():
        talk.receipt = Receipt("", Outcome.IN_DOUBT, error="was killed")
    run.advance(61)
    assert (run.record.status, run.launched) == ("RUNNING", ["next"])


def test_an_optional_call_that_is_cut_short_after_a_cancel_is_not_passed_off_as_failed():
    run = FlowRun(lambda: [call("charge", {"continueOnFailure": True}), call("ship")])
    cancellation.cancel(run.state, "ann", run.now)
    run.fail("f/charge[0]", **TIMED_OUT)
    assert run.retry().repeats == ["f/charge[0]"]
    assert run.launched == ["f/charge[0]", "f/charge[0]"]
