import json
import shutil
import socket
import subprocess
import sys
import urllib.request
import zipfile
from pathlib import Path

import jsonschema
import pytest
import yaml
from harness import step, until

ROOT = Path(__file__).parents[2]


def test_the_command_that_init_suggests_can_be_pasted(project):
    advice = project.cli("init", "--project", "my project").stderr
    assert advice.endswith("Next: onward run hello --project 'my project'\n")


def test_a_starter_project_runs_and_init_overwrites_nothing(project):
    project.cli("init")
    assert project.cli("validate").stdout == ""
    assert project.cli("run", "hello", "--input", "name=you").stdout == "greeting: Hello, you\n"
    file = project.write("workflows/hello.yaml", "mine")
    project.cli("init")
    assert file.read_text() == "mine"


def test_the_shapes_of_json(project):
    project.workflow(step("a"))
    project.flag("fail", "a").touch()
    ran = project.cli("run", "flow", "--id", "first", "--json", code=1).json
    project.api.run("flow", id="second", detach=True)
    assert ran == project.cli("show", "fi", "--json").json
    assert set(ran) >= {
        "id",
        "workflow",
        "status",
        "trigger",
        "reason",
        "autoResumes",
        "inputs",
        "outputs",
        "startedAt",
        "finishedAt",
        "steps",
    }
    assert set(ran["steps"][0]) >= {
        "id",
        "status",
        "attempts",
        "output",
        "error",
        "artifacts",
        "idempotencyKey",
        "startedAt",
        "finishedAt",
    }
    listed = project.cli("list", "--json").json
    assert [execution["id"] for execution in listed] == ["second", "first"]
    assert listed[1] == {key: value for key, value in ran.items() if key != "steps"}
    (event,) = project.cli(
        "audit", "--type", "execution.failed", "--execution", "fi", "--json"
    ).json
    assert set(event) >= {"at", "type", "execution", "actor", "reason"}
    assert set(project.cli("inbox", "--json").json[0]) >= {"at", "type", "execution", "message"}


def test_tables_show_users_text_as_text(project):
    project.workflow({"id": "a", "run": "printf '\\033[2J[red]'; printf '\\033[2Jbad' >&2; exit 1"})
    said = [project.cli("run", "flow", "--id", "x", code=1).stderr]
    said += [project.cli(*words).stdout for words in (["show", "x"], ["audit"], ["inbox"])]
    assert all("\\x1b[2Jbad" in text and "\x1b" not in text for text in said)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["run", "flo"], "did you mean 'flow'"),
        (["run", "missing.yaml"], "cannot be read"),
        (["run", "flow"], "'n' (integer) is required"),
        (["run", "flow", "--input", "n"], "NAME=VALUE"),
        (["run", "flow", "--input", "n=x"], "whole number"),
        (["run", "flow", "--input", "n=1", "--id", "a b"], "cannot be an id"),
        (["run", "flow", "--inptu", "n=1"], "--inptu"),
        (["show", "zzz"], "no execution"),
        (["show", "x"], "several ids"),
        (["list", "--status", "faild"], "did you mean 'FAILED'"),
        (["list", "--project", "nowhere"], "not a folder"),
        (["logs", "x1", "b"], "no step 'b'"),
        (["resolve", "x1", "a", "--output", "text"], "not JSON"),
        (["approve", "x1"], "no approval is open"),
        (["frobnicate"], "frobnicate"),
        (["resume", "x1"], "'recover' or 'retry'"),
        (["run", "flow", "n=1"], "--input NAME=VALUE"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_message_and_changes_nothing(project, words, said):
    project.workflow(step("a"), inputs={"n": {"type": "integer", "required": True}})
    for id in ("x1", "x2"):
        project.api.run("flow", {"n": 1}, id=id, detach=True)
    before = project.api.audit()
    command = project.cli(*words, code=2)
    assert said in command.stderr
    assert (command.stdout, len(command.stderr.splitlines())) == ("", 1)
    assert project.api.audit() == before


def test_steps_run_in_the_project_wherever_the_command_does(project):
    project.write(
        "sub/workflows/w.yaml",
        "{name: w, steps: [{id: a, run: pwd}], outputs: {at: '{{ steps.a.output }}'}}",
    )
    for words in (["run", "w", "--project", "sub"], ["--project", "sub", "run", "w"]):
        assert project.cli(*words).stdout == f"at: {project.folder / 'sub'}\n"


def test_logs_can_be_followed(project):
    project.workflow({"id": "a", "run": "echo early; ./step"}, step("b"))
    engine = project.run_into("a")
    follower = project.start("logs", "x", "-f")
    until(lambda: "early" in follower.stdout)
    project.release("a")
    assert (engine.code, follower.code) == (0, 0)
    assert follower.stdout == "==> a, attempt 1 <==\nearly\na-1\n==> b, attempt 1 <==\nb-1\n"
    assert project.cli("logs", "x", "b").stdout == "b-1\n"


def test_a_server_runs_the_queue_and_answers_for_its_health(project):
    project.workflow(step("a"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert "cannot listen" in project.cli("serve", "--port", port, code=2).stderr
    id = project.cli("run", "flow", "--detach").stdout.strip()
    project.start("serve", "--port", port)
    project.reach("COMPLETED", id)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert direct.open(f"http://127.0.0.1:{port}/healthz").status == 200


def test_the_schema_takes_real_workflows_and_no_misspelling(project):
    schema = json.loads(project.cli("schema").stdout)
    files = list((ROOT / "src").rglob("workflows/*.yaml"))
    assert files
    for file in files:
        jsonschema.validate(yaml.safe_load(file.read_text()), schema)
    for bad in [
        {"steps": [step("a", idempotant=True)]},
        {"steps": [step("a")], "recovery": {"maxAutoResumeAttempts": 0}},
    ]:
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"name": "w", **bad}, schema)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_a_command(project):
    script = project.write("completion", "")
    script.write_text(project.cli("completion", "bash").stdout)
    ask = """
        source completion; COMP_WORDS=(onward reco); COMP_CWORD=1
        $(complete -p onward | awk '{print $(NF-1)}') onward reco onward; echo $COMPREPLY
    """
    assert subprocess.check_output(["bash", "-c", ask], cwd=project.folder) == b"recover\n"


def test_the_demo_tells_its_story_from_a_wheel(project, monkeypatch):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", project.folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(project.folder.glob("*.whl"))).extractall(project.folder / "installed")
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "installed"))
    story = project.cli("demo").stdout
    assert (project.folder / "installed/onward/py.typed").exists()
    assert "INTERRUPTED (step_not_idempotent)" in story
    assert "north    503.00" in story
    assert "collect/read 1, report/write 2, deliver/send 2" in story
    assert story.index("execution.auto_resume ") < story.index("execution.completed")
