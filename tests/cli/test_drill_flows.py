"""`explain`, `drill` and progress, for flows and agents."""

import json

import pytest
from harness import mostly_long, resuming, step
from services import Reply, serving

MARK = "give it a verify, or mark it idempotent if that is true"
RESUMES, STOPS = ("resumes", "resumes", None), ("stops", "stops", MARK)
QUIET = "./step > /dev/null"  # it would print how often it has run
STEPS = """
import os
import onward

def note(line):
    with open("effects", "a") as lines:
        lines.write(f"{line}\\n")

@onward.step(idempotent=True)
def look():
    return 1

@onward.step(idempotent=True)
def make():
    os.mkdir(onward.context().idempotency_key)

@onward.step(retry={"delay": "1h", "on": ["OSError"]})
def send(what):
    note(what)

def always(what):
    return True

@onward.step(verify=always)
def charge(what):
    note(what)

def main():
"""


def flow(project, *lines, after=(), **keys):
    project.write("shop.py", STEPS + "".join(f"    {line}\n" for line in lines))
    body = {"id": "f", "type": "flow", "call": "shop:main", **keys}
    project.workflow(body, *after, recovery=resuming())


def agent(project, url):
    project.workflow(step("read", run=QUIET), name="find")
    project.workflow(step("pay", forEach=[1], compensate={"run": ["./step"]}), name="refund")
    tools = [{"module": "find", "idempotent": True}, {"module": "refund", "approve": True}]
    keys = {"url": url, "model": "m", "prompt": "Help", "tools": tools}
    project.workflow({"id": "a", "type": "agent", **keys}, recovery=resuming())


def fates(project):
    return {
        f.step: (f.if_engine_dies, f.if_machine_dies, f.change) for f in project.api.explain("flow")
    }


def test_a_flow_has_a_row_for_each_kind_of_call(project):
    flow(project, "pass")
    assert fates(project) == {
        "f/<idempotent>[*]": RESUMES,
        "f/<with verify>[*]": ("resumes", "verifies", None),
        "f/<unmarked>[*]": STOPS,
    }
    assert "known only as it runs" in project.cli("explain", "flow").stderr
    flow(project, "pass", idempotent=True, forEach=[1], after=[step("last")])
    assert fates(project) == {
        "f[*]/<idempotent>[*]": RESUMES,
        "last": ("finishes", "stops", MARK),
    }


def test_an_agent_has_rows_for_its_turns_and_the_steps_of_its_tools(project):
    agent(project, "http://127.0.0.1:9/v1")
    assert fates(project) == {
        "a/turn[*]": RESUMES,
        "a/approval[*]": ("waits", "waits", None),
        "a/find[*]/read": RESUMES,
        "a/refund[*]/pay[*]": STOPS,
        "@undo/a/refund[*]/pay[*]": STOPS,
    }


@pytest.mark.parametrize(
    ("call", "refusal"),
    mostly_long(
        [
            ("send('mail')", "idempotent: f/send;"),
            ("onward.approval('Go?')", "idempotent: f/approval;"),
            ("charge('card')", "idempotent: f/charge;"),
            ("onward.module('inner')", "idempotent: f/inner/post;"),
            ("onward.event('paid')", "--stub f/event=JSON"),
        ],
        quick=2,
    ),
)
def test_a_call_needs_consent_and_the_flow_cannot_catch_the_refusal(project, call, refusal):
    project.workflow(step("post"), name="inner")
    flow(project, "while True:", f"    try: {call}", "    except onward.StepFailed: pass")
    assert refusal in project.cli("drill", "flow", code=2).stderr
    assert project.effects == []


@pytest.mark.long
def test_allowing_a_step_allows_no_function_of_its_name(project):
    flow(project, "send('mail')", after=[step("send")])
    assert "idempotent: f/send;" in project.cli("drill", "flow", "--allow", "send", code=2).stderr
    assert project.effects == []


@pytest.mark.long
def test_calls_are_killed_and_judged_as_steps_are(project):
    flow(
        project,
        "look()",
        "assert send('a') == 1 and send('b') == 2",
        "onward.sleep('1d')",
        "assert onward.event('paid') == 5",
        "assert onward.approval('Go?', fields={'n': {'type': 'integer'}})['fields'] == {'n': 3}",
        "charge('card')",
        "try: make()",
        "except onward.StepFailed: pass",
    )
    stubs = {"send": 1, "f/send[1]": 2, "f/event": 5, "approval": {"n": 3}}
    rehearsals = project.api.drill("flow", allow=["charge", "chrage"], stubs=stubs)
    rows = {(r.step, r.killed): r for r in rehearsals}
    kills = [(f"f/{n}[0]", at) for n in ("look", "charge", "make") for at in ("during", "after")]
    assert list(rows) == [("f/charge[0]", "before"), *kills, ("chrage", None)]
    assert "said true before" in rows["f/charge[0]", "before"].findings[0]
    assert rows["f/look[0]", "after"].ran_twice == ("f/look[0]",)
    assert rows["f/look[0]", "after"].findings == ()
    assert "its flow went on" in rows["f/make[0]", "after"].findings[0]
    assert set(project.effects) == {"card"}


@pytest.mark.long
def test_an_undo_in_a_module_that_a_flow_calls_needs_consent_too(project):
    project.workflow(
        step("post", run=QUIET, idempotent=True, compensate={"run": QUIET}), name="inner"
    )
    flow(project, "onward.module('inner')", "look()")
    assert "idempotent: @undo/f/inner/post;" in project.cli("drill", "flow", code=2).stderr
    assert set(project.effects) == {"f/inner[0]/post"}
    assert "Killed after  @undo/f/inner[0]/post" in (
        project.cli("drill", "flow", "--allow", "@undo").stdout
    )


def test_the_tools_of_an_agent_need_consent_before_the_model_is_asked(project):
    with serving() as service:
        agent(project, service.url)
        refusal = project.cli("drill", "flow", code=2).stderr
        assert "idempotent: a/approval, a/refund/pay, @undo/a/refund/pay;" in refusal
        assert "no step is named" in project.cli("drill", "flow", "--allow", "pay", code=2).stderr
        assert service.targets == []


@pytest.mark.long
def test_an_agent_is_drilled_though_its_model_never_answers_alike(project):
    def answer(request):
        calls = [{"function": {"name": name}} for name in ("find", "refund")]
        is_first = len(json.loads(request.body)["messages"]) == 1
        message = {"content": str(len(service.targets)), "tool_calls": calls * is_first}
        return Reply({"choices": [{"finish_reason": "stop", "message": message}]})

    with serving() as service:
        service.answer = answer
        agent(project, service.url)
        rehearsals = list(project.api.drill("flow", allow=["approval"], stubs={"refund/pay": 1}))
    assert [(r.step, r.outcome, r.findings) for r in rehearsals if r.killed == "after"] == [
        ("a/turn[0]", "resumed", ()),
        ("a/find[0]/read", "resumed", ()),
    ]
    assert set(project.effects) == {"a/find[0]/read"}


@pytest.mark.parametrize("count", mostly_long([60, 2000]))
def test_a_long_flow_is_told_in_a_few_lines(project, count):
    flow(project, f"for _ in range({count}): look()", "send('mail')")
    progress = project.cli("run", "flow", "--id", "x").stderr
    assert len(progress.splitlines()) < 60
    assert f"{count + 1:,} calls" in progress
    shown = project.cli("show", "x").stdout
    assert len(shown.splitlines()) < 15
    assert f"{count + 1:,} completed" in shown
    assert "f/send[0]" in project.cli("show", "x", "--all").stdout
