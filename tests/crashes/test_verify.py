"""`verify`: in recovery, under a retry policy, on a manual retry, and in loops."""

import signal
import sqlite3
from contextlib import closing

import pytest
from harness import is_alive, resuming, step, until

pytestmark = pytest.mark.both_ledgers

# It answers what the file `answer` holds, once that is there.
CHECK = """\
#!/bin/sh
echo "$ONWARD_STEP_ID $ONWARD_ATTEMPT $ONWARD_IDEMPOTENCY_KEY $AMOUNT $$" >> questions
file="answer-$ONWARD_STEP_ID"; [ -e "$file" ] || file=answer
while [ ! -e "$file" ]; do sleep 0.02; done
. "./$file"
"""
USES_OUTPUT = {"outputs": {"receipt": "{{ steps.charge.output }}"}}


@pytest.fixture(autouse=True)
def check(project):
    project.write("check", CHECK).chmod(0o755)


def answer(project, script, name="answer"):
    project.write("draft", script).rename(project.folder / name)


def charge(**keys):
    return step("charge", **{"verify": "./check", "env": {"AMOUNT": "12"}} | keys)


def answers(project):
    return [event.reason for event in project.events("verify.answered")]


@pytest.mark.parametrize(
    ("script", "effects", "output"),
    [
        ("echo true", ["charge", "mail"], None),
        ("""echo '{"done": true, "output": [7]}'""", ["charge", "mail"], [7]),
        ("echo false", ["charge", "charge", "mail"], "charge-2"),
    ],
)
def test_an_answer_lets_a_killed_run_resume(project, script, effects, output):
    project.workflow(charge(), step("mail"), recovery=resuming(), **USES_OUTPUT)
    answer(project, script)
    project.crash_in("charge")
    (execution,) = project.api.recover()
    assert (execution.status, execution.auto_resumes) == ("COMPLETED", 1)
    assert (project.effects, execution.outputs) == (effects, {"receipt": output})
    (question,) = project.lines("questions")
    assert question.split()[:4] == ["charge", "1", project.lines("keys-charge")[0], "12"]
    types = [event.type for event in project.api.audit(execution="x")]
    assert types[3:6] == ["verify.asked", "verify.answered", "execution.auto_resume"]


def test_force_is_not_advised_because_of_what_a_step_printed(project):
    project.workflow({"id": "a", "run": "echo verify gave no answer >&2; exit 1", "verify": "true"})
    advice = project.cli("run", "flow", "--id", "x", code=1).stderr
    assert "verify gave no answer" in project.api.show("x").step("a").error
    assert "verify is asked first" in advice
    assert "--force" not in advice


@pytest.mark.parametrize("script", ["echo true; exit 1", "echo maybe", "echo '{\"done\": 1}'"])
def test_anything_else_leaves_it_in_doubt_until_a_person_forces_it(project, script):
    project.workflow(charge(), recovery=resuming())
    answer(project, script)
    project.crash_in("charge")
    (execution,) = project.api.recover()
    assert (execution.reason, execution.auto_resumes) == ("step_not_idempotent", 0)
    assert "verify of 'charge' gave no answer" in execution.message
    assert "retry x --force" in project.cli("retry", "x", code=3).stderr
    assert project.api.preview_retry("x").unanswered == ("charge",)
    assert (project.statuses(), project.effects) == ({"charge": "INTERRUPTED"}, ["charge"])
    assert project.api.retry("x", force=True).status == "COMPLETED"
    assert (project.effects, answers(project)) == (["charge"] * 2, ["no_answer"] * 3)


def test_it_is_not_asked_while_something_else_stands_in_the_way(project):
    project.workflow(charge(), step("other", dependsOn=[]), recovery=resuming())
    project.crash_in("charge", "other")
    assert "'other' had been in flight" in project.api.recover()[0].message
    assert project.lines("questions") == []
    preview = project.api.preview_retry("x")
    assert (preview.verifies, preview.repeats) == (("charge",), ("other",))


def test_starting_over_takes_no_verify_for_a_mark(project):
    project.workflow(charge(), recovery=resuming("RESUME_FROM_START"))
    project.crash_in("charge")
    assert project.api.recover()[0].reason == "step_not_idempotent"
    assert project.lines("questions") == []


@pytest.mark.parametrize("way", ["recover", "retry", "from"])
def test_it_is_asked_once_the_step_is_gone_and_has_settled(project, way):
    project.workflow(charge(verify={"run": "./check", "settle": "1s"}), recovery=resuming())
    project.run_into("charge").kill_engine_and_keeper()
    pid = project.pid_of("charge")
    answer(project, f"ps -o stat= -p {pid} | grep -qv Z || echo true")
    words = {"recover": [], "retry": ["x"], "from": ["x", "--from", "charge"]}[way]
    project.cli("retry" if words else "recover", *words)
    (cut_off,), (asked,) = map(project.events, ("execution.interrupted", "verify.asked"))
    assert (asked.at - cut_off.at).total_seconds() > 0.99
    assert (project.statuses(), project.effects) == ({"charge": "COMPLETED"}, ["charge"])


def test_an_answer_that_a_retry_has_overtaken_is_thrown_away(project):
    project.workflow(charge(), recovery=resuming())
    project.crash_in("charge")
    recovering = project.start("recover")
    (first,) = until(lambda: project.lines("questions"), "the question")
    answer(project, "echo false", "answer-charge")  # which the first question does not see
    recovering.send(signal.SIGSTOP)  # or it might be the one to take the retry from the queue
    project.crash_in("charge", command=("retry", "x"))
    recovering.send(signal.SIGCONT)
    assert not is_alive(int(first.split()[-1]))
    answer(project, "echo false")
    answer(project, "echo true", "answer-charge")
    assert recovering.code == 0
    project.cli("run", "flow", "--id", "x")
    assert project.effects == ["charge", "charge"]
    assert answers(project) == ["no_answer", "false", "true"]


def test_a_question_outlives_its_engine_and_one_that_is_lost_is_asked_again(project):
    project.workflow(charge(), recovery=resuming(maxAutoResumeAttempts=1))
    project.crash_in("charge")
    for count, kill in enumerate(("kill_everything", "kill_engine"), 1):
        engine = project.start("recover")
        until(lambda n=count: len(project.lines("questions")) == n, "the question")
        getattr(engine, kill)()
    answer(project, "echo true")
    assert project.api.recover()[0].status == "COMPLETED"
    assert (len(project.lines("questions")), project.effects) == (2, ["charge"])
    assert "==> charge, verify 2 <==\n" in project.cli("logs", "x").stdout


@pytest.mark.parametrize(
    ("script", "status", "attempts"),
    [("echo true", "COMPLETED", 1), ("echo false", "FAILED", 3), ("exit 1", "FAILED", 1)],
)
def test_a_retry_policy_repeats_only_after_false(project, script, status, attempts):
    project.workflow(charge(retry={"maxAttempts": 3, "delay": 0}))
    project.flag("fail", "charge").touch()
    answer(project, script)
    assert project.api.run("flow", id="x").status == status
    assert project.effects == ["charge"] * attempts
    assert len(project.lines("questions")) == min(attempts, 2)


def test_a_false_answer_keeps_the_checkpoint(project):
    script = 'cat "$ONWARD_CHECKPOINT/n" || { echo 5 > "$ONWARD_CHECKPOINT/n"; exit 1; }'
    project.workflow({"id": "a", "run": script, "verify": "echo false", "retry": {"delay": 0}})
    assert project.api.run("flow").step("a").output == "5"


def test_an_output_that_the_answer_lacked_can_be_given_later(project):
    use = {"id": "use", "run": ["echo", "{{ steps.charge.output.id }}"]}
    project.workflow(charge(retry={"delay": 0}), use)
    project.flag("fail", "charge").touch()
    answer(project, "echo true")
    assert "gave no output" in project.api.run("flow", id="x").step("charge").message
    project.api.resolve("x", "charge", output={"id": 7})
    assert (project.api.retry("x").step("use").output, project.effects) == ("7", ["charge"])


def test_after_a_reset_it_sees_the_checkpoint_of_that_attempt(project):
    note = '"$ONWARD_CHECKPOINT/charged"'
    verify = f"test -e {note} && echo true || echo false"
    project.workflow({"id": "a", "run": f"touch {note}; ./step; exit 1", "verify": verify})
    project.api.run("flow", id="x")
    assert (project.api.retry("x", start="a").status, project.effects) == ("COMPLETED", ["a"])


@pytest.mark.parametrize(("order", "status"), [("first", "COMPLETED"), ("second", "FAILED")])
def test_an_answer_is_not_taken_for_work_with_other_inputs(project, order, status):
    pick = {"id": "pick", "run": "cat order", "idempotent": True}
    project.workflow(pick, charge(env={"AMOUNT": "{{ steps.pick.output }}"}))
    project.write("order", "first")
    project.flag("fail", "charge").touch()
    answer(project, "echo true")
    project.api.run("flow", id="x")
    project.write("order", order)
    charged = project.api.retry("x", start="pick").step("charge")
    assert (charged.status, project.effects) == (status, ["charge"])
    assert status == "COMPLETED" or "inputs have changed" in charged.error


def test_a_handler_is_not_verified_for_an_earlier_ending(project):
    project.workflow(step("lock"), **{"finally": [step("unlock", verify="echo true")]})
    project.flag("fail", "unlock").touch()
    project.api.run("flow", id="x")
    assert project.api.preview_retry("x", start="lock").repeats == ("lock", "unlock")
    project.api.retry("x", start="lock")
    assert project.effects == ["lock", "unlock"] * 2
    assert len(set(project.lines("keys-unlock"))) == 2


def test_one_that_was_verified_after_a_reset_still_keeps_a_resume_from_starting_over(project):
    project.workflow(charge(), step("b", idempotent=True), recovery=resuming("RESUME_FROM_START"))
    project.crash_in("charge")
    answer(project, "echo true")
    project.crash_in("b", command=("retry", "x", "--from", "charge"))
    assert project.api.recover()[0].reason == "step_not_idempotent"
    assert project.effects == ["charge", "b"]


def test_each_item_is_asked_about_and_one_without_an_answer_is_tolerated(project):
    loop = {"items": ["a", "b", "c"], "key": "item", "concurrency": 3, "tolerateFailures": 1}
    project.workflow(charge(forEach=loop), step("mail"), recovery=resuming())
    for name, script in {"a": "echo true", "b": "exit 1", "c": "echo false"}.items():
        answer(project, script, f"answer-charge[{name}]")
    project.crash_in("charge[a]", "charge[b]", "charge[c]")
    assert project.api.recover()[0].reason == "items_failed"
    assert project.effects[3:] == ["charge[c]", "mail"]
    assert project.statuses()["charge[b]"] == "INTERRUPTED"


def test_a_cancel_stops_the_question(project):
    project.workflow(charge(), recovery=resuming())
    project.crash_in("charge")
    recovering = project.start("recover")
    (question,) = until(lambda: project.lines("questions"), "the question")
    assert project.api.cancel("x").step("charge").status == "INTERRUPTED"
    assert (is_alive(int(question.split()[-1])), recovering.code) == (False, 0)
    answer(project, "echo true")
    assert (project.api.retry("x").status, project.effects) == ("COMPLETED", ["charge"])


def test_any_step_type_can_answer(project):
    with closing(sqlite3.connect(project.folder / "shop.db")) as database, database:
        database.execute("CREATE TABLE paid AS SELECT 'ada' AS name")
    connection = "{apiVersion: nagi.io/v1alpha1, kind: Connection, metadata: {name: shop}"
    project.write("resources/shop.yaml", f"{connection}, spec: {{type: sqlite, path: shop.db}}}}")
    project.write("checks.py", "def paid(name):\n    return {'done': True, 'output': name}")
    query = "SELECT count(*) > 0 FROM paid WHERE name = :name"
    given = {"with": {"name": "{{ inputs.name }}"}}
    verifies = {
        "sql": {"type": "sql", "connection": "shop", "query": query, **given},
        "python": {"type": "python", "call": "checks:paid", **given},
        "template": {"run": ["echo", "{{ inputs.name }}"], "answer": "output == inputs.name"},
    }
    steps = [
        {"id": id, "run": "exit 1", "verify": verify, "retry": {"delay": 0}}
        for id, verify in verifies.items()
    ]
    project.workflow(*steps, inputs={"name": {}})
    execution = project.api.run("flow", {"name": "ada"})
    assert (execution.status, execution.step("python").output) == ("COMPLETED", "ada")


def test_a_verify_runs_in_the_shell_that_its_steps_script_names(project):
    run, verify = (
        "#!/usr/bin/env bash\n./step; exit 1",
        "[[ -f effects ]] && echo true || echo false",
    )
    project.workflow({"id": "a", "run": run, "verify": verify, "retry": {"delay": 0}})
    assert (project.api.run("flow").status, project.effects) == ("COMPLETED", ["a"])
    project.workflow({"id": "a", "run": f"\n{run}"})
    assert "only at the very start" in str(project.api.validate())
