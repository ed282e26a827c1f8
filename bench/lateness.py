"""How late a server's ticks and webhooks are, while something else goes on in it.

with scratch(PROBE_FILES | others) as folder, serving(folder) as server:
    with lateness(folder, server.address) as late:
        ...
    is_met = late.report("While …")
"""

import json
import os
import re
import threading
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime

import psutil

from bench.tools import ONWARD, report, until

SECRET = "sesame"
HOOK = {"webhook": {"secretEnv": "PROBE_SECRET"}}
LIMIT_SECONDS = 1
_HOOK_PAUSE_SECONDS = 0.2


def _probe(name, trigger, due):
    """A workflow whose step notes when it was due, and when it really ran."""
    note = {"id": "note", "run": f'echo "$DUE $(date +%s.%N)" >> {name}', "env": {"DUE": due}}
    return json.dumps({"name": name, "triggers": [trigger], "steps": [note]})


PROBE_FILES = {
    "workflows/ticks.yaml": _probe(
        "ticks", {"schedule": "* * * * * *", "overlap": "allow"}, "{{ trigger.scheduledAt }}"
    ),
    "workflows/hooks.yaml": _probe("hooks", HOOK, "{{ trigger.body.sent }}"),
}


@contextmanager
def serving(folder, env=None, **options):
    """Yields a server's process, with its `address`."""
    log, env = folder / "server.log", os.environ | {"PROBE_SECRET": SECRET} | (env or {})
    serve = [*ONWARD, "serve", "--port", "0"]
    with (
        log.open("w") as out,
        psutil.Popen(serve, cwd=folder, env=env, stdout=out, stderr=out, **options) as server,
    ):
        try:
            until(lambda: " at http" in log.read_text() or server.poll() is not None, 0.05)
            server.address = re.search(r" at (http\S+)", log.read_text())[1]
            yield server
        finally:
            if server.poll() is None:
                server.terminate()


@dataclass
class Lateness:
    """Seconds from when each was due, or sent, until its step ran."""

    ticks: list = field(default_factory=list)
    hooks: list = field(default_factory=list)

    def report(self, work):
        tick, hook = max(self.ticks), max(self.hooks)
        figures = (
            f"of {len(self.ticks)} ticks {tick:.2f} s, of {len(self.hooks)} hooks {hook:.2f} s"
        )
        return report(work, f"latest {figures}", max(tick, hook) <= LIMIT_SECONDS)


@contextmanager
def lateness(folder, address):
    """Sends five webhooks a second. What it yields is filled in when the block ends."""
    late, sent, done = Lateness(), [], threading.Event()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def send(at):
        body, headers = json.dumps({"sent": at}).encode(), {"Authorization": f"Bearer {SECRET}"}
        opener.open(urllib.request.Request(f"{address}/hooks/hooks", body, headers)).read()

    def keep_sending():
        while not done.wait(_HOOK_PAUSE_SECONDS):
            sent.append(time.time())
            send(sent[-1])

    send(0)  # the first request loads the web stack
    until(lambda: any(ran - due < 0.5 for due, ran in _runs(folder, "ticks").items()), 0.1)
    began, sender = time.time(), threading.Thread(target=keep_sending)
    sender.start()
    try:
        yield late
    finally:
        done.set()
        sender.join()
    ticks = range(int(began) + 1, int(time.time()) + 2)
    for name, dues, found in (("ticks", ticks, late.ticks), ("hooks", sent, late.hooks)):
        found += _delays(folder, name, dues)


def _delays(folder, name, dues):
    """One that has not run half a minute after the last was due counts as that late, at least."""
    deadline = time.time() + 30
    until(lambda: _runs(folder, name).keys() >= set(dues) or time.time() > deadline, 0.1)
    runs = _runs(folder, name)
    return [runs.get(due, time.time()) - due for due in dues]


def _runs(folder, name):
    lines = (folder / name).read_text().splitlines() if (folder / name).exists() else []
    return {_seconds(due): float(ran) for due, ran in map(str.split, lines)}


def _seconds(time):
    return datetime.fromisoformat(time).timestamp() if "T" in time else float(time)
