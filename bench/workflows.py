"""The cost of a durable step, and of a start."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from unittest.mock import patch

from bench import dbos
from bench.queues import crowd_seconds
from bench.tools import HERE, ONWARD, alternate, peak_megabytes, report, scratch

STEPS = 200
BODIES = {"python": {"type": "python", "call": "jobs:nothing"}, "command": {"run": ["/bin/true"]}}


def files_of(kind, count):
    steps = [{"id": f"s{n}", **BODIES[kind]} for n in range(count)]
    workflow = json.dumps({"name": "chain", "steps": steps})
    return {"workflows/chain.yaml": workflow, "jobs.py": "def nothing(): pass"}


def floors():
    def each(action):
        began = time.perf_counter()
        for _ in range(STEPS):
            action()
        return (time.perf_counter() - began) * 1000 / STEPS

    with scratch() as folder, open(folder / "file", "ab", buffering=0) as file:
        flush, spawn = alternate(
            lambda: each(lambda: (file.write(b"x" * 200), os.fsync(file.fileno()))),
            lambda: each(lambda: subprocess.run(["/bin/true"], check=True)),
        )
    return report("This machine", f"a flushed write {flush:.2f} ms, a spawn {spawn:.2f} ms")


def chains():
    met = True
    with dbos.setups() as setups:
        for kind, work, target in [("python", "no-op Python", 0.6), ("command", "/bin/true", 0.75)]:
            peers = [partial(dbos.warm_seconds, setup, kind, 1, STEPS) for setup in setups]
            seconds = alternate(partial(chain_seconds, kind, STEPS), *peers, rounds=5)
            ours, *others = (each * 1000 / STEPS for each in seconds)
            theirs, setup = dbos.best(others)
            figures = f"{ours:.2f} ms, DBOS {theirs:.2f} ms ({setup}): ratio {ours / theirs:.2f}"
            met &= report(f"Chain of {STEPS} {work} steps", figures, ours <= target * theirs)
    return met


def chain_seconds(kind, count):
    with scratch(files_of(kind, count)) as folder:
        argv = [sys.executable, HERE / "programs/onward_chain.py"]
        return float(subprocess.check_output(argv, cwd=folder))


def growth():
    sizes = (partial(chain_seconds, "python", count) for count in (STEPS, STEPS * 10))
    short, long = alternate(*sizes, rounds=3)
    figures = f"{long:.2f} s, against {short:.2f} s for {STEPS}: ratio {long / short:.1f}"
    return report(f"Chain of {STEPS * 10:,} steps", figures, long <= 12 * short)


def crowds(workflows=300, steps=5):
    def our_seconds(new_url=None):
        env = {"ONWARD_DATABASE_URL": new_url()} if new_url else {}
        with scratch(files_of("python", steps)) as folder, patch.dict(os.environ, env):
            return crowd_seconds(folder, "chain", workflows)

    with dbos.setups() as setups:
        peers = [partial(dbos.warm_seconds, setup, "python", workflows, steps) for setup in setups]
        on_sqlite, on_postgres, *others = alternate(
            our_seconds, partial(our_seconds, setups[-1]), *peers, rounds=3
        )
    (theirs, setup), total, met = dbos.best(others), workflows * steps, True
    for work, ours, target in [
        (f"{workflows} workflows of {steps} steps at once", on_sqlite, 2.5),
        ("The same, with Onward on PostgreSQL", on_postgres, 1.5),
    ]:
        rates = f"{total / ours:,.0f} steps a second, DBOS {total / theirs:,.0f} ({setup})"
        met &= report(work, f"{rates}: ratio {theirs / ours:.2f}", theirs / ours >= target)
    return met


def starts():
    with dbos.setups() as setups, scratch(files_of("python", 1)) as folder:
        peers = [partial(dbos.cold_seconds, setup()) for setup in setups]
        ours, *others = alternate(partial(run_seconds, folder, "chain"), *peers)
    theirs, setup = dbos.best(others)
    figures = f"{ours:.2f} s, DBOS {theirs:.2f} s ({setup}): ratio {ours / theirs:.2f}"
    return report("Process start to one finished step", figures, ours <= 0.55 * theirs)


def run_seconds(folder, workflow):
    began = time.perf_counter()
    subprocess.run([*ONWARD, "run", workflow], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def logs():
    flood = {"id": "flood", "run": "head -c 1000000000 /dev/zero | tr '\\0' '\\377'"}
    with scratch({"workflows/w.yaml": json.dumps({"name": "w", "steps": [flood]})}) as folder:
        running = peak_megabytes([*ONWARD, "run", "w", "--id", "x"], folder)
        size = sum(log.stat().st_size for log in folder.rglob("*.log"))
        reading = peak_megabytes([*ONWARD, "logs", "x"], folder)
    figures = f"engine and keeper {running:.0f} MB, `logs` {reading:.0f} MB"
    return report("A step prints 1 GB", figures, max(running, reading) < 150 and size == 10**9)
