"""Flows: killed at every point, edited after a crash, and misused."""

import os
import re
import signal
import subprocess
import sys
from itertools import accumulate

import psutil
import pytest
from harness import mostly_long, resuming, step, until

import onward
from onward.cli.next_steps import advice

PRELUDE = """
import os, time
import onward

def note(file, line):
    with open(file, "a") as lines:
        lines.write(f"{line}\\n")

def point(name):
    if os.path.exists(f"hold-{name}"):
        note("reached", os.getpid())
    while os.path.exists(f"hold-{name}"):
        time.sleep(0.02)

def work(name):
    note("effects", name)
    point(f"during-{name}")

def has_happened(name):
    return {"done": name in open("effects").read().split(), "output": name}

@onward.step(idempotent=True)
def look(name):
    work(name)
    return name

@onward.step(verify=has_happened)
def charge(name):
    work(name)
    return name

@onward.step
def send(name):
    work(name)
    if name == "refused":
        raise ValueError("no such address")
    return name
"""

CHECKOUT = """
def call(step, name):
    point(f"before-{name}")
    try:
        return step(name)
    finally:
        point(f"after-{name}")

def main():
    point("before-a")
    a = look.start("a")
    point("before-b")
    b = look.start("b")
    results = [a.result()]
    point("after-a")
    results.append(b.result())
    point("after-b")
    try:
        call(send, "refused")
    except onward.StepFailed as error:
        results.append(call(send, "other") if "no such address" in str(error) else None)
    call(onward.approval, "ask")
    return results + [call(charge, f"c{n}") for n in range(2)]
"""

CALLS = ["a", "b", "refused", "other", "ask", "c0", "c1"]
POINTS = [f"{when}-{call}" for call in CALLS for when in ("during", "before", "after")]
POINTS.remove("during-ask")
POINTS.sort(key=lambda point: point != "during-c0")


def flow(project, code, policy="RESUME_UNLESS_IN_DOUBT", **keys):
    project.write("shop.py", PRELUDE + code)
    own = {"id": "f", "type": "flow", "call": "shop:main", **keys}
    project.workflow(own, recovery=resuming(policy), outputs={"all": "{{ steps.f.output }}"})


def reach(project, point, *words):
    project.hold(point)
    engine = project.start(*words or ("run", "flow", "--id", "x"))
    until(lambda: project.lines("reached") or engine.process.poll() is not None, point)
    return engine


def crash_at(project, point):
    reach(project, point).kill_everything()
    project.release(point)


@pytest.mark.both_ledgers
@pytest.mark.parametrize("point", mostly_long(POINTS))
def test_a_flow_that_is_killed_anywhere_repeats_no_effect(project, point):
    flow(project, CHECKOUT)
    engine = reach(project, point)
    if not project.lines("reached"):
        assert engine.code == 3, engine.stderr
        engine = reach(project, point, "approve", "x")
    done = {step.output for step in project.api.show("x").steps if isinstance(step.output, str)}
    engine.kill_everything()
    project.release(point)
    execution = project.api.run("flow", id="x")
    if point in ("during-refused", "during-other"):
        assert execution.reason == "step_not_idempotent"
        if point == "during-refused":
            execution = project.api.retry("x")
        else:
            execution = project.api.resolve("x", "f/send[1]", output="other")
    if execution.status == "AWAITING_APPROVAL":
        execution = project.api.approve("x")
    assert execution.outputs == {"all": ["a", "b", "other", "c0", "c1"]}
    times = {name: project.effects.count(name) for name in {"refused", "other", "c0", "c1", *done}}
    assert times == dict.fromkeys(times, 1) | {"refused": 1 + (point == "during-refused")}
    assert len(project.events("approval.requested")) == 1


def test_a_flow_holds_no_process_while_it_waits_and_its_body_takes_no_slot(project):
    project.write("onward.yaml", "maxConcurrentSteps: 1")
    flow(
        project,
        "def main():\n note('bodies', os.getpid())\n return [look('a'), onward.event('go')]",
    )
    engine = project.start("run", "flow", "--id", "x")
    until(lambda: project.effects and not psutil.pid_exists(int(project.lines("bodies")[0])))
    project.cli("send", "x", "go", "--data", "7")
    assert engine.code == 0
    assert (project.api.show("x").outputs, project.effects) == ({"all": ["a", 7]}, ["a"])


def test_the_death_of_a_body_is_no_interruption_until_it_makes_no_progress(project):
    flow(project, "def main():\n send('a')\n point('after')\n return send('b')")
    engine = reach(project, "after")
    os.kill(int(project.lines("reached")[0]), signal.SIGKILL)
    project.release("after")
    assert (engine.code, project.effects, project.events("execution.interrupted")) == (
        0,
        ["a", "b"],
        [],
    )
    flow(project, "def main():\n send('c')\n os._exit(1)")
    assert "died 3 times" in project.api.run("flow").message
    assert project.effects == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("old", "new"),
    mostly_long([('"b"', '"c"'), ("send", "mail"), ('send("b")', "1"), ('send("b")', "1 / 0")]),
)
def test_a_flow_that_no_longer_matches_stops_until_a_retry_from_that_call(project, old, new):
    flow(project, 'def main():\n look("a")\n send("b")\n point("end")')
    crash_at(project, "end")
    (file := project.folder / "shop.py").write_text(file.read_text().replace(old, new))
    stopped = project.cli("run", "flow", "--id", "x", code=3).stderr
    assert "(flow_changed)" in stopped
    assert (
        """its call 'f/send[0]' with {"name": "b"}, to shop:send, is on record, but now it"""
        in stopped
    )
    assert (project.api.retry("x").reason, project.effects) == ("flow_changed", ["a", "b"])
    assert "--from 'f/send[0]'" in stopped
    assert project.api.retry("x", start="f/send[0]").status == (
        "FAILED" if "/" in new else "COMPLETED"
    )
    assert project.effects[2:] == {'"c"': ["c"], "mail": ["b"]}.get(new, [])


def test_a_call_in_doubt_does_not_run_again_once_the_body_no_longer_makes_it(project):
    flow(project, 'def main():\n look("a")')
    crash_at(project, "during-a")
    flow(project, 'def main():\n look("b")')
    assert (project.api.run("flow", id="x").reason, project.effects) == ("flow_changed", ["a"])


def test_an_edit_past_the_record_goes_on_and_only_an_uncaught_failure_is_retried(project):
    body = 'def main():\n try: send("refused")\n except onward.StepFailed: send("refused")\n'
    flow(project, body)
    assert project.api.run("flow", id="x").status == "FAILED"
    assert project.api.preview_retry("x").repeats == ("f/send[1]",)
    flow(project, body + ' return send("new")')
    assert project.api.resolve("x", "f/send[1]", skip=True).outputs == {"all": "new"}
    assert project.effects == ["refused", "refused", "new"]


def test_a_timeout_of_an_unmarked_call_cannot_be_caught(project):
    slow = '@onward.step(timeout="300ms")\ndef slow(): time.sleep(60)\n'
    flow(project, slow + 'def main():\n try: slow()\n except BaseException: send("caught")')
    execution = project.api.run("flow")
    assert (execution.status, execution.step("f/slow[0]").status) == ("INTERRUPTED",) * 2
    assert project.effects == []


def test_a_call_whose_process_leaves_without_a_reply_cannot_be_caught(project):
    gone = '@onward.step\ndef gone(): note("effects", "a"); os._exit(0)\n'
    flow(project, gone + "def main():\n try: gone()\n except onward.StepFailed: gone()")
    assert (project.api.run("flow").status, project.effects) == ("INTERRUPTED", ["a"])


def test_a_result_too_large_to_keep_cannot_be_caught_and_can_be_given_by_hand(project):
    big = '@onward.step\ndef big(): note("effects", "a"); return "x" * 2**21\n'
    flow(project, big + "def main():\n try: return big()\n except Exception: big()")
    assert "over the limit of 1 MiB" in project.api.run("flow", id="x").step("f/big[0]").error
    resolved = project.api.resolve("x", "f/big[0]", output="small")
    assert (resolved.outputs, project.effects) == ({"all": "small"}, ["a"])


def test_a_request_that_got_no_reply_cannot_be_caught(project):
    code = """
import socket, urllib.request

@onward.step
def post():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urllib.request.urlopen(f"http://127.0.0.1:{silent.getsockname()[1]}", b"", timeout=0.05)

def main():
    try: post()
    except onward.StepFailed: send("caught")
"""
    flow(project, code)
    execution = project.api.run("flow")
    assert (execution.step("f/post[0]").status, project.effects) == ("INTERRUPTED", [])


@pytest.mark.long
def test_a_body_that_no_longer_loads_stops_until_it_does(project):
    body = 'def main():\n send("a")\n onward.approval("Go on?")\n send("b")'
    flow(project, body, continueOnFailure=True)
    project.api.run("flow", id="x")
    flow(project, f"import gone\n{body}", continueOnFailure=True)
    stopped = project.api.approve("x")
    assert (stopped.reason, "No module named 'gone'" in stopped.message) == ("flow_changed", True)
    flow(project, body, continueOnFailure=True)
    assert (project.api.retry("x").status, project.effects) == ("COMPLETED", ["a", "b"])


@pytest.mark.long
def test_no_body_sees_what_another_has_cached(project):
    cached = "import functools\n@functools.cache\ndef once(): return send('a')\n"
    flow(project, cached + "def main(): return once()", forEach=[1, 2, 3])
    assert (project.api.run("flow").status, project.effects) == ("COMPLETED", ["a"] * 3)


@pytest.mark.long
def test_a_loop_of_flows_has_two_bodies_for_each_slot(project):
    project.write("onward.yaml", "maxConcurrentSteps: 1")
    body = "def main():\n note('bodies', '+')\n look('a')\n note('bodies', '-')"
    flow(project, body, forEach={"items": [*range(6)], "concurrency": 6})
    engine = reach(project, "during-a")
    until(lambda: len(project.lines("bodies")) >= 2)
    project.release("during-a")
    assert (engine.code, len(project.effects)) == (0, 6)
    assert max(accumulate(int(f"{sign}1") for sign in project.lines("bodies"))) == 2


@pytest.mark.long
def test_a_retry_with_the_latest_files_mends_a_module_that_a_flow_has_called(project):
    flow(project, "def main(): return onward.module('part')")
    project.workflow(step("one"), {"id": "two", "run": "exit 1"}, name="part")
    assert project.api.run("flow", id="x").status == "FAILED"
    project.workflow(step("one", env={"A": "1"}), step("two"), name="part")
    with pytest.raises(onward.errors.Conflict, match="cannot reuse its result"):
        project.api.retry("x", latest=True)
    project.workflow(step("one"), step("two"), step("three"), name="part")
    assert project.api.retry("x").status == "FAILED"
    assert project.api.retry("x", latest=True).step("f/part[0]/three").status == "COMPLETED"
    assert project.effects == [f"f/part[0]/{id}" for id in ("one", "two", "three")]


def test_a_failure_that_finally_made_final_names_the_retry_that_goes_on(project):
    flow(project, 'def main():\n try: send("refused")\n finally: look("a")')
    failed = project.api.run("flow", id="x")
    assert "retry x --from 'f/send[0]'" in "".join(advice(failed, project.folder))


def test_the_traceback_of_a_body_has_only_its_own_frames(project):
    flow(project, "def main(): 1 / 0")
    project.api.run("flow", id="x")
    (log,) = (project.folder / ".onward").rglob("logs/f/*.log")
    assert re.findall(r'(\w+\.py)", line', log.read_text()) == ["shop.py"]


@pytest.mark.parametrize(
    ("code", "why"),
    mostly_long(
        [
            ("def main(): send({1, 2})", "an argument of send() is not JSON: it holds a set"),
            ("@onward.step\ndef a(): send('x')\ndef main(): a()", "called inside a step"),
            ("def main(): send({1: 2})", "it has the key 1"),
            ("def main(): return {1, 2}", "the flow's result is not JSON"),
            ("async def main(): send('x')", "must be a plain function"),
            ("def main(): onward.step(lambda: 1)()", "cannot be imported by its name"),
            ("@onward.step(compensate='x')\ndef a(): ...\ndef main(): a()", "use try"),
            ("@onward.step(idempotant=True)\ndef a(): ...\ndef main(): a()", "'idempotent'"),
            ("@onward.step(pool='p')\ndef a(): ...\ndef main(): a()", "unknown pool 'p'"),
            ("def main(): onward.module('none')", "no workflow is named 'none'"),
            ("@onward.step\ndef a(): 1 / 0\ndef main(): a.start()", "never asked for its result"),
            (
                "import threading\ndef main():\n"
                " (t := threading.Thread(target=send, args=['x'])).start(); t.join()",
                "called on a thread",
            ),
            *(
                (
                    "import multiprocessing\ndef main():\n"
                    f" context = multiprocessing.get_context({how!r})\n"
                    " (p := context.Process(target=send, args=['x'])).start(); p.join()",
                    "in a process that its flow has started",
                )
                for how in ("fork", "spawn", "forkserver")
            ),
            (
                "import decimal\n@onward.step(idempotent=True)\n"
                "def a(): return decimal.Decimal(1)\ndef main(): a()",
                "its result is not JSON: it holds a Decimal",
            ),
        ],
        quick=2,
    ),
)
def test_a_misuse_fails_the_flow_before_any_effect(project, code, why):
    flow(project, code)
    execution = project.api.run("flow")
    assert (execution.status, project.effects) == ("FAILED", [])
    assert why in execution.message


def test_arguments_are_data_and_secrets_travel_as_stand_ins(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "the-secret-value")
    project.workflow(
        {"id": "m", "run": ["./step"]},
        name="tool",
        inputs={"x": {}},
        outputs={"x": "{{ inputs.x }}"},
    )
    body = """
def main(token):
    send(token), send(os.environ["TOKEN"])
    return [send("{{ 1 + 1 }}"), onward.module("tool", x="{{ 2 }}")]
"""
    project.write("shop.py", PRELUDE + body)
    step = {
        "id": "f",
        "type": "flow",
        "call": "shop:main",
        "with": {"token": "{{ secrets.TOKEN }}"},
    }
    project.workflow(step, secrets=["TOKEN"])
    assert project.api.run("flow").step("f").output == ["{{ 1 + 1 }}", {"x": "{{ 2 }}"}]
    assert project.effects == [*["the-secret-value"] * 2, "{{ 1 + 1 }}", "f/tool[0]/m"]
    stored = (file for file in (project.folder / ".onward").rglob("*") if file.is_file())
    assert not [file for file in stored if b"the-secret-value" in file.read_bytes()]


SCRIPT = """
@onward.flow(recovery={"autoResumeOnRestart": True})
def job(names, suffix="!"):
    return [charge(name + suffix) for name in names]

print(onward.Project().run(job, {"names": ["a", "b"]}, id="x").outputs)
"""


def test_a_script_from_another_folder_goes_on_when_it_is_run_again(project):
    argv = [sys.executable, project.write("scripts/my-job.py", PRELUDE + SCRIPT)]
    project.hold("during-b!")
    script = psutil.Popen(argv, cwd=project.folder)
    until(lambda: project.lines("reached"))
    for process in [script, *script.children(recursive=True)]:
        process.kill()
    script.wait()
    project.release("during-b!")
    printed = subprocess.check_output(argv, cwd=project.folder, text=True)
    assert (printed, project.effects) == ("{'result': ['a!', 'b!']}\n", ["a!", "b!"])


def test_a_flow_runs_in_a_virtual_environment_that_lacks_onward(project):
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", project.folder / "env"], check=True
    )
    code = "import sys\n@onward.step\ndef where(): return sys.prefix\n"
    flow(project, code + "def main(): return [sys.prefix, where()]", python="env")
    assert project.api.run("flow").outputs == {"all": [str(project.folder / "env")] * 2}


def test_outside_an_execution_a_step_is_a_plain_function():
    @onward.step(idempotent=True)
    def double(n):
        """Doubles it."""
        return 2 * n

    assert (double(2), double.start(n=3).result(), double.__doc__) == (4, 6, "Doubles it.")
    with pytest.raises(onward.OnwardError, match="only in a flow"):
        onward.approval("Go on?")
