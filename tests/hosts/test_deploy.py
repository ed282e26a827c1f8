"""The commands, signals and exit codes of deploy/, read from its files and run as real processes.

These tests play the part of systemd and of the Job controller; neither of those runs.
"""

import json
import re
import shlex
import shutil
import signal
from pathlib import Path

import httpx2
import psutil
import pytest
import yaml
from harness import PATIENCE_SECONDS, approval, is_alive, resuming, send, step, until

from onward import Project
from onward.definitions.settings.model import Settings

DEPLOY = Path(__file__).parents[2] / "deploy"
UNIT = re.findall(r"^(\w+)=(.*)", (DEPLOY / "onward.service").read_text(), re.M)
SERVICE = dict(UNIT)
IMAGE = dict(re.findall(r"^([A-Z]+) (.*)", (DEPLOY / "Dockerfile").read_text(), re.M))
IMAGE_STATE = Path(re.search(r"ONWARD_STATE_DIR=(\S+)", IMAGE["ENV"])[1])
WORKLOADS = {
    file.stem: document["spec"]
    for file in sorted(DEPLOY.glob("kubernetes/*.yaml"))
    for document in yaml.safe_load_all(file.read_text())
    if "template" in document["spec"]
}


def pod(name):
    return WORKLOADS[name]["template"]["spec"]


def container(name):
    (only,) = pod(name)["containers"]
    return only


def on_a_free_loopback_port(words):
    words = list(words)
    words[words.index("--host") + 1] = "127.0.0.1"
    words[words.index("--port") + 1] = "0"
    return words


JOB = container("job")["args"]
WORKFLOW, ID = JOB[1], JOB[JOB.index("--id") + 1]


def verdict(code):
    """What the Job's policy makes of an exit code. The first rule that matches wins."""
    for rule in WORKLOADS["job"]["podFailurePolicy"]["rules"]:
        codes = rule.get("onExitCodes")
        if codes and (code in codes["values"]) == (codes["operator"] == "In"):
            assert codes["containerName"] == container("job")["name"]
            return rule["action"]
    return "Count"


def stop_as_the_unit_says(server):
    main = psutil.Process(server.process.pid)
    group = [main, *main.children(recursive=True)]
    asked, killed = {
        "control-group": (group, group),
        "mixed": ([main], group),
        "process": ([main], []),
    }[SERVICE.get("KillMode", "control-group")]
    send(asked, signal.Signals[SERVICE["KillSignal"]])
    assert server.code == 0
    send(killed, signal.SIGKILL)


def stop_the_container(engine):
    """The init passes SIGTERM to the engine, and the kernel kills the rest when it exits."""
    others = psutil.Process(engine.process.pid).children(recursive=True)
    engine.send(signal.Signals[IMAGE.get("STOPSIGNAL", "SIGTERM")])
    code = engine.code
    send(others, signal.SIGSTOP)
    send(others, signal.SIGKILL)
    until(lambda: not any(is_alive(process.pid) for process in others), "the container to empty")
    return code


@pytest.fixture
def deployed(project, monkeypatch):
    """A project whose state is elsewhere, and whose drain does not wait for a held step."""
    monkeypatch.setenv("ONWARD_STATE_DIR", str(project.folder / "volume" / IMAGE_STATE.name))
    project.write("onward.yaml", "terminationGracePeriodSeconds: 0\n")
    project.api = Project(project.folder)
    return project


def test_a_step_survives_a_restart_of_the_unit_and_runs_once(deployed):
    program, *words = shlex.split(SERVICE["ExecStart"])
    assert Path(program).name == "onward"
    words = on_a_free_loopback_port(words)
    deployed.workflow(step("a"), step("b"), recovery=resuming("RESUME_UNLESS_IN_DOUBT"))
    deployed.cli("run", "flow", "--id", "x", "--detach")

    stop_as_the_unit_says(deployed.run_into("a", command=words))
    assert is_alive(deployed.pid_of("a"))

    deployed.start(*words)
    until(lambda: deployed.events("execution.auto_resume"), "the adoption")
    assert deployed.statuses() == {"a": "RUNNING", "b": "PENDING"}
    deployed.release("a")
    assert deployed.reach("COMPLETED").step("a").output == "a-1"
    assert deployed.effects == ["a", "b"]


def test_the_unit_takes_nothing_away_from_a_surviving_step():
    removed_at_a_stop = {"PrivateTmp", "RuntimeDirectory", "RemoveIPC", "DynamicUser"}
    assert not {*removed_at_a_stop, "LoadCredential"} & SERVICE.keys()
    variables = dict(value.split("=", 1) for key, value in UNIT if key == "Environment")
    kept = Path("/var/lib", SERVICE["StateDirectory"])
    assert Path(variables["ONWARD_STATE_DIR"]).is_relative_to(kept)


def test_a_drain_has_time_to_end_before_the_kill():
    pods = [pod(name)["terminationGracePeriodSeconds"] for name in ("server", "replicas", "job")]
    limits = [int(SERVICE["TimeoutStopSec"]), *pods]
    assert min(limits) >= Settings().termination_grace_period_seconds + 10


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_pod_keeps_the_init_and_mounts_its_volume_above_the_state(name):
    assert "command" not in container(name)
    (mount,), (volume,) = container(name)["volumeMounts"], pod(name)["volumes"]
    assert (mount["name"], Path(mount["mountPath"])) == (volume["name"], IMAGE_STATE.parent)


def test_the_image_serves_what_the_probes_ask_for(deployed):
    assert json.loads(IMAGE["ENTRYPOINT"])[-1] == "onward"
    words = json.loads(IMAGE["CMD"])
    server = deployed.start(*on_a_free_loopback_port(words))
    for name in ("server", "replicas"):
        probe = container(name)["readinessProbe"]["httpGet"]
        assert str(probe["port"]) == words[words.index("--port") + 1]
        reply = httpx2.get(
            server.address + probe["path"], timeout=PATIENCE_SECONDS, trust_env=False
        )
        assert reply.json() == {"status": "ok"}
    assert stop_the_container(server) == 0


def test_the_job_resumes_after_an_eviction_and_after_a_kill(deployed):
    steps = step("a"), step("b", idempotent=True), step("c", idempotent=True), step("d")
    deployed.workflow(*steps, name=WORKFLOW, recovery=resuming("RESUME_UNLESS_IN_DOUBT"))

    assert verdict(stop_the_container(deployed.run_into("b", command=JOB))) == "Ignore"
    deployed.release("b")
    deployed.crash_in("c", command=JOB)
    assert verdict(128 + signal.SIGKILL) == "Count"

    deployed.cli(*JOB)
    deployed.cli(*JOB)
    assert deployed.effects == ["a", "b", "b", "c", "c", "d"]


def test_the_job_fails_rather_than_repeat_a_step_in_doubt(deployed):
    deployed.workflow(step("a"), name=WORKFLOW, recovery=resuming("RESUME_UNLESS_IN_DOUBT"))
    deployed.crash_in("a", command=JOB)
    assert verdict(deployed.start(*JOB).code) == "FailJob"
    assert deployed.api.show(ID).reason == "step_not_idempotent"
    assert deployed.effects == ["a"]


def test_the_job_does_not_try_again_what_another_pod_cannot_mend(deployed):
    codes = {"no workflow": deployed.start(*JOB).code}
    deployed.workflow(step("a"), approval("ask"), name=WORKFLOW)
    deployed.flag("fail", "a").touch()
    codes["failed"] = deployed.start(*JOB).code
    deployed.api.resolve(ID, "a")
    codes["awaits approval"] = deployed.start(*JOB).code
    deployed.api.cancel(ID)
    codes["cancelled"] = deployed.start(*JOB).code

    assert codes == {"no workflow": 2, "failed": 1, "awaits approval": 3, "cancelled": 130}
    assert {verdict(code) for code in codes.values()} == {"FailJob"}


def test_the_job_runs_nothing_on_a_lost_volume(deployed):
    deployed.write("onward.yaml", "requireExistingLedger: true\n")
    deployed.workflow(step("a"), name=WORKFLOW)
    deployed.cli(*container("volume")["args"])
    deployed.cli(*JOB)

    shutil.rmtree(deployed.folder / "volume" / IMAGE_STATE.name)
    refused = deployed.start(*JOB)
    assert verdict(refused.code) == "FailJob"
    assert "requireExistingLedger" in refused.stderr
    assert deployed.effects == ["a"]
