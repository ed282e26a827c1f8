"""The cost of a flow's calls, and of replaying them."""

import statistics
import subprocess
import sys
from functools import partial

from bench import dbos
from bench.tools import HERE, alternate, report, scratch

CALLS = 200


def _seconds(calls):
    """Of a first run, and of going on after that many finished calls."""
    with scratch() as folder:
        argv = [sys.executable, HERE / "programs/onward_flow.py", str(calls)]
        return [float(line) for line in subprocess.check_output(argv, cwd=folder).split()]


def flows():
    with dbos.setups() as setups:
        peers = [partial(dbos.warm_seconds, setup, "python", 1, CALLS) for setup in setups]
        ours, *others = alternate(lambda: _seconds(CALLS)[0], *peers, rounds=5)
    theirs, setup = dbos.best(others)
    rounds = [_seconds(10 * CALLS) for _ in range(3)]
    long, resuming = map(statistics.median, zip(*rounds, strict=True))
    beside = f"{ours:.2f} s, DBOS {theirs:.2f} s ({setup}): ratio {ours / theirs:.2f}"
    met = [
        report(f"A flow of {CALLS} calls", beside, ours <= 0.8 * theirs),
        report("Ten times as many", f"{long:.2f} s: ratio {long / ours:.1f}", long <= 12 * ours),
        report(
            "Resuming after those",
            f"{resuming:.2f} s: ratio {resuming / long:.2f}",
            resuming < long / 10,
        ),
    ]
    return all(met)
