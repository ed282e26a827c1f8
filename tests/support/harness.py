"""A scratch project with real processes. Effects are counted in files, outside Onward."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
import uuid
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
import yaml
from forking import Forked, can_fork

import onward
from onward.ledger.backends import connect

ONWARD = [sys.executable, "-m", "onward"]
PATIENCE_SECONDS = 90

_forked = defaultdict(list)  # by tag, which the system does not show for a fork

# It notes its effect and any earlier attempt that still lives, waits while held, and fails if told.
STEP_SCRIPT = """\
#!/bin/sh
name=$(echo "$ONWARD_STEP_ID" | tr / .)
for pid in $(cat "pids-$ONWARD_EXECUTION_ID-$name" 2>/dev/null); do
  ps -o stat= -p "$pid" | grep -qv Z && echo "$ONWARD_STEP_ID" >> overlaps
done
echo $$ >> "pids-$ONWARD_EXECUTION_ID-$name"
echo "$ONWARD_IDEMPOTENCY_KEY" >> "keys-$name"
echo "$ONWARD_STEP_ID" >> effects
while [ -e "hold-$name" ]; do sleep 0.02; done
[ -e "fail-$name" ] && exit 7
echo "$name-$ONWARD_ATTEMPT"
"""


def until(condition, what="a condition"):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def mostly_long(cases, quick=1):
    """Parameters of which `make test` takes the first few, and `make torture` the rest."""
    rest = [case if isinstance(case, tuple) else (case,) for case in cases[quick:]]
    return [*cases[:quick], *(pytest.param(*case, marks=pytest.mark.long) for case in rest)]


def is_alive(pid):
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def step(id, **keys):
    return {"id": id, "run": ["./step"], **keys}


def module(id, name, **keys):
    return {"id": id, "type": "sub_workflow", "module": name, **keys}


def approval(id, **keys):
    return {"id": id, "type": "manual_approval", **keys}


def resuming(policy="RESUME_FROM_LAST_INCOMPLETE", **keys):
    return {"autoResumeOnRestart": True, "policy": policy, **keys}


class Started:
    """A command in the background."""

    def __init__(self, scratch, words, **options):
        if words[:1] == ("serve",) and "--port" not in words:
            words = (*words, "--port", "0")
        stem = scratch.folder / f"command-{uuid.uuid4().hex}"
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            if can_fork() and not options:
                self.process = Forked(words, scratch.folder, self._out, self._err)
                _forked[os.environ.get("TEST_TAG")].append(self.process)
                return
            self.process = subprocess.Popen(
                [*ONWARD, *words],
                cwd=scratch.folder,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                **options,
            )

    @property
    def stdout(self):
        return self._out.read_text(errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def code(self):
        code = self.process.wait(PATIENCE_SECONDS)
        assert "Traceback" not in self.stderr, self.stderr
        return code

    @property
    def address(self):
        """Of a server."""
        return until(lambda: re.search(r" at (http\S+)\n", self.stderr), "the server")[1]

    def keeper(self):
        (keeper,) = psutil.Process(self.process.pid).children()
        return keeper

    def send(self, number):
        self.process.send_signal(number)

    def kill_engine(self):
        self.process.kill()
        self.process.wait()

    def kill_engine_and_keeper(self):
        keeper = self.keeper()
        keeper.suspend()
        self.kill_engine()
        kill([keeper])

    def kill_everything(self):
        engine = psutil.Process(self.process.pid)
        frozen = []
        while fresh := [p for p in (engine, *engine.children(recursive=True)) if p not in frozen]:
            frozen += fresh
            send(fresh, signal.SIGSTOP)
        kill(frozen)
        self.process.wait()


def send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def kill(processes):
    send(processes, signal.SIGKILL)
    until(lambda: not any(is_alive(process.pid) for process in processes), "processes to die")


class Scratch:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.api = onward.Project(folder)
        self.write("step", STEP_SCRIPT).chmod(0o755)

    def write(self, name, text):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        return file

    def workflow(self, *steps, name="flow", **keys):
        document = {"name": name, **keys, "steps": list(steps)}
        return self.write(f"workflows/{name}.yaml", yaml.safe_dump(document, sort_keys=False))

    def start(self, *words, **options):
        return Started(self, words, **options)

    def cli(self, *words, code=0, **options):
        command = self.start(*words, **options)
        assert command.code == code, command.stderr
        return command

    def lines(self, name):
        file = self.folder / name
        return file.read_text().splitlines() if file.exists() else []

    @property
    def effects(self):
        return self.lines("effects")

    def flag(self, kind, path):
        return self.folder / f"{kind}-{path.replace('/', '.')}"

    def hold(self, *paths):
        for path in paths:
            self.flag("hold", path).touch()

    def release(self, *paths):
        for path in paths:
            self.flag("hold", path).unlink()

    def wait_for(self, path, times=1):
        until(lambda: self.effects.count(path) >= times, f"start {times} of {path}")

    def pid_of(self, path, id="x"):
        return int(self.flag(f"pids-{id}", path).read_text().split()[-1])

    def run_into(self, *paths, command=("run", "flow", "--id", "x")):
        """Starts an engine, and returns it once it is in the middle of those steps."""
        before = self.effects
        self.hold(*paths)
        engine = self.start(*command)
        for path in paths:
            self.wait_for(path, before.count(path) + 1)
        return engine

    def crash_in(self, *paths, **options):
        self.run_into(*paths, **options).kill_everything()
        self.release(*paths)

    def serve(self, *words, **options):
        server = self.start("serve", *words, **options)
        assert server.address
        return server

    def token(self, role="admin", name=None):
        return self.cli("tokens", "create", name or f"{role}-token", "--role", role).stdout.strip()

    def reach(self, status, id="x"):
        until(lambda: any(e.id == id and e.status == status for e in self.api.list()), status)
        return self.api.show(id)

    def statuses(self, id="x"):
        return {step.id: step.status for step in self.api.show(id).steps}

    def query(self, sql, *values):
        """Of the ledger, whichever database it is in."""
        address = os.environ.get("ONWARD_DATABASE_URL") or f"{self.folder}/.onward/ledger.db"
        with closing(connect(address, 60)) as database:
            return (database.rows if sql.startswith("SELECT") else database.run)(sql, values)

    def events(self, type, id="x"):
        return self.api.audit(type=type, execution=id)


def processes_tagged(tag):
    """Those that a test started, however they have detached themselves."""
    found, forked = [], {process.pid for process in _forked[tag] if process.poll() is None}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_tagged = process.pid in forked or process.environ().get("TEST_TAG") == tag
            if is_tagged and process.pid != os.getpid():
                found.append(process)
    return found
