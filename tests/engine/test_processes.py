"""Command and Python steps: their data, files and processes."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from harness import is_alive, step, until

from onward.runners import keeper_client

pytestmark = pytest.mark.both_ledgers

NASTY = 'it\'s "q" \\ é\n$(touch pwned) `touch pwned` {{ 1+1 }} {% x %} ${HOME} -n'

JOBS = """
import asyncio, datetime, decimal, os, subprocess, sys
import onward
START = os.environ.get("START")
def echo(value): return value
async def later(value):
    await asyncio.sleep(0)
    return value
def pid(): return os.getpid()
def start(): return START
def meddle():
    os.environ["LEAK"] = "1"
    os.chdir("/")
def look(): return [os.environ.get("LEAK"), os.getcwd()]
def context():
    here = onward.context()
    print("printed")
    subprocess.run(["echo", "from a child"])
    (here.artifacts / "f").write_text("x")
    names = [here.execution_id, here.step_id, here.attempt, here.idempotency_key]
    return [*names, here.checkpoint.is_dir()]
def flaky():
    if onward.context().attempt == 1: raise ConnectionResetError("later")
def money(): return [decimal.Decimal("1.10"), datetime.date(2026, 1, 2)]
def odd(): return {1, 2}
def die(): os._exit(9)
def leave(): sys.exit(3)
def hang():
    while True: pass
"""


def run_one(project, **keys):
    project.write("jobs.py", JOBS)
    project.workflow({"id": "a", **keys})
    return project.api.run("flow", id="x").step("a")


def python(id, function, **keys):
    return {"id": id, "type": "python", "call": f"jobs:{function}", **keys}


def test_data_never_becomes_code(project):
    project.write("jobs.py", JOBS)
    project.workflow(
        {"id": "env", "run": 'printf %s "$V"', "env": {"V": "{{ inputs.v }}"}},
        {"id": "argv", "run": ["printf", "%s", "{{ steps.env.output }}"]},
        python("call", "later", **{"with": {"value": "{{ steps.argv.output }}"}}),
        {"id": "braces", "run": "echo '{{.Id}}'"},
        inputs={"v": {}},
    )
    steps = project.cli("run", "flow", "--input", f"v={NASTY}", "--json").json["steps"]
    assert [step["output"] for step in steps] == [NASTY] * 3 + ["{{.Id}}"]
    assert not (project.folder / "pwned").exists()


@pytest.mark.parametrize(
    ("script", "output"),
    [
        ("printf 'a\\n\\n'", "a\n"),
        ("echo 12; echo noise >&2", "12"),
        ("echo noise; echo '{\"n\": 1}' > $ONWARD_OUTPUT", {"n": 1}),
        ("printf 'a\\377\\0'", "a\ufffd\0"),
        ("cat", ""),
        ("head -c 1048576 /dev/zero | tr '\\0' x; echo", "x" * 1048576),
    ],
    ids=range(6),
)
def test_the_output_of_a_command(project, script, output):
    assert run_one(project, run=script).output == output


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"run": "echo why >&2; exit 4"}, "exit code 4: why"),
        ({"run": ["no-such-program"]}, "could not start: no-such-program: No such file"),
        ({"run": "echo nope > $ONWARD_OUTPUT"}, "$ONWARD_OUTPUT is not JSON"),
        ({"run": "true", "env": {"V": "{{ 'x' * 1500000 }}"}}, "too long"),
        (python("a", "missing"), "AttributeError"),
        (python("a", "odd"), "not JSON: it holds a set"),
        (python("a", "die"), "exit code 9"),
        (python("a", "leave"), "SystemExit: 3"),
        (python("a", "hang", timeout="300ms"), "timed out"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_names_its_cause(project, keys, error):
    failed = run_one(project, **keys)
    assert failed.status == "FAILED"
    assert error in failed.error


def test_an_oversized_output_succeeds_and_cannot_be_used(project):
    big = {"id": "a", "run": "head -c 1048577 /dev/zero"}
    project.workflow(
        big,
        step("b", when="steps.a.status == 'COMPLETED'"),
        step("c", env={"V": "{{ steps.a.output }}"}),
    )
    execution = project.api.run("flow")
    assert [step.status for step in execution.steps] == ["COMPLETED", "COMPLETED", "FAILED"]
    assert "1 MiB" in execution.step("c").error
    assert "artifact" in execution.step("c").error


def test_a_huge_binary_log_is_kept_whole(project):
    script = "head -c 60000000 /dev/zero; head -c 40000000 /dev/zero | tr '\\0' '\\377' >&2"
    assert run_one(project, run=script).status == "COMPLETED"
    assert sum(len(chunk.data) for chunk in project.api.logs("x")) == 100_000_000


def test_a_background_process_that_holds_the_output_does_not_hold_the_step(project):
    ended = run_one(project, run="sleep 999 & echo $!")
    assert ended.status == "COMPLETED"
    assert not is_alive(int(ended.output))


def test_a_daemon_outlives_its_step_until_that_step_runs_again(project):
    script = (
        "setsid sh -c 'echo $$ >> pids; exec sleep 999' & while [ ! -s pids ]; do sleep 0.01; done"
    )
    run_one(project, run=script)
    first = int(project.lines("pids")[0])
    assert is_alive(first)
    project.api.retry("x", start="a")
    assert not is_alive(first)


def test_artifacts_pass_from_step_to_step_even_when_there_are_none(project):
    project.workflow(
        {"id": "a", "run": 'mkdir "$ONWARD_ARTIFACTS/d"; echo 5 > "$ONWARD_ARTIFACTS/d/f"'},
        {"id": "none", "run": "true"},
        {"id": "b", "run": ["cat", "{{ steps.a.artifacts }}/d/f"]},
        {"id": "c", "run": ["ls", "{{ steps.none.artifacts }}"]},
    )
    execution = project.api.run("flow")
    assert [step.output for step in execution.steps[2:]] == ["5", ""]
    assert [Path(file).read_text() for file in execution.step("a").artifacts] == ["5\n"]


def test_a_python_step_has_a_context_a_log_and_artifacts(project):
    ended = run_one(project, **python("a", "context"))
    assert ended.output == ["x", "a", 1, ended.idempotency_key, True]
    assert len(ended.artifacts) == 1
    assert b"".join(chunk.data for chunk in project.api.logs("x")) == b"printed\nfrom a child\n"


def test_dates_and_decimals_come_back_as_text(project):
    assert run_one(project, **python("a", "money")).output == ["1.10", "2026-01-02"]


@pytest.mark.parametrize(("on", "status"), [("OSError", "COMPLETED"), ("KeyError", "FAILED")])
def test_retry_on_matches_an_exception_by_any_of_its_classes(project, on, status):
    assert run_one(project, **python("a", "flaky", retry={"on": [on], "delay": 0})).status == status
    assert b"jobs.py" in b"".join(chunk.data for chunk in project.api.logs("x"))


def test_interpreters_are_warm_yet_steps_do_not_leak_into_each_other(project):
    project.write("jobs.py", JOBS)
    project.workflow(
        *(python(id, "pid") for id in ("p1", "p2")),
        python("meddle", "meddle"),
        python("look", "look"),
        *(python(id, "start", env={"START": id}) for id in ("one", "two")),
    )
    outputs = [step.output for step in project.api.run("flow").steps]
    assert outputs[0] == outputs[1] != os.getpid()
    assert outputs[3:] == [[None, str(project.folder)], "one", "two"]
    until(lambda: not is_alive(outputs[0]), "the interpreter to leave with its keeper")


def test_a_worn_keeper_is_replaced_without_losing_a_step(project, monkeypatch):
    monkeypatch.setattr(keeper_client, "_MAX_RECEIPT_BYTES", 500)
    project.workflow(
        *({"id": f"s{n}", "run": "echo $PPID >> keepers", "dependsOn": []} for n in range(40))
    )
    assert project.api.run("flow").status == "COMPLETED"
    assert len(project.lines("keepers")) == 40
    assert len(set(project.lines("keepers"))) > 1


def test_many_steps_at_once_fit_under_a_low_limit_on_open_files(project):
    project.write("onward.yaml", "maxConcurrentSteps: 40")
    meet = 'echo >> met; while [ "$(wc -l < met)" -lt 40 ]; do sleep 0.3; done'
    project.workflow(*({"id": f"s{n}", "run": meet, "dependsOn": []} for n in range(40)))
    limits = (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    project.cli(
        "run", "flow", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    )


def test_a_keepers_spare_folders_do_not_grow_with_its_executions(project):
    project.write("onward.yaml", "maxConcurrentSteps: 1")
    project.workflow({"id": "a", "run": ["true"]})
    ids = [project.api.run("flow", detach=True).id for _ in range(6)]
    project.serve()
    project.reach("COMPLETED", ids[-1])
    assert 1 <= len(list(project.folder.glob(".onward/*-keepers/*.spares/*"))) <= 2


def test_steps_run_on_a_python_whose_posix_spawn_makes_no_session(project, monkeypatch):
    refusing = "import os\ndef refuse(*_, **__): raise NotImplementedError\nos.posix_spawn = refuse"
    site = project.write("site/sitecustomize.py", refusing).parent
    project.write("jobs.py", "import os\ndef leads(): return os.getsid(0) == os.getpid()")
    project.workflow(
        {"id": "a", "type": "python", "call": "jobs:leads"}, {"id": "b", "run": "exit 7"}
    )
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    argv = [sys.executable, "-m", "onward", "run", "flow", "--json"]
    said = subprocess.run(argv, cwd=project.folder, capture_output=True, check=False).stdout
    a, b = json.loads(said)["steps"]
    assert (a["output"], b["error"]) == (True, "exit code 7")
