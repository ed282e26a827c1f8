"""What a flow's body accepts and refuses, with a list in the place of its engine."""

import http.client
import json
import subprocess
import sys
import urllib.error
from datetime import timedelta
from hashlib import sha256
from http import HTTPMethod, HTTPStatus
from types import SimpleNamespace

import httpx2
import pytest

import onward
from onward.actions import agent
from onward.definitions.fields import keys_of
from onward.definitions.steps.python import Python
from onward.flows import current, decorators
from onward.flows.body import Body
from onward.flows.decorators import name_of
from onward.flows.values import flaw_in
from onward.runners.interpreter.no_reply import got_no_reply
from onward.runners.keeper.sayings import with_stand_ins


def was_paid(who, cents):
    return False


@onward.step(verify=was_paid, retry={"max_attempts": 2}, env={"my_name": "x"})
def pay(who, cents=100): ...


@onward.step(timeout=timedelta(seconds=1))
def slow(): ...


@pytest.fixture
def calls():
    return []


@pytest.fixture
def run(calls):
    def hear(text):
        calls.extend(filter(None, [json.loads(text).get("call")]))

    def run(function, answer=("completed", "null")):
        return current.run_body(Body([], hear, lambda: json.dumps(answer)), function, {})

    return run


@pytest.mark.parametrize("code", [None, 0])
def test_an_exit_does_not_hide_a_failed_call(run, code):
    def main():
        pay.start("ann", 1)
        sys.exit(code)

    assert run(main) is None
    with pytest.raises(onward.StepFailed, match="never asked for its result"):
        run(main, ("failed", "declined"))


@pytest.mark.parametrize(
    ("main", "why"),
    [
        (lambda: pay("ann"), "the verify of pay.* missing a required argument: 'cents'"),
        (lambda: pay.start("ann"), "the verify of pay"),
        (slow, "a key of the step slow.* holds a timedelta"),
    ],
)
def test_a_call_that_could_not_work_is_not_made(run, calls, main, why):
    with pytest.raises(onward.OnwardError, match=why):
        run(main)
    assert calls == []


def test_the_keys_of_retry_may_be_in_snake_case_and_variables_keep_their_names(run, calls):
    run(lambda: pay("ann", 1))
    step = calls[0]["step"]
    assert (step["retry"], step["env"]) == ({"maxAttempts": 2}, {"my_name": "x"})


@pytest.mark.parametrize("value", [HTTPStatus.OK, HTTPMethod.GET, "caf\udce9.csv"], ids=ascii)
def test_a_value_that_would_come_back_as_another_is_refused(value):
    assert all(map(flaw_in, [value, [value], {"a": value}, {value: 1}]))
    assert flaw_in({"café": ["😀", 200]}) is None


@pytest.mark.parametrize("name", ["job", "job.v2.py", "time.py"])
def test_a_script_that_no_step_could_import_is_refused(tmp_path, monkeypatch, name):
    def job(): ...

    (file := tmp_path / name).touch()
    job.__module__, job.__qualname__ = "__main__", "job"
    monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(job=job, __file__=str(file)))
    with pytest.raises(onward.OnwardError, match=f"could not import the script {name}"):
        name_of(job)


def test_a_key_that_no_step_has_is_refused_where_it_is_written():
    with pytest.raises(onward.OnwardError, match="did you mean 'idempotent'"):
        onward.step(idempotant=True)
    assert {*decorators.STEP_KEYS, *decorators._IN_PYTHON} == keys_of(Python).keys()


def test_the_calls_of_an_agent_are_known_by_digests_that_no_release_may_change(calls):
    asks = {"id": "c", "name": "refund", "arguments": '{"order": "a"}'}
    turn = {"text": None, "toolCalls": [asks], "message": {}}
    answers = [("completed", json.dumps(turn)), ("completed", "{}"), ("failed", "in any words")]
    answers = map(json.dumps, [*answers, answers[0]])
    body = Body([], lambda text: calls.append(json.loads(text)["call"]), lambda: next(answers))
    tool = {
        "module": "refund",
        "idempotent": None,
        "approve": True,
        "description": "",
        "inputs": [],
    }
    keys = {"system": None, "prompt": "Help", "schema_": {}, "retry": None, "model": "m"}
    with pytest.raises(onward.StepFailed, match="maxTurns"):
        current.run_body(body, agent.run, {"tools": [tool], "max_turns": 2, **keys})
    texts = [
        'turn python onward.actions.agent:turn {"prompt": "Help", "system": null}',
        'approval manual_approval approval ["refund", {"order": "a"}]',
        'refund sub_workflow refund {"order": "a"}',
    ]
    digests = [sha256(text.encode()).hexdigest()[:32] for text in (*texts, texts[0])]
    assert [call["digest"] for call in calls] == digests


def behind(error, cause):
    error.__context__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "is_unanswered"),
    [
        (urllib.error.URLError(TimeoutError()), True),
        (http.client.RemoteDisconnected(), True),
        (httpx2.ReadTimeout(""), True),
        (subprocess.TimeoutExpired("curl", 1), True),
        (behind(onward.StepFailed("the bank is down"), ConnectionResetError()), True),
        (ExceptionGroup("", [ValueError(), TimeoutError()]), True),
        (type("OperationalError", (Exception,), {})("server closed the connection"), True),
        (urllib.error.URLError(ConnectionRefusedError()), False),
        (behind(httpx2.ConnectTimeout(""), TimeoutError()), False),
        (behind(ValueError("declined"), KeyError()), False),
    ],
    ids=repr,
)
def test_an_exception_tells_whether_a_request_may_have_gone_unanswered(error, is_unanswered):
    assert got_no_reply(error) is is_unanswered


@pytest.mark.parametrize("secret", ["1", "python", "secrets", "who"])
def test_a_secret_that_looks_like_anything_else_changes_only_what_goes_to_a_job(secret):
    def saying(value):
        step = {"type": "python", "call": "python:pay1", "retry": {"delay": "1s"}}
        step["env"] = {"A": "{{ secrets.A }}", "B": value}
        step["verify"] = {"type": "python", "call": "python:paid1"}
        arguments = {"who": [f"<{value}>"], "cents": 1}
        call = {"name": "pay1", "digest": "a1", "step": step, "arguments": arguments}
        return json.dumps({"matched": 1, "again": [[1, step]], "call": call, "awaits": 1})

    assert with_stand_ins(saying(secret), {secret: "[S]"}, str) == saying("[S]")


def test_a_part_of_a_secret_does_not_turn_into_the_whole():
    said = json.dumps(
        {"again": [], "call": {"step": {"type": "python"}, "arguments": {"a": "customers"}}}
    )
    assert with_stand_ins(said, {"postgres://u:p@host/customers": "[S]"}, str) == said


def test_a_value_may_be_as_deep_as_an_output_and_no_deeper():
    assert flaw_in(json.loads("[" * 100 + "1" + "]" * 100)) is None
    assert "deeper" in flaw_in(json.loads("[" * 101 + "]" * 101))
