"""`explain` and `drill`."""

import os
import signal

import pytest
import yaml
from harness import approval, module, mostly_long, processes_tagged, resuming, step, until

MARK = "give it a verify, or mark it idempotent if that is true"


def fates(project):
    return {
        f.step: (f.if_engine_dies, f.if_machine_dies, f.change) for f in project.api.explain("flow")
    }


def test_each_step_has_its_row_and_nothing_runs(project):
    project.workflow(step("marked", idempotent=True), step("plain"), name="inner")
    project.workflow(
        module("m", "inner"),
        step("checked", verify="./check", when="steps.m.output.go"),
        step("each", forEach={"items": [1], "tolerateFailures": 1}),
        approval("ask"),
        {"id": "pause", "type": "wait", "duration": "1h"},
        step("last"),
        recovery=resuming(),
        **{"finally": [step("tidy", idempotent=True)]},
    )
    assert fates(project) == {
        "m/marked": ("resumes", "resumes", None),
        "m/plain": ("stops", "stops", MARK),
        "checked": ("resumes", "verifies", None),
        "each[*]": ("resumes", "tolerates", None),
        "ask": ("waits", "waits", None),
        "pause": ("resumes", "resumes", None),
        "last": ("finishes", "stops", MARK),
        "tidy": ("resumes", "resumes", None),
    }
    assert "asks verify, then resumes" in project.cli("explain", "flow").stdout
    assert not (project.folder / ".onward").exists()


def test_the_change_names_all_that_stands_in_the_way(project):
    project.workflow(step("a", idempotent=True), step("b"), triggers=[{"schedule": "@daily"}])
    opt_in = "set recovery.autoResumeOnRestart: true, and add schedule to recovery.alsoResume"
    assert [change for *_, change in fates(project).values()] == [opt_in, f"{opt_in}, and {MARK}"]
    project.workflow(step("a"), step("b", idempotent=True), recovery=resuming("RESUME_FROM_START"))
    assert "mark 'a' idempotent" in fates(project)["b"][2]
    project.workflow(step("each", forEach=[1, 2]))
    (row,) = project.api.explain("flow")
    assert (row.if_engine_dies, row.reason) == ("stops", "not_opted_in")


@pytest.mark.parametrize("policy", ["RESUME_FROM_LAST_INCOMPLETE", "RESUME_UNLESS_IN_DOUBT"])
@pytest.mark.parametrize(("column", "kill"), [(0, "kill_engine"), (1, "kill_everything")])
def test_a_real_crash_goes_as_forecast(project, policy, column, kill):
    project.workflow(step("a"), step("b"), recovery=resuming(policy))
    getattr(project.run_into("a"), kill)()
    project.api.recover(lambda event: "auto_resume" in event.type and project.release("a"))
    assert fates(project)["a"][column] == ("stops" if project.api.show("x").reason else "resumes")


def test_a_drill_runs_nothing_unmarked_without_consent(project):
    project.workflow(
        step("a", idempotent=True), step("charge"), approval("ok"), onFailure=[step("page")]
    )
    assert "not marked idempotent: charge, ok, page" in project.cli("drill", "flow", code=2).stderr
    assert (
        "did you mean 'charge'" in project.cli("drill", "flow", "--allow", "chrage", code=2).stderr
    )
    assert "not JSON" in project.cli("drill", "flow", "--stub", "charge=ok", code=2).stderr
    assert project.effects == []


@pytest.mark.long
def test_a_sound_workflow_passes_in_a_scratch_state_and_alarms_nobody(project, web):
    charge = {"id": "charge", "run": 'echo "$ONWARD_IDEMPOTENCY_KEY" >> charges'}
    charge["verify"] = 'grep -qs "$ONWARD_IDEMPOTENCY_KEY" charges && echo true || echo false'
    build = {
        "id": "build",
        "run": 'echo $N > "$ONWARD_ARTIFACTS/n"; echo "$ONWARD_ARTIFACTS $ONWARD_IDEMPOTENCY_KEY"',
    }
    project.workflow(
        step("fetch"),
        build | {"idempotent": True, "env": {"N": "{{ steps.fetch.output.n }}"}},
        approval("ask", approvers=["ada"]),
        {"id": "pause", "type": "wait", "duration": "1d"},
        charge,
        step("never", idempotent=True, when="false"),
        recovery=resuming(),
    )
    settings = {"notify": {"channels": {"chat": {"url": f"json://{web.address}/chat"}}}}
    project.write("onward.yaml", yaml.safe_dump(settings | {"database": "sqlite:///real.db"}))
    words = "--allow", "charge", "--allow", "ask", "--stub", 'fetch={"n": 1}', "--json"
    drill = project.cli("drill", "flow", *words)
    assert web.taken("/chat") == []
    assert "really runs" in drill.stderr
    rows = {
        (r["step"], r["killed"]): (r["outcome"], r["answer"], r["ranTwice"]) for r in drill.json
    }
    assert rows.pop(("charge", "during"))[0] == "resumed"
    assert rows == {
        ("charge", "before"): ("resumed", "false", []),
        ("build", "during"): ("resumed", None, ["build"]),
        ("build", "after"): ("resumed", None, ["build"]),
        ("charge", "after"): ("resumed", "true", []),
        ("never", None): ("not_reached", None, []),
    }
    charges = project.lines("charges")
    assert (len(charges), len(set(charges)), project.effects) == (5, 5, [])
    assert not [*project.folder.glob(".onward"), *project.folder.glob("real.db*")]


@pytest.mark.long
def test_a_workbook_is_the_same_each_time(project):
    book = {"id": "book", "type": "report", "rows": [{"a": 1}], "saveAs": "a.xlsx"}
    project.workflow(book | {"idempotent": True})
    assert [(r.ran_twice, r.findings) for r in project.api.drill("flow")] == [(("book",), ())] * 2


def test_a_false_mark_is_found_even_where_a_person_would_have_to_retry(project):
    script = (
        'echo x >> "$ONWARD_CHECKPOINT/rows"; cd "$ONWARD_CHECKPOINT"; cp rows "$ONWARD_ARTIFACTS"'
    )
    project.workflow({"id": "load", "run": f"{script}; grep -c x rows", "idempotent": True})
    report = project.cli("drill", "flow", code=1).stdout
    assert "Killed after  load: stopped (not_opted_in); ran twice: load" in report
    assert "its output was '2', not '1'" in report
    assert "these artifacts differ: rows" in report


@pytest.mark.parametrize(
    ("answer", "finding"),
    mostly_long(
        [("true", "said true before"), ("false", "said false, though"), ("maybe", "gave no answer")]
    ),
)
def test_a_verify_that_answers_wrongly_is_found(project, answer, finding):
    project.workflow(step("a", verify=f"echo {answer}"), recovery=resuming())
    rehearsals = project.api.drill("flow", allow=["a"])
    assert finding in next(found for rehearsal in rehearsals for found in rehearsal.findings)


@pytest.mark.long
def test_a_bare_true_is_found_if_the_output_is_needed(project, monkeypatch):
    monkeypatch.setenv("ONWARD_TARGET", "done")
    make = {"id": "a", "run": 'touch "$ONWARD_TARGET-$ONWARD_IDEMPOTENCY_KEY"'}
    make["verify"] = 'test -e "done-$ONWARD_IDEMPOTENCY_KEY" && echo true || echo false'
    project.workflow(make, recovery=resuming(), outputs={"made": "{{ steps.a.output }}"})
    *_, after = project.api.drill("flow", allow=["a"])
    assert after.findings == ("its verify gave no output, and the step's output is used later",)


def test_a_drill_that_is_told_to_stop_leaves_no_process(project):
    project.workflow(step("a", idempotent=True), step("b", verify="echo false"))
    drill = project.run_into("a", command=("drill", "flow", "--allow", "b"))
    drill.send(signal.SIGTERM)
    assert drill.code == 130
    until(lambda: not processes_tagged(os.environ["TEST_TAG"]), "its processes to be gone")


def test_a_workflow_that_fails_by_itself_is_not_drilled(project):
    project.workflow({"id": "a", "run": "exit 3", "idempotent": True})
    assert "with no crash it ends FAILED" in project.cli("drill", "flow", code=1).stderr


def undo(**keys):
    return {"run": ["./step"], **keys}


def test_the_controls_of_a_scheduler_change_no_forecast(project):
    project.write("onward.yaml", "pools: {one: 1}")
    project.workflow(
        {"id": "told", "type": "event", "name": "go"},
        step("look", idempotent=True, repeat={"until": "output", "max": 3}),
        step("poke", repeat={"until": "output", "for": "1h"}, pool="one"),
        step("may_fail", continueOnFailure=True),
        step("may_skip", when="false", skipDependents=True, idempotent=True),
        step("last", repeat={"until": "output", "max": 3}),
        recovery=resuming(),
        failFast=False,
        timeout="1h",
        concurrency=1,
    )
    resumes, stops = ("resumes", "resumes", None), ("stops", "stops", MARK)
    assert fates(project) == {
        "told": resumes,
        "look[*]": resumes,
        "poke[*]": stops,
        "may_fail": stops,
        "may_skip": resumes,
        "last[*]": stops,
    }


def test_a_follower_fares_as_the_trigger_that_began_its_chain(project):
    def change(**keys):
        only, triggers = step("a", idempotent=True), [{"after": "middle"}]
        project.workflow(only, triggers=triggers, recovery=resuming(**keys))
        return fates(project)["a"][2]

    project.workflow(step("a"), name="first")
    project.workflow(step("a"), name="middle", triggers=[{"after": "first"}])
    assert change() is None
    project.workflow(step("a"), name="first", triggers=[{"schedule": "@daily"}])
    assert change() == "add schedule to recovery.alsoResume"
    assert change(alsoResume=["schedule"]) is None


@pytest.mark.parametrize("policy", ["RESUME_FROM_LAST_INCOMPLETE", "RESUME_FROM_START"])
def test_undos_have_rows_and_never_start_over(project, policy):
    project.workflow(
        step("each", forEach=[1, 2], compensate=undo()),
        step("plain", compensate=undo()),
        step("checked", compensate=undo(verify="./check")),
        step("marked", compensate=undo(idempotent=True)),
        recovery=resuming(policy),
    )
    assert list(fates(project).items())[4:] == [
        ("@undo/marked", ("resumes", "resumes", None)),
        ("@undo/checked", ("resumes", "verifies", None)),
        ("@undo/plain", ("stops", "stops", MARK)),
        ("@undo/each[*]", ("stops", "stops", MARK)),
    ]


def test_an_undo_needs_consent_of_its_own(project):
    project.workflow(step("charge", compensate=undo()), step("ship", idempotent=True))
    refusal = project.cli("drill", "flow", "--allow", "charge", code=2).stderr
    assert "not marked idempotent: @undo/charge;" in refusal
    assert project.effects == []


@pytest.mark.parametrize("end", ["fails", "is cancelled"])
def test_no_stubbed_undo_runs_nor_that_of_a_stub_when_the_run_ends_badly(project, end):
    project.workflow(
        step("reserve", compensate=undo(idempotent=True)),
        step("charge", idempotent=True, compensate=undo()),
        step("ship", idempotent=True),
    )
    words = "drill", "flow", "--stub", "reserve=1", "--stub", "@undo/charge=null"
    drill = project.run_into("ship", command=words)
    if end == "fails":
        project.flag("fail", "ship").touch()
        project.release("ship")
    else:
        drill.send(signal.SIGINT)
    assert (drill.code, project.effects) == (1 if end == "fails" else 130, ["charge", "ship"])


@pytest.mark.long
def test_a_drill_rehearses_the_undos(project):
    release = {"run": 'mkdir "released-$ONWARD_IDEMPOTENCY_KEY"', "idempotent": True}
    project.workflow(
        {"id": "reserve", "run": "true", "compensate": release},
        step("ship", retry={"delay": "1h", "on": [1]}, compensate=undo()),
    )
    rehearsals = project.api.drill("flow", allow=["@undo/reserve"], stubs={"reserve": 1, "ship": 1})
    during, after = rehearsals
    assert (during.step, after.step, after.killed) == ("@undo/reserve", "@undo/reserve", "after")
    assert "after the crash '@undo/reserve' failed" in after.findings[0]
    assert project.effects == []


@pytest.mark.long
def test_a_drill_stands_in_for_events_and_fields_and_starts_no_follower(project):
    project.write("onward.yaml", "pools: {one: 1}")
    seen = "{{ steps.paid.output.cents }} {{ steps.ask.output.fields.carrier }}"
    project.workflow(
        {"id": "paid", "type": "event", "name": "paid"},
        approval("ask", fields={"carrier": {"required": True}}),
        {"id": "note", "run": 'echo "$SEEN" >> notes', "env": {"SEEN": seen}, "pool": "one"},
        defaults={"timeout": "1min"},
        concurrency=1,
    )
    project.workflow(step("follow"), name="next", triggers=[{"after": "flow"}])
    words = ["drill", "flow", "--allow", "note", "--allow", "ask"]
    assert "--stub paid=JSON" in project.cli(*words, code=2).stderr
    words += "--stub", 'paid={"cents": 5}'
    assert "field 'carrier' (string) is required" in project.cli(*words, code=2).stderr
    assert "Kills: 2" in project.cli(*words, "--stub", 'ask={"carrier": "post"}').stderr
    assert (set(project.lines("notes")), project.effects) == ({"5 post"}, [])


@pytest.mark.long
@pytest.mark.parametrize("rounds", [99, 3])
def test_a_drill_does_not_wait_between_rounds(project, rounds):
    repeat = {"until": f"round == {rounds}", "every": "1h", "for": "1week"}
    pause = {"id": "pause", "type": "wait", "duration": "1d"}
    project.workflow(pause, step("look", idempotent=True, repeat=repeat), recovery=resuming())
    drill = project.cli("drill", "flow", code=int(rounds == 99))
    assert ("did not hold in 20 rounds" if rounds == 99 else "Kills: 2") in drill.stderr


@pytest.mark.long
def test_continue_on_failure_hides_no_false_mark(project):
    make = {"id": "make", "run": 'mkdir "$ONWARD_IDEMPOTENCY_KEY"', "idempotent": True}
    project.workflow(make | {"continueOnFailure": True}, recovery=resuming())
    *_, after = project.api.drill("flow")
    assert "'make' failed after the crash, behind continueOnFailure" in after.findings[0]
