"""The ledger and the disk: locks, no space, formats, and the order of flushes."""

import os
import re
import resource
import shutil
import stat
import subprocess
import sys
import zlib

import psutil
import pytest
from harness import ONWARD, step, until

from onward.definitions.settings.model import read_settings
from onward.engine.wiring import open_services
from onward.errors import Overtaken
from onward.rules.executions.start import claim
from onward.runners.keeper.journal import JournalReader

pytestmark = pytest.mark.both_ledgers


def opened(project):
    return open_services(project.folder, read_settings(project.folder), create=False)


@pytest.mark.postgres
def test_a_locked_ledger_delays_results_and_repeats_nothing(project):
    project.workflow(step("a"), step("b"))
    engine = project.run_into("a")
    with opened(project) as services, services.ledger.transaction():
        project.release("a")
        until(lambda: "nothing new starts" in engine.stderr)
        assert project.cli("list", "--json").json[0]["status"] == "RUNNING"
        assert project.effects == ["a"]
    assert engine.code == 0
    assert project.effects == ["a", "b"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
@pytest.mark.sqlite
def test_a_disk_that_takes_no_more_delays_results_and_repeats_nothing(project):
    project.workflow(step("a"), step("b"))
    project.hold("a")
    engine = subprocess.Popen(
        [*ONWARD, "run", "flow", "--id", "x"], cwd=project.folder, stderr=subprocess.PIPE, text=True
    )
    project.wait_for("a")
    writers = [psutil.Process(engine.pid), *psutil.Process(engine.pid).children()]
    for process in writers:
        process.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    project.release("a")
    assert any("nothing new starts" in line for line in engine.stderr)
    assert project.effects == ["a"]
    for process in writers:
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    engine.communicate(timeout=60)
    assert engine.returncode == 0
    assert project.effects == ["a", "b"]
    assert project.api.show("x").step("a").output == "a-1"


@pytest.mark.postgres
def test_a_former_owner_cannot_write(project):
    project.workflow(step("a"))
    project.api.run("flow", id="x", detach=True)
    with opened(project) as services:
        first, second = services.ledger.load("x"), services.ledger.load("x")
        for state, owner in [(first, "one"), (second, "two")]:
            claim(state, owner, 0)
        with services.ledger.transaction():
            services.ledger.save(first)
        with pytest.raises(Overtaken), services.ledger.transaction():
            services.ledger.save(second)
        assert services.ledger.executions.get("x").owner == "one"


@pytest.mark.parametrize("command", [("list",), ("run", "flow"), ("serve",), ("recover",)])
@pytest.mark.sqlite
def test_a_ledger_from_a_newer_release_is_refused_untouched(project, command):
    project.workflow(step("a"))
    project.api.run("flow")
    project.query("INSERT INTO migrations VALUES (999)")
    file = project.folder / ".onward/ledger.db"
    before = file.read_bytes()
    assert "newer release" in project.cli(*command, code=2).stderr
    assert file.read_bytes() == before


@pytest.mark.sqlite
def test_a_file_that_is_no_ledger_is_refused_untouched(project):
    project.workflow(step("a"))
    file = project.write(".onward/ledger.db", "my notes " * 100)
    assert "not a ledger" in project.cli("run", "flow", code=2).stderr
    assert file.read_text() == "my notes " * 100


@pytest.mark.postgres
def test_engines_that_start_together_make_one_ledger_and_one_execution(project):
    project.workflow(step("a"), key="same")
    assert [engine.code for engine in [project.start("run", "flow") for _ in range(5)]] == [0] * 5
    assert project.effects == ["a"]


@pytest.mark.sqlite
def test_state_is_private_ignored_and_movable(project, monkeypatch):
    project.workflow({"id": "a", "run": 'echo "${ONWARD_DATABASE_URL-hidden}"'})
    assert project.api.list() == []
    assert not (project.folder / ".onward").exists()
    monkeypatch.setenv("ONWARD_STATE_DIR", "elsewhere")
    monkeypatch.setenv("ONWARD_DATABASE_URL", "sqlite:///db/state.db")
    assert project.api.run("flow").step("a").output == "hidden"
    assert stat.S_IMODE((project.folder / "elsewhere").stat().st_mode) == 0o700
    assert stat.S_IMODE((project.folder / "db/state.db").stat().st_mode) == 0o600
    assert project.lines("elsewhere/.gitignore") == ["*"]


def test_the_first_format_of_a_receipt_is_read(tmp_path):
    body = b'{"receipt": {"attempt": "m-1", "outcome": "completed", "at": 1.5, "output": "4", "error": null, "causes": [], "artifacts": ["f"]}}'  # noqa: E501
    (tmp_path / "k").write_bytes(b"\n%08x %s\n" % (zlib.crc32(body), body))
    journal = JournalReader(str(tmp_path / "k"))
    journal.catch_up()
    assert journal.receipts["m-1"][:4] == ("m-1", "completed", 1.5, "4")


def test_what_dead_keepers_left_is_cleared_away(project):
    project.workflow(step("a"))
    for _ in range(3):
        project.api.run("flow")
    assert len(list(project.folder.rglob("*.receipts"))) == 1


@pytest.mark.skipif(not shutil.which("strace") and not os.environ.get("CI"), reason="needs strace")
@pytest.mark.sqlite
def test_flushes_come_in_the_order_that_a_power_cut_needs(project):
    first = {"id": "a", "run": 'echo said; echo data > "$ONWARD_ARTIFACTS/file"'}
    project.workflow(first, {"id": "b", "run": ["/bin/echo"]})
    trace = ["strace", "-f", "-y", "-o", "trace", "-e", "trace=execve,fsync,fdatasync,write"]
    subprocess.run([*trace, *ONWARD, "run", "flow"], cwd=project.folder, check=True)
    names = {
        "commit": r"sync\(.*ledger\.db-wal",
        "start-a": r'execve\("/bin/sh"',
        "log": r"sync\(.*/a/1\.log",
        "artifact": r"sync\(.*/artifacts/a/file",
        "receipt": r"write\(.*\.receipts>.*receipt",
        "flush": r"sync\(.*\.receipts>",
        "start-b": r'execve\("/bin/echo"',
    }
    seen = [n for line in project.lines("trace") for n, p in names.items() if re.search(p, line)]
    # The receipt's flush and the commit go on side by side. Either makes the result safe.
    order = " ".join(name for name in seen if name != "flush")
    assert "commit start-a log artifact receipt commit start-b" in order
    assert [name for name in seen if name in ("receipt", "flush")][-2:] == ["receipt", "flush"]
