"""What a flow's body accepts and refuses, with a list in the place of its engine."""

import json
import sys
from datetime import timedelta
from http import HTTPMethod, HTTPStatus
from types import SimpleNamespace

import pytest

import onward
from onward.flows import current
from onward.flows.body import Body
from onward.flows.decorators import name_of
from onward.flows.values import flaw_in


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
