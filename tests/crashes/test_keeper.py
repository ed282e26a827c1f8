"""A keeper in trouble, or in a project that is copied or moved, harms nobody and says so."""

import json
import math
import os
import resource
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
from harness import Scratch, is_alive, step, until

from onward import Refused
from onward.core.attempts import AttemptNumber, Job, Kill, Kind, Launch, Outcome
from onward.runners.keeper.fence import write_term
from onward.runners.keeper.journal import JournalReader, line_of
from onward.runners.local import LocalRunner

JOBS = """
import subprocess, onward
def step(): subprocess.run(["./step"], check=True)
def nothing(): pass
"""
PYTHON = {"id": "a", "type": "python", "call": "jobs:step"}
STEP = Job(["./step"])
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")


class Driven:
    """A runner and its keeper, with the test as their engine."""

    def __init__(self, project):
        self.state = project.folder / "state"
        self.state.mkdir(exist_ok=True)
        self.runner = LocalRunner(str(project.folder), str(self.state), f"{self.state}/keepers")
        self._receipts = {}
        project.write("jobs.py", JOBS)

    def launch(self, name, job=STEP, timeout=None, **keys):
        number = AttemptNumber(Kind.ATTEMPT, keys.get("attempts_before", 0) + 1)
        launch = Launch(
            "x", "uid", name, number, f"{self.state.parent.name}{name}", job, "", timeout
        )
        launch = self.runner.assign(launch)._replace(**keys)
        self.runner.launch([launch])
        return launch.record

    def receipt(self, attempt):
        def look():
            heard = self.runner.wait(0.02) or self.runner.observe([attempt])
            self._receipts |= {receipt.attempt: receipt for receipt in heard}
            return self._receipts.get(attempt.id)

        return until(look, "a receipt")

    def run(self, name, script, **keys):
        return self.receipt(self.launch(name, Job(["/bin/sh", "-c", script]), **keys))

    def log(self, name):
        file = self.state / f"executions/uid/logs/{name}/1.log"
        return file.read_text() if file.exists() else ""

    @property
    def keeper(self):
        journal = JournalReader(str(next(self.state.glob("keepers/*.receipts"))))
        journal.catch_up()
        return psutil.Process(journal.keeper)


@pytest.fixture
def driven(project):
    driven = Driven(project)
    with closing(driven.runner):
        yield driven


@pytest.mark.parametrize("keys", [step("a"), PYTHON], ids=["command", "python"])
def test_a_copy_of_a_project_never_signals_the_originals_steps(project, keys, tmp_path_factory):
    project.write("jobs.py", JOBS)
    project.workflow(keys)
    engine = project.run_into("a")
    subprocess.run(["cp", "-a", project.folder, folder := tmp_path_factory.mktemp("c") / "copy"])
    copy = Scratch(folder)
    copy.release("a")
    assert copy.cli("list", "--json").json[0]["status"] == "INTERRUPTED"
    copy.cli("retry", "x")
    assert is_alive(project.pid_of("a"))
    project.release("a")
    assert engine.code == 0
    assert project.effects == ["a"]


@pytest.mark.parametrize("is_copy", [False, True], ids=["in its folder", "in a copy"])
def test_a_step_of_the_previous_release_is_ended_only_from_its_own_state_folder(
    project, driven, tmp_path_factory, is_copy
):
    state = tmp_path_factory.mktemp("original") if is_copy else driven.state
    attempt = Launch("x", "", "a", AttemptNumber(Kind.ATTEMPT, 1), "old", STEP, "", 1, keeper="k")
    env = os.environ | {"ONWARD_MARK": "old-1", "ONWARD_OUTPUT": f"{state}/output-old-1"}
    with subprocess.Popen(["sleep", "999"], env=env, start_new_session=True) as process:
        leader = {"pid": process.pid, "started_at": psutil.Process(process.pid).create_time()}
        entry = {"started": "old-1", "leader": leader | {"mark": "old-1"}}
        project.write("state/keepers/k.receipts", line_of(entry).decode())
        receipt = driven.receipt(attempt.record)
        was_alive = is_alive(process.pid)
        process.kill()
    assert receipt.outcome == Outcome.IN_DOUBT
    assert (was_alive, receipt.killed) == ((True, None) if is_copy else (False, Kill.KEEPER_LOST))


def test_a_project_that_is_renamed_is_not_made_anew_and_its_step_fails(project):
    inner = Scratch(project.write("old/jobs.py", "").parent)
    driven = Driven(inner)
    script = 'echo 1 > "$ONWARD_ARTIFACTS/f"; mv ../old ../new; echo said'
    with closing(driven.runner):
        ended = [driven.run("a", script), driven.run("b", "touch ran")]
    with pytest.raises(FileNotFoundError):
        driven.launch("c")
    assert [receipt.outcome for receipt in ended] == [Outcome.FAILED] * 2
    assert all("has been moved" in receipt.error for receipt in ended)
    assert not inner.folder.exists()
    assert not (project.folder / "new/ran").exists()
    assert (project.folder / "new/state/executions/uid/artifacts/a/f").read_text() == "1\n"


def test_a_receipt_has_the_sizes_of_its_artifacts(driven):
    receipt = driven.run("a", 'cd "$ONWARD_ARTIFACTS"; mkdir d; echo 123 > d/f; : > empty')
    assert (receipt.artifacts, receipt.sizes) == (["d/f", "empty"], [4, 0])
    assert driven.runner.has_artifacts("uid", "a", receipt.artifacts, receipt.sizes)
    (driven.state / "executions/uid/artifacts/a/d/f").write_text("")
    assert not driven.runner.has_artifacts("uid", "a", receipt.artifacts, receipt.sizes)


def test_a_receipt_says_why_processes_were_killed(project, driven):
    assert driven.run("clean", "exit 1").killed is None
    assert driven.run("slow", "sleep 999", timeout=0.1).killed == Kill.TIMEOUT
    assert driven.run("untidy", "sleep 999 &").killed == Kill.LEFT_BEHIND
    daemon = "setsid sh -c 'touch up; exec sleep 999' & until [ -e up ]; do sleep 0.01; done"
    assert driven.run("daemon", daemon).killed is None
    assert driven.run("daemon", "true", attempts_before=1).killed == Kill.LEFT_BEHIND


@linux_only
@pytest.mark.parametrize("is_at_end", [False, True], ids=["in the middle", "at the end"])
def test_what_a_full_disk_keeps_out_of_a_log_is_marked_in_its_place(project, driven, is_at_end):
    wait = "until [ -e {0} ]; do sleep 0.01; done; "
    flood = "head -c 200000 /dev/zero | tr '\\0' x; "  # more than a pipe holds
    script = "echo one; " + wait.format("full") + flood
    script += "" if is_at_end else "touch lost; " + wait.format("free") + "echo two"
    attempt = driven.launch("a", Job(["/bin/sh", "-c", script]))
    until(lambda: driven.log("a"))
    driven.keeper.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    project.write("full", "")
    driven.receipt(attempt) if is_at_end else until((project.folder / "lost").exists)
    driven.keeper.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    project.write("free", "")
    lost = driven.receipt(attempt).lost_log_bytes
    until(lambda: "onward" in driven.log("a"), "the mark")
    mark = f"\n[onward: {lost} bytes could not be written to this log]\n"
    assert driven.log("a") == "one\n" + mark + "x" * (200000 - lost) + "two\n" * (not is_at_end)


def test_a_frozen_keeper_is_reported_holds_up_no_engine_and_still_stops_a_step(project, driven):
    project.hold("a")
    attempt = driven.launch("a")
    project.wait_for("a")
    assert driven.runner.stalled() is None
    driven.keeper.suspend()
    large = driven.launch("b", Job(call="jobs:nothing", arguments={"x": "x" * 5_000_000}))
    until(lambda: driven.runner.wait(0.05) or driven.runner.stalled(), "word of it")
    assert f"(process {driven.keeper.pid}) does not respond" in driven.runner.stalled()
    driven.runner.stop([attempt])
    assert driven.receipt(attempt).killed == Kill.STOP
    assert "unexpected keyword" in driven.receipt(large).error
    assert driven.runner.stalled() is None


@pytest.mark.parametrize("is_adopted", [False, True], ids=["its own", "adopted"])
def test_a_step_times_out_under_a_frozen_keeper(project, driven, is_adopted):
    project.hold("a")
    attempt = driven.launch("a", timeout=2)
    project.wait_for("a")
    driven.keeper.suspend()
    if is_adopted:
        driven.runner.close()
        driven = Driven(project)
    assert driven.receipt(attempt).killed == Kill.TIMEOUT
    assert not is_alive(project.pid_of("a"))


def test_the_frozen_keeper_of_a_dead_engine_is_reported_and_cancel_works(project, driven):
    project.workflow(step("a"))
    engine = project.run_into("a")
    keeper = engine.keeper()
    engine.kill_engine()
    keeper.suspend()
    state = project.folder / ".onward"
    with closing(LocalRunner("", str(state), f"{state}/ledger.db-keepers")) as runner:
        journal = next(state.glob("*-keepers/*.receipts"))
        entries = (json.loads(line[9:]) for line in journal.read_text().split("\n") if line)
        mark = next(e["started"] for e in entries if "started" in e).partition("-")[0]
        launch = Launch("x", "", "a", AttemptNumber(Kind.ATTEMPT, 1), mark, STEP, "", None)
        until(
            lambda: (
                runner.observe([launch._replace(keeper=journal.stem).record]) or runner.stalled()
            )
        )
        assert f"(process {keeper.pid}) is stopped" in runner.stalled()
    project.cli("cancel", "x")
    assert not is_alive(project.pid_of("a"))


@linux_only
def test_a_keeper_that_can_start_no_thread_harms_no_step(project, driven):
    project.hold("a")
    held = driven.launch("a")
    project.wait_for("a")
    keeper = driven.keeper
    room = keeper.memory_info().vms + (6 << 20)  # too little for a thread's stack
    keeper.rlimit(resource.RLIMIT_AS, (room, resource.RLIM_INFINITY))
    assert driven.run("b", 'echo said; echo > "$ONWARD_ARTIFACTS/f"').artifacts == ["f"]
    assert driven.run("c", "sleep 999", timeout=0.1).killed == Kill.TIMEOUT
    project.release("a")
    assert driven.receipt(held).outcome == Outcome.COMPLETED
    assert keeper.num_threads() == 1


@linux_only
@pytest.mark.parametrize("job", [STEP, Job(call="jobs:step")], ids=["command", "python"])
def test_a_process_that_cannot_be_started_fails_alone(project, driven, job):
    project.hold("a")
    held = driven.launch("a")
    project.wait_for("a")
    driven.run("warm-up", "true")  # the keeper raises the limit only for more at once than before
    limits = driven.keeper.rlimit(resource.RLIMIT_NOFILE)
    driven.keeper.rlimit(resource.RLIMIT_NOFILE, (driven.keeper.num_fds() + 1, limits[1]))
    assert (
        driven.receipt(driven.launch("b", job)).error == "could not start: it: Too many open files"
    )
    driven.keeper.rlimit(resource.RLIMIT_NOFILE, limits)
    project.release("a")
    assert driven.receipt(held).outcome == Outcome.COMPLETED
    assert driven.receipt(driven.launch("c", job)).outcome == Outcome.COMPLETED


@pytest.mark.parametrize(
    "keys",
    [{"bucket": {"unknown": 1}}, {"needs": None}, {"job": Job(argv=[])}, {"job": Job([5])}],
    ids=["before its run", "unreadable", "no program", "in its run"],
)
def test_a_launch_that_breaks_the_keepers_code_gets_a_receipt(project, driven, keys):
    project.hold("a")
    held = driven.launch("a")
    project.wait_for("a")
    broken = driven.receipt(driven.launch("b", **keys))
    assert broken.outcome != Outcome.COMPLETED
    assert "Error(" in broken.error
    project.release("a")
    assert driven.receipt(held).outcome == Outcome.COMPLETED


def test_a_step_that_is_killed_for_a_lapsed_lease_says_why_though_it_was_renewed(project, driven):
    write_term(lease := str(project.folder / "lease"), "before-the-sleep", math.inf)
    project.hold("a", "b")
    marked = driven.launch("a", fence=(lease, "before-the-sleep"), is_repeatable=True)
    plain = driven.launch("b", fence=(lease, "before-the-sleep"))
    until(lambda: len(project.effects) == 2)
    write_term(lease, "after-it", math.inf)
    receipt = driven.receipt(marked)
    assert receipt.killed == Kill.LEASE
    assert "slept or lost touch, and cannot tell whether another has taken" in receipt.error
    project.release("b")
    assert driven.receipt(plain).outcome == Outcome.COMPLETED


def test_edited_code_gets_a_new_interpreter_and_the_old_one_leaves_by_itself(project, driven):
    for number in "12":
        project.write("edited.py", f"def version(): return {number}")
        receipt = driven.receipt(driven.launch(f"s{number}", Job(call="edited:version")))
        assert (receipt.output, receipt.killed) == (number, None)


def test_slow_python_steps_each_get_an_interpreter(project, driven):
    names = [f"s{n}" for n in range(5)]
    project.hold(*names)
    attempts = [driven.launch(name, Job(call="jobs:step")) for name in names]
    until(lambda: sorted(project.effects) == names, "all to run at once")
    project.release(*names)
    assert {driven.receipt(attempt).outcome for attempt in attempts} == {Outcome.COMPLETED}


def test_a_step_inherits_no_descriptor_and_no_ignored_signal(project, driven):
    ours, theirs = os.pipe()
    os.set_inheritable(theirs, True)
    script = f"yes | head -1; [ -e /dev/fd/{theirs} ] || [ -e /dev/fd/3 ] || echo none"
    assert driven.run("a", script).output == '"y\\nnone"'
    assert driven.log("a") == "y\nnone\n"
    os.close(theirs)
    assert os.read(ours, 1) == b""
    os.close(ours)


def test_a_step_does_not_get_the_early_interpreter_if_that_holds_a_credential(project, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "hush")
    project.write("jobs.py", "import os\ndef look(): return os.getenv('HOOK_SECRET')")
    hook = {"webhook": {"secretEnv": "HOOK_SECRET"}}
    project.workflow(PYTHON | {"call": "jobs:look"}, triggers=[hook])
    ended = project.api.run("flow").step("a")
    assert (ended.status, ended.output) == ("COMPLETED", None)


def test_a_keeper_that_was_started_ahead_of_need_does_not_stay(project):
    project.workflow(step("a"))
    before = set(psutil.Process().children())
    with pytest.raises(Refused):
        project.api.run("missing")
    assert set(psutil.Process().children()) <= before
