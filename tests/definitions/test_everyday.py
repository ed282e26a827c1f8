"""Time zones, vars, dates, choices and other things that real jobs are written with."""

from datetime import UTC, date, datetime

import pytest
from harness import approval, module

from onward import Refused
from onward.definitions.templates.render import TemplateError, render
from onward.definitions.times import ticks_after
from onward.definitions.workflows.triggers import Trigger

NOTHING = {"id": "a", "type": "wait", "duration": "0s"}


def outputs_of(project, given=None, at=None, **keys):
    project.workflow(NOTHING, **keys)
    return project.api.run("flow", given, at=at).outputs


def test_a_workflows_zone_is_that_of_its_dates_its_at_and_its_schedules(project):
    triggers = [{"schedule": "0 6 * * *"}, {"schedule": "0 6 * * *", "timezone": "UTC"}]
    outputs = {"at": "{{ trigger.scheduledAt }}", "day": "{{ '2026-07-01' | start_of('day') }}"}
    keys = {"timezone": "Europe/Berlin", "triggers": triggers, "outputs": outputs}
    assert outputs_of(project, at="2026-03-01T06:00", **keys) == {
        "at": "2026-03-01T06:00:00+01:00",
        "day": "2026-07-01T00:00:00+02:00",
    }
    workflow = project.api._workspace.workflows.plan("flow", None).workflow
    assert [trigger.timezone for trigger in workflow.triggers] == ["Europe/Berlin", "UTC"]


def test_a_module_has_its_own_zone_or_else_its_callers(project):
    day = {"day": "{{ '2026-07-01' | start_of('day') }}"}
    project.workflow(NOTHING, name="tokyo", timezone="Asia/Tokyo", outputs=day)
    project.workflow(NOTHING, name="plain", outputs=day)
    project.workflow(module("a", "tokyo"), module("b", "plain"), timezone="Europe/Berlin")
    execution = project.api.run("flow")
    assert [execution.step(id).output["day"][-6:] for id in "ab"] == ["+09:00", "+02:00"]


def test_an_execution_keeps_the_vars_that_it_started_with(project, monkeypatch):
    settings = "vars: {api: '${SHOP:-http://a}/v1', size: 3, release: 3.10, other: '${UNSET}'%s}"
    project.write("onward.yaml", settings % "")
    outputs = {"api": "{{ vars.api }}", "size": "{{ vars.size + 1 if vars.release == '3.10' }}"}
    project.workflow(approval("ask"), outputs=outputs)
    project.api.run("flow", id="old")
    monkeypatch.setenv("SHOP", "http://b")
    project.api.run("flow", id="new")
    assert project.api.approve("old").outputs == {"api": "http://a/v1", "size": 4}
    assert project.api.approve("new").outputs["api"] == "http://b/v1"
    project.write("onward.yaml", settings % ", added: x")
    project.workflow(approval("ask"), NOTHING, outputs=outputs | {"added": "{{ vars.added }}"})
    retried = project.api.retry("old", start="a", latest=True)
    assert retried.outputs == {"api": "http://a/v1", "size": 4, "added": "x"}


def test_a_var_that_cannot_be_had_is_named(project):
    project.write("onward.yaml", "vars: {api: '${UNSET}'}")
    with pytest.raises(Refused, match=r"vars.api: \$\{UNSET\} is not set"):
        outputs_of(project, outputs={"a": "{{ vars.api }}"})
    project.workflow(NOTHING, outputs={"a": "{{ vars.apii }}"})
    (warning,) = project.api.validate()
    assert (warning.severity, warning.message[-19:]) == ("warning", "did you mean 'api'?")
    assert "vars has no 'apii'" in project.api.run("flow").message


INPUTS = {
    "day": {"type": "date"},
    "mode": {"choices": ["dry", "real"], "default": "dry"},
    "size": {"type": "integer", "choices": [1, 10]},
}


def test_dates_and_choices_as_inputs(project):
    keys = {"inputs": INPUTS, "outputs": {"all": "{{ inputs }}"}}
    given = outputs_of(project, {"day": date(2026, 3, 1)}, **keys)["all"]
    assert given == {"day": "2026-03-01", "mode": "dry", "size": None}
    typed = project.cli("run", "flow", "--input", "day=2024-02-29", "--input", "size=10", "--json")
    assert typed.json["inputs"] == {"day": "2024-02-29", "mode": "dry", "size": 10}
    for name, value, said in [
        ("day", "2026-02-29", "expected a date"),
        ("day", "20260301", "expected a date"),
        ("day", "01.03.2026", "expected a date"),
        ("day", datetime.now(UTC), "gives the day of a time"),
        ("mode", "rael", "did you mean 'real'"),
        ("size", 5, "choose from 1, 10"),
    ]:
        with pytest.raises(Refused, match=said):
            project.api.run("flow", {name: value})


@pytest.mark.parametrize(
    "declared", [{"choices": ["a"], "default": "b"}, {"type": "integer", "choices": ["many"]}]
)
def test_choices_that_cannot_hold_are_errors(project, declared):
    project.workflow(NOTHING, inputs={"n": declared})
    assert [problem.severity for problem in project.api.validate()] == ["error"]


def test_fromjson():
    assert render("{{ (inputs.t | fromjson).a[1] }}", {"inputs": {"t": '{"a": [1, 2]}\n'}}) == 2
    for bad in ("{a: 1}", "NaN", "", 3):
        with pytest.raises(TemplateError, match="fromjson"):
            render("{{ inputs.t | fromjson }}", {"inputs": {"t": bad}})


@pytest.mark.parametrize(
    ("days", "meant"),
    [
        ("SAT-SUN", "6,0"),
        ("Mon-Sun", "0-6"),
        ("fri-mon,3", "5,6,0,1,3"),
        ("5-0", "5,6,0"),
        ("SUN-SUN", "0"),
    ],
)
def test_a_range_of_days_may_run_past_saturday(days, meant):
    def ticks(field):
        cron = Trigger(schedule=f"0 6 * NOV-FEB {field}").schedule
        return [at for at, _ in zip(ticks_after(cron, "UTC", 0), range(99), strict=False)]

    assert ticks(days) == ticks(meant)
    assert {datetime.fromtimestamp(at, UTC).month for at in ticks(days)} <= {11, 12, 1, 2}


@pytest.mark.parametrize(
    ("items", "key", "names"),
    [
        ([0, 1], "inputs.start | shift(days=item) | date", ["2026-11-01", "2026-11-02"]),
        (["A"], "item | lower", ["a"]),
        ([{"item | lower": "x"}], "item | lower", ["x"]),
        ([{"item (net)": 7}], "item (net)", ["7"]),
    ],
)
def test_a_loops_key_is_a_column_or_an_expression(project, items, key, names):
    each = NOTHING | {"forEach": {"items": items, "key": key}}
    project.workflow(each, inputs={"start": {"default": "2026-11-01"}})
    assert [step.id for step in project.api.run("flow").steps[1:]] == [f"a[{n}]" for n in names]


def test_advice_that_cannot_help_is_not_given(project):
    assert "did you mean" not in project.cli("unsubscribe", code=2).stderr
    project.workflow({"id": "a", "run": "true", "env": {"A": "{{ 1 | shift(days=1) }}"}})
    ways = [line for line in project.cli("run", "flow", code=1).stderr.splitlines() if "# " in line]
    assert len(ways) == 1 and "--latest" in ways[0]
    project.write("onward.yaml", "maxConcurrentSteps: 1")
    project.workflow({"id": "a", "run": "./step"})
    project.api.run("flow", detach=True)
    project.run_into("a", command=["serve"])
    project.api.run("flow", id="x", detach=True)
    shown = project.cli("show", "x").stdout
    assert "waits for a free slot" in shown and "onward serve" not in shown
