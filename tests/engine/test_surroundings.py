"""Where and how a step runs: its folder, shell, variables and Python."""

import os
import shutil
import sys
import time
import venv

import pytest
from harness import module, resuming, step, until

import onward
from onward.core.attempts import Job, Launch
from onward.runners.temporal.payloads import _unpacked, pack_launch, unpack_launch

WHERE = 'echo "${PWD##*/} $A $B $C"'

VERSIONED = """\
import importlib.util, os, pathlib, time
import onward, shelf

def work():
    here, top = onward.context(), pathlib.Path(os.environ["ONWARD_PROJECT_DIR"])
    name = f"{here.execution_id}.{here.step_id}"
    with open(top / "effects", "a") as effects:
        print(name, file=effects)
    while (top / f"hold-{name}").exists():
        time.sleep(0.02)
    assert importlib.util.find_spec("pydantic") is None
    return [shelf.VERSION, os.getpid()]

def refuse():
    raise onward.StepFailed("no")
"""


def call(id, function, **keys):
    return {"id": id, "type": "python", "call": function, **keys}


def outputs(project, name="flow"):
    ended = project.api.run(name)
    assert ended.status == "COMPLETED", ended.message
    return {step.id: step.output for step in ended.steps}


def environment(project, path, version):
    """It has one package, and no Onward."""
    venv.create(home := project.folder / path, symlinks=True)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "shelf.py").write_text(f"VERSION = {version}")
    return packages


def stored(project):
    return b"".join(f.read_bytes() for f in (project.folder / ".onward").rglob("*") if f.is_file())


def warnings(project):
    problems = project.api.validate()
    assert {problem.severity for problem in problems} <= {"warning"}, problems
    return [p.message.replace(f"{project.folder}/", "") for p in problems]


def test_defaults_are_for_a_workflows_own_steps(project):
    project.write("sales/.env", "A=file\nB=file\nC=file")
    project.write("eu/.env", "C=eu")
    project.write("part/x", "")
    project.workflow({"id": "in", "run": WHERE}, name="part", defaults={"cwd": "part"})
    project.workflow(
        {"id": "plain", "run": WHERE},
        {"id": "own", "run": WHERE, "env": {"C": "step"}},
        {"id": "each", "run": WHERE, "cwd": "{{ item }}", "forEach": ["eu"]},
        module("m", "part"),
        {"id": "bash", "run": "[[ -o pipefail ]] && echo strict"},
        {"id": "sh", "run": 'echo "$0"', "shell": "sh"},
        defaults={
            "cwd": "sales",
            "envFile": ".env",
            "env": {"B": "default"},
            "shell": ["bash", "-o", "pipefail"],
        },
    )
    found = outputs(project)
    assert found["plain"] == "sales file default file"
    assert found["own"] == "sales file default step"
    assert found["each[0]"] == "eu  default eu"
    assert (found["m/in"], found["bash"], found["sh"]) == ("part   ", "strict", "sh")


def test_a_default_timeout_spares_waits(project):
    wait = {"id": "wait", "type": "wait", "duration": "300ms"}
    project.workflow(wait, {"id": "slow", "run": "sleep 60"}, defaults={"timeout": "100ms"})
    ended = project.api.run("flow")
    assert (ended.step("wait").status, ended.step("slow").error) == (
        "COMPLETED",
        "timed out after 0.1s",
    )


def test_a_verify_runs_where_its_step_does(project):
    project.write("sales/.env", "ANSWER=true")
    verify = '[[ -e done ]] && echo "$ANSWER"'
    charge = {"id": "a", "run": "touch done; exit 1", "cwd": "sales", "verify": verify}
    charge["retry"] = {"delay": 0}
    project.workflow(charge, defaults={"envFile": ".env", "shell": "bash"})
    assert project.api.run("flow").step("a").status == "COMPLETED"


def test_built_in_steps_find_the_project_from_any_folder(project):
    project.write("sales/rows.csv", "n\n1\n")
    project.write(
        "resources/db.yaml",
        "apiVersion: onward/v1\nkind: Connection\nmetadata: {name: db}\n"
        "spec: {type: sqlite, path: shop.db}",
    )
    project.workflow(
        {"id": "sql", "type": "sql", "connection": "db", "query": "create table t (n)"},
        {"id": "report", "type": "report", "file": "rows.csv", "saveAs": "r.csv"},
        defaults={"cwd": "sales", "python": "not-for-these"},
    )
    outputs(project)
    assert [file.parent for file in project.folder.rglob("shop.db")] == [project.folder]


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"cwd": "gone"}, "cwd: gone does not exist"),
        ({"cwd": "step"}, "cwd: step: Not a directory"),
        ({"envFile": "gone"}, "envFile: gone does not exist"),
        ({"envFile": "step"}, "envFile: step: line 3 is not NAME=value"),
        ({"python": ".venv"}, "python: .venv does not exist"),
        ({"python": "workflows"}, "python: workflows/bin/python does not exist"),
        ({"shell": "no-such-shell"}, "shell: no-such-shell is not installed"),
    ],
)
def test_what_is_missing_fails_a_step_with_no_effect(project, keys, why):
    project.workflow({"id": "a", "run": "echo a >> effects", "verify": "echo true", **keys})
    assert warnings(project)[0].startswith(why)
    failed = project.api.run("flow", id="x").step("a")
    assert failed.error.replace(f"{project.folder}/", "").startswith(f"could not start: {why}")
    assert project.api.retry("x").step("a").status == "FAILED"
    assert (project.effects, project.events("verify.asked")) == ([], [])


def test_a_step_that_could_not_start_is_no_repeat(project):
    project.workflow({"id": "a", "run": "pwd", "cwd": "later"})
    project.api.run("flow", id="x")
    project.write("later/x", "")
    assert project.api.preview_retry("x").repeats == ()
    assert project.api.retry("x").step("a").output == f"{project.folder}/later"


def test_an_empty_cwd_is_not_the_project(project):
    project.workflow(step("a", cwd="{{ inputs.where }}"), inputs={"where": {}})
    assert project.api.run("flow").step("a").error == "cwd: {{ inputs.where }} is empty"


def test_a_retry_keeps_no_result_from_other_defaults(project):
    project.workflow(step("a"), {"id": "b", "run": "exit 1"}, defaults={"env": {"TO": "test"}})
    project.api.run("flow", id="x")
    project.workflow(step("a"), {"id": "b", "run": "true"}, defaults={"env": {"TO": "live"}})
    with pytest.raises(onward.Refused, match="step 'a' has changed"):
        project.api.retry("x", latest=True)


def test_an_env_file_is_read_at_each_attempt_and_not_stored(project):
    project.write(".env", "export PASSWORD='first-password'\r\n")
    project.write("next.env", "PASSWORD=second-password")
    script = """\
echo "$PASSWORD" >> seen
cp next.env .env
echo "bad $PASSWORD" >&2; exit 1"""
    retry = {"maxAttempts": 2, "delay": 0}
    project.workflow(
        {"id": "a", "run": script, "envFile": ".env", "retry": retry, "idempotent": True}
    )
    assert project.api.run("flow").step("a").error == "exit code 1: bad ${PASSWORD}"
    assert project.lines("seen") == ["first-password", "second-password"]
    shutil.rmtree(project.folder / ".onward/executions")  # its logs are what it printed
    assert b"-password" not in stored(project)


def test_a_secret_may_come_from_an_env_file(project):
    project.write(".env", "TOKEN=Zq7xK2mV9pL4")
    use = {"id": "a", "run": 'echo "$TOKEN $V" | tee seen', "env": {"V": "{{ secrets.TOKEN }}"}}
    project.workflow(use, secrets=["TOKEN"], defaults={"envFile": ".env"})
    assert outputs(project) == {"a": "*** ***"}
    assert project.lines("seen") == ["Zq7xK2mV9pL4 Zq7xK2mV9pL4"]
    assert b"Zq7x" not in stored(project)


def test_a_secret_is_rotated_under_a_server(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "from-the-environment")
    project.write("onward.yaml", "secretsDir: vault")
    project.write(
        "jobs.py",
        "import os\ndef use(t): print(t, os.environ['TOKEN'], file=open('seen', 'a')); return t",
    )
    use = call("a", "jobs:use", **{"with": {"t": "{{ secrets.TOKEN }}"}})
    project.workflow(use, secrets=["TOKEN"])
    project.serve()
    for id, value in (("x", "Zq7x-one"), ("y", "Zq7x-two")):
        project.write("vault/TOKEN", f"{value}\n")
        project.cli("run", "flow", "--id", id, "--detach")
        assert project.reach("COMPLETED", id).step("a").output == "***"
    assert project.lines("seen") == ["Zq7x-one Zq7x-one", "Zq7x-two Zq7x-two"]
    assert b"Zq7x" not in stored(project)


def test_a_secret_that_is_nowhere_names_the_setting(project):
    project.write("onward.yaml", "secretsDir: vault")
    project.workflow({"id": "a", "run": 'echo "$NOWHERE"', "shell": "bash"}, secrets=["NOWHERE"])
    assert warnings(project) == ["secretsDir: vault does not exist"]
    (project.folder / "vault").mkdir()
    assert project.api.run("flow").step("a").error.endswith("has no file in secretsDir")


@pytest.mark.parametrize(("setting", "seen"), [("true", "mine . . ."), ("false", "mine .b .c .b")])
def test_isolated_secrets_reach_only_their_workflow(project, monkeypatch, setting, seen):
    for name, value in {"A": "mine", "B": "b", "C": "c"}.items():
        monkeypatch.setenv(name, value)
    project.write("onward.yaml", f"isolateSecrets: {setting}")
    project.write(".env", "D=${B:-}")
    project.workflow(step("a"), name="other", secrets=["A", "B"])
    project.write("workflows/broken.yaml", "name: broken\nsecrets:\n  - C\nsteps: [")
    look = {"id": "a", "run": 'echo "$A .$B .$C .$D" > seen', "envFile": ".env"}
    project.workflow(look, secrets=["A"])
    project.cli("run", "flow")
    assert project.lines("seen") == [seen]


def test_a_server_isolates_the_secret_of_a_new_workflow(project, monkeypatch):
    monkeypatch.setenv("LATE", "value")
    project.cli("init")
    project.workflow({"id": "a", "run": 'echo "${LATE:-none}"'})
    project.serve()
    project.workflow(step("a"), name="late", secrets=["LATE"])

    def is_withheld():
        id = os.urandom(4).hex()
        project.cli("run", "flow", "--id", id, "--detach")
        return project.reach("COMPLETED", id).step("a").output == "none"

    until(is_withheld)
    project.workflow(step("a"), name="late")
    until(lambda: not is_withheld())


def test_a_script_is_run_by_the_program_that_it_names(project):
    project.workflow(
        {"id": "bash", "run": "#!/usr/bin/env bash\n[[ 5 -gt 3 ]] && echo big || echo small"},
        {"id": "python", "run": f"#!{sys.executable} -O\nprint(__debug__)", "shell": "bash"},
        {"id": "gone", "run": "#!/usr/bin/env no-such-shell\necho ran"},
    )
    assert warnings(project) == [
        "run: no-such-shell is not installed, so /bin/sh will run this script"
    ]
    assert outputs(project) == {"bash": "big", "python": "False", "gone": "ran"}
    assert b"no-such-shell is not installed" in stored(project)
    assert not list(project.folder.glob(".onward/script-*"))


@pytest.mark.parametrize("run", [["./job.sh"], "./job.sh now"], ids=["list", "script"])
@pytest.mark.parametrize(
    ("first", "why"),
    [
        ("#!/bin/sh\r", "./job.sh has Windows line ends (CRLF)"),
        ("#!/usr/bin/env sh\r", "./job.sh has Windows line ends (CRLF)"),
        ("#!/opt/gone", "./job.sh begins with #! and /opt/gone, which is not installed"),
    ],
)
def test_a_script_that_cannot_start_says_why(project, run, first, why):
    project.write("job.sh", f"{first}\necho hi\n").chmod(0o755)
    project.workflow({"id": "a", "run": run})
    assert why in warnings(project)[0]
    assert why in project.api.run("flow").step("a").error


def test_one_server_runs_and_recovers_jobs_in_two_environments(project):
    for name, version in (("old", 1), ("new", 2)):
        environment(project, f"{name}/.venv", version)
        project.write(f"{name}/job.py", VERSIONED)
        project.workflow(
            *(call(id, "job:work", idempotent=True) for id in "abc"),
            {"id": "d", "run": "python -c 'import shelf; print(shelf.VERSION)'"},
            name=name,
            defaults={"cwd": name, "python": ".venv"},
            recovery=resuming(),
        )
    assert warnings(project) == []
    until(lambda: (project.folder / "new/job.py").stat().st_ctime < time.time() - 0.05)
    server = project.serve()
    project.hold("old.b", "new.b")
    for name in ("old", "new"):
        project.cli("run", name, "--id", name, "--detach")
        project.wait_for(f"{name}.b")
    server.kill_everything()
    project.release("old.b", "new.b")
    project.serve()
    for name, version in (("old", 1), ("new", 2)):
        a, b, c, d = (step.output for step in project.reach("COMPLETED", name).steps)
        assert (a[0], b[0], d) == (version, version, str(version))
        assert b == c, "the interpreter was not warm"
        assert [project.effects.count(f"{name}.{id}") for id in "abc"] == [1, 2, 1]


def test_an_upgrade_in_an_environment_reaches_the_next_step(project):
    packages = environment(project, ".venv", 1)
    project.write("job.py", VERSIONED)
    upgrade = f"cd {packages}; echo VERSION = 22 > new; mv new shelf.py"
    project.workflow(
        call("a", "job:work"),
        {"id": "upgrade", "run": upgrade},
        call("b", "job:work"),
        call("c", "job:refuse"),
        defaults={"python": ".venv/bin/python"},
    )
    ended = project.api.run("flow")
    assert (ended.step("a").output[0], ended.step("b").output[0]) == (1, 22)
    assert ended.step("c").error == "no"


def test_a_python_that_is_too_old_has_had_no_effect(project):
    project.write("python", "#!/bin/sh\necho 'Unknown option: -P' >&2; exit 2").chmod(0o755)
    project.workflow(call("a", "os:getpid", python="./python", verify=["echo", "true"]))
    error = project.api.run("flow", id="x").step("a").error
    assert error.startswith("could not start: python: ") and "3.11 or later" in error
    assert project.api.retry("x").step("a").status == "FAILED"


def test_a_drill_runs_in_the_folder_of_the_step(project):
    project.write("sales/x", "")
    project.workflow(
        {"id": "a", "run": "touch here", "idempotent": True}, defaults={"cwd": "sales"}
    )
    project.cli("drill", "flow")
    assert [file.parent.name for file in project.folder.rglob("here")] == ["sales"]


def test_a_worker_has_its_own_files(project, workers):
    workers.settings(secretsDir="~/vault", isolateSecrets=True)
    project.write("home/vault/TOKEN", "Zq7xK2mV9pL4")
    project.write("sales/.env", "A=Wm3nR8sT")
    project.workflow(step("a"), name="other", secrets=["OTHER"])
    project.workflow(
        {
            "id": "a",
            "run": 'echo "$A $TOKEN ${OTHER:-none}" | tee seen >&2',
            "queue": workers.queue,
        },
        secrets=["TOKEN"],
        defaults={"cwd": "sales", "envFile": ".env"},
    )
    workers.add(HOME=str(project.folder / "home"), OTHER="theirs")
    project.cli("run", "flow")
    assert project.lines("sales/seen") == ["Wm3nR8sT Zq7xK2mV9pL4 none"]
    assert b"Zq7x" not in stored(project)


def test_an_older_worker_does_not_run_a_job_in_the_wrong_place():
    launch = Launch.of_check("mark", Job(["./charge"], cwd="sales"), 1, None)
    assert unpack_launch(pack_launch(launch)).job.cwd == "sales"
    with _unpacked(pack_launch(launch)) as fields:
        assert "upgrade its worker" in fields["job"]["argv"][-1]


def test_validate_warns_of_what_is_not_there(project):
    environment(project, ".venv", 1)
    project.write("jobs/__init__.py", "")
    project.write("plain.sh", "true")
    project.workflow(
        {"id": "a", "type": "sql", "connection": "shop", "query": "select 1"},
        {"id": "b", "type": "notify", "channel": "ops", "body": "hi"},
        call("c", "jobs.gone:run"),
        call("d", "pydantic:run", python=".venv"),
        {"id": "e", "run": "./gone.sh now"},
        {"id": "f", "run": ["./plain.sh"], "env": {"TO": "${HOME}/x"}},
        call("fine", "shelf:run", python=".venv", env={"PRICE": "$5", "HASH": "$2b$12$ABC"}),
        call("also", "json:dumps", cwd="{{ steps.e.output }}"),
    )
    assert [w.partition(";")[0].partition(" is not in")[0] for w in warnings(project)] == [
        "no Connection is named 'shop'",
        "unknown channel 'ops'",
        "call: the module 'jobs.gone'",
        "call: the module 'pydantic'",
        "run: gone.sh does not exist",
        "run: ./plain.sh may not be executed",
        "env.TO: ${HOME} stays text, as no shell reads it",
    ]


def test_a_mistake_in_defaults_is_told_once_at_its_line(project):
    project.workflow(step("a"), step("b"), defaults={"env": {"A": "$HOME"}, "cwd": "gone"})
    assert [problem.line for problem in project.api.validate()] == [4, 5]


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"cwd": "{{ secrets.A }}"}, "cannot hold a secret"),
        ({"verify": {"run": "true", "cwd": "{{ secrets.A }}"}}, "cannot hold a secret"),
        ({"shell": "bash -e"}, "write it as a list: [bash, -e]"),
        ({"shell": "bash"}, "shell has no effect"),
        ({"env_file": ".env"}, "did you mean 'envFile'"),
    ],
)
def test_mistakes_in_the_keys(project, keys, why):
    project.workflow(step("a", **keys), secrets=["A"])
    (problem,) = project.api.validate()
    assert why in problem.message


RESULTS = """\
import dataclasses, datetime, enum, pydantic

class State(enum.Enum):
    PAID = "paid"

class Line(pydantic.BaseModel):
    day: datetime.date

@dataclasses.dataclass(slots=True)
class Order:
    state: State
    lines: list

def order():
    return Order(State.PAID, [Line(day="2026-03-01")])
"""


def test_a_result_may_be_a_dataclass_or_a_model(project):
    project.write("jobs.py", RESULTS)
    project.workflow(call("a", "jobs:order"))
    assert outputs(project) == {"a": {"state": "paid", "lines": [{"day": "2026-03-01"}]}}


@pytest.mark.parametrize(
    ("code", "logged"),
    [
        ("log.debug('no'); log.info('yes')", "yes\n"),
        ("logging.info('yes')", "INFO:root:yes\n"),
        (
            "logging.basicConfig(format='> %(message)s'); log.info('no'); log.error('yes')",
            "> yes\n",
        ),
        ("logging.basicConfig(level=10, format='> %(message)s'); log.debug('yes')", "> yes\n"),
        ("logging.root.setLevel(20); logging.basicConfig(); log.info('yes')", "INFO:jobs:yes\n"),
    ],
)
def test_what_a_step_logs(project, code, logged):
    project.write(
        "jobs.py", f"import logging\nlog = logging.getLogger(__name__)\ndef run(): {code}"
    )
    project.workflow(call("a", "jobs:run"), call("b", "jobs:run"))
    outputs(project)
    assert [file.read_text() for file in project.folder.rglob("1.log")] == [logged] * 2


def test_a_function_runs_in_a_unit_test(project):
    with onward.testing.step_context(attempt=2) as given:
        (onward.context().artifacts / "file").touch()
        assert (onward.context(), given.attempt, [*given.checkpoint.iterdir()]) == (given, 2, [])
    assert not given.artifacts.exists()
    with pytest.raises(onward.OnwardError):
        onward.context()
