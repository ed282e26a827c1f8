"""Finding executions, acting on many, dismissing, and correcting a resolution."""

from datetime import UTC, datetime, timedelta

import pytest
from harness import approval, module, step

from onward import Refused
from onward.engine.workspace import Workspace
from onward.project.metrics import read_metrics
from onward.web.prometheus import exposition

pytestmark = pytest.mark.both_ledgers

READS = {"id": "mail", "run": 'echo "$ID" >> mailed', "env": {"ID": "{{ steps.charge.output.id }}"}}


def ids(executions):
    return [execution.id for execution in executions]


def test_a_search_looks_in_ids_keys_and_inputs(project):
    inputs = {"who": {"type": "string"}, "n": {"type": "integer"}}
    project.workflow(step("a"), inputs=inputs, key="Bill-{{ inputs.n }}")
    names = {"one": "Müller & Söhne", "two": '100% "sure"', "three": "snake_case OR x*"}
    for n, (id, who) in enumerate(names.items(), 4711):
        project.api.run("flow", {"who": who, "n": n}, id=id, detach=True)

    searches = {
        "HRE": ["three"],
        "bill-4712": ["two"],
        "471": ["three", "two", "one"],
        "müller": ["one"],
        "ö": ["one"],
        "n=4713": ["three"],
        "n=471": [],
        "who=4713": [],
        "who=Müller & Söhne": ["one"],
        "n=": [],  # as an unset variable leaves it
        "söhne 4711": ["one"],
        "söhne 4712": [],
        '"sure"': ["two"],
        "%": ["two"],
        "_": ["three"],
        "OR x*": ["three"],
        "nobody": [],
    }
    assert {text: ids(project.api.list(search=text)) for text in searches} == searches
    with pytest.raises(Refused, match="empty"):
        project.api.list(search=" ")
    project.api.bulk("cancel", search="one", yes=True)
    project.api.prune(older_than="0")
    assert ids(project.api.list(search="471")) == ["three", "two"]


def test_times_and_triggers_filter_the_list(project):
    project.workflow(step("a"))
    noon = datetime(2026, 3, 2, 12, tzinfo=UTC)
    for id, days in {"second": 0, "first": -1, "third": 1}.items():  # the clock was set back once
        project.api.run("flow", id=id, detach=True)
        at = (noon + timedelta(days)).timestamp()
        project.query("UPDATE executions SET created_at = ? WHERE id = ?", at, id)
    project.api.run("flow", id="now", detach=True)

    def listed(*words):
        return [one["id"] for one in project.cli("list", "--json", *words).json]

    assert listed("--since", "2026-03-02", "--until", "2026-03-02") == ["second"]
    assert listed("--since", "1h") == ["now"]
    assert ids(project.api.list(until=noon)) == ["first"]
    assert ids(project.api.list(since=noon, trigger="manual")) == ["now", "third", "second"]
    assert project.api.list(trigger="schedule") == []
    assert "not a time" in project.cli("list", "--since", "friday", code=2).stderr


def test_a_bulk_retry_says_what_it_would_do_and_leaves_out_what_is_in_doubt(project):
    project.workflow(step("charge"))
    project.workflow(step("slow", timeout="50ms"), name="slow")
    project.flag("fail", "charge").touch()
    for id in ("failed", "dismissed"):
        project.api.run("flow", id=id)
    project.flag("fail", "charge").unlink()
    project.api.dismiss("dismissed")
    project.crash_in("charge")
    project.api.recover()
    project.hold("slow")
    project.api.run("slow", id="timed-out")
    before = project.effects

    said = project.cli("retry", "--all")
    assert "Would retry 1, leaving out 2" in said.stderr
    assert "runs again, though not idempotent: charge" in said.stdout
    assert project.effects == before

    done = project.cli("retry", "--all", "--yes", "--json").json
    assert [item["execution"] for item in done["taken"]] == ["failed"]
    assert {item["execution"]: item["whyNot"] for item in done["leftOut"]} == {
        "x": "it would repeat a step in doubt: 'charge'",
        "timed-out": "it would repeat a step in doubt: 'slow'",
    }
    assert project.effects == [*before, "charge"]
    assert project.api.show("failed").status == "COMPLETED"


def test_a_bulk_retry_warns_of_handlers_and_leaves_out_what_has_lost_its_files(project):
    makes = {"id": "charge", "run": 'echo 1 > "$ONWARD_ARTIFACTS/receipt"'}
    project.workflow(makes, step("ship"), onFailure=[step("refund")])
    project.flag("fail", "ship").touch()
    project.api.run("flow", id="whole")
    (project.folder / project.api.run("flow", id="lost").step("charge").artifacts[0]).unlink()

    said = project.cli("retry", "--all").stdout

    assert "handlers have run since the steps that it keeps: refund" in said
    assert "left out: files of a step that it keeps are missing: 'charge'" in said


def test_a_bulk_retry_runs_what_was_cancelled_before_it_began_and_no_other(project):
    project.workflow(step("a"))
    for id in ("other", "x"):
        project.api.run("flow", id=id, detach=True)
    project.api.cancel("x")

    project.api.bulk("retry", status="CANCELLED", yes=True)

    assert [one.status for one in project.api.list()] == ["COMPLETED", "QUEUED"]


def test_a_bulk_retry_takes_the_oldest_first_whatever_its_status(project):
    project.workflow(step("a", idempotent=True))
    project.crash_in("a")
    project.api.recover()
    project.flag("fail", "a").touch()
    project.api.run("flow", id="later")

    done = project.api.bulk("retry", yes=True, detach=True)

    assert [item.execution for item in done.taken] == ["x", "later"]


def test_a_confirmed_preview_leaves_out_what_has_changed_since(project):
    project.workflow(step("a"))
    project.flag("fail", "a").touch()
    for id in ("same", "changed"):
        project.api.run("flow", id=id)
    seen = {item.execution: item.revision for item in project.api.bulk("dismiss").taken}
    project.api.retry("changed")
    project.api.run("flow", id="new")

    done = project.api.bulk("dismiss", revisions=seen, yes=True, comment="known")

    assert [item.execution for item in done.left_out] == ["changed"]
    assert ids(e for e in project.api.list() if e.dismissed_at) == ["same"]
    assert project.api.show("same").status == "FAILED"
    assert project.events("execution.dismissed", "same")[0].message.endswith(": known")
    assert project.api.retry("same").dismissed_at is None


def test_a_dismissal_ends_the_alert_of_an_interruption(project):
    def gauges():
        with (workspace := Workspace(project.folder)).ledger() as ledger:
            lines = exposition(read_metrics(workspace, ledger), is_up=True).splitlines()
        return [line for line in lines if line.startswith("onward_interruptions_open")]

    project.workflow(step("a"))
    project.crash_in("a")
    project.api.recover()
    assert gauges() == ["onward_interruptions_open 1"]
    project.api.dismiss("x")
    assert gauges() == ["onward_interruptions_open 0"]


def test_a_bulk_cancel_runs_the_clean_up_of_each(project):
    project.workflow(approval("ask"), **{"finally": [step("tidy")]})
    project.workflow(step("a"), name="other")
    project.api.run("flow", id="asks")
    for name in ("flow", "other"):
        project.api.run(name, id=name, detach=True)

    project.cli("cancel", "--all", "--workflow", "flow", "--yes")

    statuses = {execution.id: execution.status for execution in project.api.list()}
    assert statuses == {"asks": "CANCELLED", "flow": "CANCELLED", "other": "QUEUED"}
    assert project.effects == ["tidy"]


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("cancel", "ID is missing"),
        ("cancel x --all", "either an ID or --all"),
        ("dismiss x --status FAILED", "--status goes only with --all"),
        ("retry --all --force", "--force does not go with --all"),
    ],
)
def test_the_two_forms_do_not_mix(project, words, says):
    assert says in project.cli(*words.split(), code=2).stderr


@pytest.mark.parametrize("mistake", [{"output": {"ID": 1}}, {"skip": True}], ids=str)
def test_a_resolution_is_corrected_without_running_the_step(project, mistake):
    project.workflow(step("charge"), READS)
    project.crash_in("charge")
    assert project.api.resolve("x", "charge", **mistake).status == "FAILED"
    assert "already resolved" in project.cli("resolve", "x", "charge", code=2).stderr

    project.cli("resolve", "x", "charge", "--output", '{"id": "ch_1"}')
    assert project.lines("mailed") == []

    assert project.api.retry("x").status == "COMPLETED"
    assert (project.effects, project.lines("mailed")) == (["charge"], ["ch_1"])
    assert project.api.show("x").step("charge").resolved_by
    assert project.api.retry("x", start="charge").step("charge").resolved_by is None


def test_a_correction_reaches_through_a_module_that_has_completed(project):
    project.workflow(step("pay"), name="inner", outputs={"id": "{{ steps.pay.output }}"})
    project.workflow(module("charge", "inner"), READS, step("last"))
    project.crash_in("charge/pay")
    project.api.resolve("x", "charge/pay", output="wrong")

    project.api.resolve("x", "charge/pay", output="right")

    assert "'mail', 'last'" in project.events("step.corrected")[0].message
    project.api.retry("x", start="mail")
    assert project.lines("mailed") == ["wrong", "right"]


def test_a_correction_says_what_keeps_the_old_value_and_brings_outputs_up_to_date(project):
    project.workflow(step("charge"), READS, outputs={"id": "{{ steps.charge.output.id }}"})
    project.crash_in("charge")
    project.api.resolve("x", "charge", output={"id": "wrong"})

    said = project.cli("resolve", "x", "charge", "--output", '{"id": "right"}').stderr

    assert "keep their results and items unless you retry from them: 'mail'" in said
    assert project.api.show("x").outputs == {"id": "right"}


def test_after_a_correction_no_verify_speaks_for_an_attempt_with_the_old_value(project):
    env = {"ID": "{{ steps.charge.output }}"}
    project.workflow(step("charge"), step("mail", env=env, verify={"run": "echo false"}))
    project.crash_in("charge")
    project.crash_in("mail", command=("resolve", "x", "charge", "--output", "1"))
    project.api.recover()
    project.api.cancel("x")

    project.api.resolve("x", "charge", output=2)

    assert "inputs have changed" in project.api.retry("x").step("mail").error
    assert project.effects == ["charge", "mail"]


def test_workflows_lists_each_with_its_schedule_and_a_broken_one_with_its_line(project):
    project.workflow(step("a"), triggers=[{"schedule": "0 6 * * *"}])
    project.workflow(step("a"), name="paused", triggers=[{"schedule": "@daily"}])
    project.write("workflows/typo.yaml", "name: bill\nsteps: [\n")
    project.api.run("flow", id="x")
    project.api.pause("paused", reason="migration")

    bill, flow, paused = project.api.workflows()

    assert (bill.name, bill.errors[0].split(":")[0]) == ("bill", "workflows/typo.yaml")
    assert (flow.last_execution.status, flow.next_ticks[0].hour) == ("COMPLETED", 6)
    assert (paused.pause.reason, paused.next_ticks) == ("migration", ())
    assert "0 6 * * * (UTC)  COMPLETED" in project.cli("workflows").stdout


def test_a_second_cancel_still_tells_what_was_not_undone(project):
    book = step("book", compensate={"run": "true"})
    project.workflow(book, step("work"), **{"finally": [step("tidy")]})
    project.run_into("work")
    project.run_into("tidy", command=("cancel", "x"))
    assert "Not undone" in project.api.cancel("x").message
    assert project.api.dismiss("x").dismissed_at
