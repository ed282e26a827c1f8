"""A project whose assets are built in batches by a few lines of Python, with no dbt to start.

Run as a script, it is `onward` with those assets. Each build notes itself in `effects`.
"""

import json
import math
import sys
from pathlib import Path

from onward.runners.keeper.fence import write_term

BUILDER = """\
import json, os, time

def run(parts):
    names = [part["name"] for part in parts]
    for index, part in enumerate(parts):
        after = [names.index(name) for name in part["after"] if name in names]
        print(json.dumps({"part": index, "after": after}))
    while os.path.exists("silence"):
        time.sleep(0.02)
    for index, part in enumerate(parts):
        name = part["name"]
        print(json.dumps({"part": index, "is_busy": True}))
        print(json.dumps({"part": index, "log": "begun"}))
        with open(f"pids-x-{name}", "w") as pid:
            print(os.getpid(), file=pid)
        with open("effects", "a") as effects:
            print(name, file=effects)
        while os.path.exists(f"hold-{name}"):
            time.sleep(0.02)
        print(json.dumps({"part": index, "end": {"outcome": "completed", "output": '""'}}))
"""


class Batched:
    def __init__(self, project, monkeypatch):
        self.project = project
        project.write("builder.py", BUILDER)
        project.write("resources/none.yaml", "")
        monkeypatch.setattr("harness.ONWARD", [sys.executable, __file__])
        monkeypatch.setattr("harness.can_fork", lambda: False)

    def declare(self, **upstreams):
        self.project.write("models.json", json.dumps(upstreams))

    def run_into(self, name, *command):
        """Starts an engine, and returns it once the keeper has heard that this one is begun."""
        from harness import until

        engine = self.project.run_into(name, command=command or ("assets", "reconcile"))
        (sync,) = self.project.query("SELECT sync FROM assets WHERE name = ?", name)[0]
        (uid,) = self.project.query("SELECT uid FROM executions WHERE id = ?", sync)[0]
        until(lambda: list(self.project.folder.glob(f".onward/**/*{uid}*/logs/**/*.log")))
        return engine

    def set_lease(self, term, *, is_held):
        write_term(str(self.project.folder / "lease"), term, math.inf if is_held else 0)

    def failures(self):
        return dict(self.project.query("SELECT name, failures FROM assets WHERE failures > 0"))

    def ready(self):
        return {name for (name,) in self.project.query("SELECT name FROM assets WHERE ready")}

    def notified(self):
        return {subject for (subject,) in self.project.query("SELECT subject FROM notifications")}

    def left_out(self):
        rows = self.project.query("SELECT asset FROM executions WHERE reason = 'left_out'")
        return {name for (name,) in rows}


def _graph(_):
    from onward.core.attempts import Job
    from onward.definitions.assets.graph import Asks, Asset, Check, Entry, Graph, Stage, Sync

    assets, timeout = [], 1 if Path("silence").exists() else 600
    for name, after in json.loads(Path("models.json").read_text()).items():
        recipe = "sum+edited" if Path(f"edited-{name}").exists() else "sum+1"
        arguments = {"name": name, "after": after}
        part = json.dumps({"call": "builder:run", "arguments": arguments, "together": "all"})
        sync = Sync("build", [Stage("run", ["build", name], {}, timeout, part)], together="all")
        job = Job(argv=["grep", "-qsx", name, "effects"])
        entry = Entry([Check("exists", job, Asks.EXIT_CODE, 60, is_prerequisite=True)], sync)
        assets.append(Asset(name, after, entries=[entry], origin="all", recipe=recipe))
    return Graph(assets)


def _under_lease(assign):
    """Gives each sync the lease in the file `lease`, if there is one."""

    def fenced(runner, launch, fence=()):
        if (lease := Path("lease").absolute()).exists() and not launch.is_check:
            fence = str(lease), lease.read_text().split()[0]
        return assign(runner, launch, fence)

    return fenced


if __name__ == "__main__":
    from onward.__main__ import main
    from onward.engine.workspace import GraphSource
    from onward.runners.local import LocalRunner

    GraphSource.load, LocalRunner.assign = _graph, _under_lease(LocalRunner.assign)
    main()
