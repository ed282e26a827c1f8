"""`onFailure` and `finally`."""

import pytest
from harness import approval, is_alive, module, resuming, step

pytestmark = pytest.mark.both_ledgers


def handled(project, *steps, **keys):
    handlers = {"onFailure": [step("alert")], "finally": [step("tidy"), step("bye")]}
    project.workflow(*(steps or [step("work")]), **(handlers | keys))


def test_they_run_afresh_at_each_ending_and_never_at_a_crash(project):
    note = {
        "id": "note",
        "run": 'echo "$HOW" >> endings',
        "env": {"HOW": "{{ execution.status }} {{ steps.alert.status }} {{ execution.error }}"},
    }
    handled(project, step("work"), step("more"), **{"finally": [step("tidy"), note]})
    project.crash_in("work")
    assert project.api.run("flow", id="x").reason == "not_opted_in"
    assert project.effects == ["work"]
    project.flag("fail", "work").touch()
    endings = [project.api.retry("x").status, project.api.retry("x").status]
    project.flag("fail", "work").unlink()
    assert [*endings, project.api.retry("x").status] == ["FAILED", "FAILED", "COMPLETED"]
    assert project.effects == ["work", *["work", "alert", "tidy"] * 2, "work", "more", "tidy"]
    assert project.lines("endings") == [
        *["FAILED COMPLETED Step 'work' failed: exit code 7"] * 2,
        "COMPLETED SKIPPED null",
    ]
    assert len(set(project.lines("keys-tidy"))) == 3
    reasons = [event.reason for event in project.events("execution.ending")]
    assert reasons == ["failed"] * 4 + ["completed"]


def test_a_failing_handler_only_ever_makes_it_worse(project):
    handled(project)
    project.flag("fail", "tidy").touch()
    assert project.api.run("flow", id="x").status == "FAILED"
    assert project.api.resolve("x", "tidy", skip=True).status == "COMPLETED"
    assert project.effects == ["work", "tidy", "bye"]

    project.flag("fail", "tidy").rename(project.flag("fail", "work"))
    project.flag("fail", "alert").touch()
    failed = project.api.run("flow", id="y")
    assert [line.split("'")[1] for line in failed.message.splitlines()] == ["work", "alert"]
    assert project.effects[3:] == ["work", "alert", "tidy", "bye"]


def test_a_handler_in_doubt_is_not_repeated_and_resolving_it_keeps_the_ending(project):
    handled(project, recovery=resuming("RESUME_UNLESS_IN_DOUBT"))
    project.flag("fail", "work").touch()
    project.crash_in("alert")
    assert project.api.run("flow", id="x").reason == "step_not_idempotent"
    assert project.api.resolve("x", "alert").reason == "step_failed"
    assert project.effects == ["work", "alert", "tidy", "bye"]


@pytest.mark.parametrize(
    ("policy", "again"),
    [("RESUME_FROM_LAST_INCOMPLETE", ["bye"]), ("RESUME_FROM_START", ["tidy", "bye"])],
)
def test_a_resume_among_handlers_stays_among_them(project, policy, again):
    marked = {"finally": [step("tidy", idempotent=True), step("bye", idempotent=True)]}
    handled(project, recovery=resuming(policy), **marked)
    project.flag("fail", "work").touch()
    project.crash_in("bye")
    assert project.api.run("flow", id="x").reason == "step_failed"
    assert project.effects == ["work", "alert", "tidy", "bye", *again]


def test_a_retry_within_finally_keeps_what_is_done_or_open_there(project):
    handlers = [step("tidy"), step("bye"), approval("ask", dependsOn=[])]
    handled(project, **{"finally": handlers})
    project.crash_in("bye")
    assert project.api.retry("x").status == "AWAITING_APPROVAL"
    assert project.api.approve("x").status == "COMPLETED"
    assert project.effects == ["work", "tidy", "bye", "bye"]


def test_a_failure_with_no_engine_leaves_its_handlers_to_the_next(project):
    handled(project)
    project.flag("fail", "work").touch()
    project.run_into("work").kill_engine()
    project.release("work")
    project.reach("QUEUED")
    assert "onward recover" in project.cli("show", "x").stdout
    assert project.effects == ["work"]
    assert [execution.status for execution in project.api.recover()] == ["FAILED"]
    assert project.effects == ["work", "alert", "tidy", "bye"]


def test_a_cancel_runs_finally_once_the_steps_are_gone(project):
    handled(project, step("work"), step("more"))
    engine = project.run_into("work")
    project.hold("tidy")
    canceller = project.start("cancel", "x")
    project.wait_for("tidy")
    assert not is_alive(project.pid_of("work"))
    project.release("tidy")
    assert (canceller.code, engine.code) == (0, 130)
    assert project.effects == ["work", "tidy", "bye"]


def test_nothing_that_is_done_about_finally_undoes_a_cancel(project):
    handled(project, step("work", idempotent=True), recovery=resuming())
    project.crash_in("work")
    assert [project.api.cancel("x", detach=True).status for _ in "12"] == ["QUEUED"] * 2
    project.crash_in("tidy", command=("recover",))
    project.api.recover()
    assert "cut short" in project.api.show("x").message
    assert project.api.resolve("x", "tidy").status == "CANCELLED"
    assert project.effects == ["work", "tidy"]


def test_those_of_a_module_do_not_run(project):
    handled(project, name="part")
    project.workflow(module("m", "part"))
    assert "do not run in a module" in str(project.api.validate()[0])
    project.api.run("flow")
    assert project.effects == ["m/work"]


@pytest.mark.parametrize(
    ("work", "said"),
    [
        (step("tidy"), "duplicate step id"),
        (step("work", dependsOn=["tidy"]), "is in 'finally', not in 'steps'"),
        (step("work", when="steps.alert.output"), "which runs later"),
    ],
)
def test_mistakes_with_handlers(project, work, said):
    handled(project, work)
    assert said in str(project.api.validate())
