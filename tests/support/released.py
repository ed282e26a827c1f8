"""`python tests/support/released.py NAME` keeps what this release stores, in tests/releases/NAME.

Run it once for each new format of the ledger. What it has written is never changed. It also writes
NAME-week, for the features that came after the first project: flows, undos, events and rounds.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import apsw
import psutil
from harness import Scratch, is_alive, until

RELEASES = Path(__file__).parents[1] / "releases"


def everything_in(project):
    api = project.api
    ids = [execution.id for execution in api.list()]
    assets = api.assets.status() if (project.folder / "resources").exists() else ()
    read = {
        "executions": [api.show(id).to_json() for id in ids],
        "logs": [[b"".join(chunk.data for chunk in api.logs(id)).decode()] for id in ids],
        "audit": [event.to_json() for event in api.audit()],
        "inbox": [note.to_json() for note in api.inbox()],
        "assets": [status.to_json() for status in assets],
        "tokens": project.cli("tokens", "list", "--json").json,
    }
    return json.loads(json.dumps(read).replace(str(project.folder), "PROJECT"))


def install_release(commit, folder):
    """Installs an earlier release in `folder`, and returns the words that start its command."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=RELEASES.parents[1])
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    subprocess.run([sys.executable, "-m", "venv", "venv"], cwd=folder, check=True)
    clean = ["env", "-u", "PYTHONPATH"]
    pip = ["venv/bin/pip", "install", "--quiet", "--constraint", "constraints.txt"]
    subprocess.run([*clean, *pip, ".[duckdb,postgres]"], cwd=folder, check=True)
    return [*clean, str(folder / "venv/bin/onward")]


def _start(project, id, trouble):
    inputs = "--input", f"week={id}", "--input", f"trouble={trouble}"
    return project.start("run", "orders", "--id", id, *inputs)


def _hold(project, id):
    project.write("hold-held", "")
    engine = _start(project, id, "held")
    until(lambda: any(line.startswith(id) for line in project.lines("charges")))
    return engine


def _live_through_everything(project):
    assert _start(project, "pruned", "none").code == 0
    project.api.prune(older_than="0")
    project.write("fail-failure", "")
    for id, trouble, code in [("done", "none", 0), ("bad", "failure", 1), ("ask", "approval", 3)]:
        assert _start(project, id, trouble).code == code
    project.api.run("orders", {"week": "queued"}, id="queued", detach=True)
    project.api.assets.reconcile()
    project.api.assets.halt(["report"], reason="for the record")
    project.token("viewer")
    _hold(project, "doubt").kill_everything()
    project.api.recover()
    before = everything_in(project)
    # Last, since any command would take in the receipt that this leaves in a journal.
    engine = _hold(project, "unheard")
    (keeper,) = psutil.Process(engine.process.pid).children()
    engine.kill_engine()
    (project.folder / "hold-held").unlink()
    until(lambda: not is_alive(keeper.pid))
    return before


def _live_through_a_week(project):
    project.write("fail", "")
    for name, code in [("bill", 3), ("order", 1), ("await", 3)]:
        project.cli("run", name, "--id", name, code=code)
    project.api.send("await", "paid", "tx-1", key="tx-1")
    project.api.run("nightly", id="tick", at="2026-03-01T02:00")
    project.api.pause("nightly", reason="for the record")
    project.write("hold-2", "")
    engine = project.start("run", "poll", "--id", "poll")
    until(lambda: "page 2" in project.lines("charges"))
    engine.kill_everything()
    project.api.recover()
    return everything_in(project)


def keep(name, source, live):
    os.environ["LOGNAME"] = "operator"
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(RELEASES / source, folder, dirs_exist_ok=True)
        read = live(Scratch(folder))
        with closing(apsw.Connection(f"{folder}/state/ledger.db")) as ledger:
            ledger.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        ignored = shutil.ignore_patterns(".gitignore", "*-engines", "*.spares", "*-wal", "*-shm")
        shutil.copytree(f"{folder}/state", RELEASES / name / "state", ignore=ignored)
        shutil.copy(f"{folder}/charges", RELEASES / name)
    (RELEASES / name / "read.json").write_text(json.dumps(read) + "\n")


if __name__ == "__main__":
    keep(sys.argv[1], "project", _live_through_everything)
    keep(f"{sys.argv[1]}-week", "week", _live_through_a_week)
