"""Converging and restarting, on the same resource files as Nagi."""

import json
import os
import signal
import statistics
import subprocess
import time
from contextlib import suppress

import psutil
import yaml

from bench.tools import ONWARD, peer, report, scratch

NAGI = "nagi-cli==0.0.2"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def _resource(kind, name, spec):
    return {
        "apiVersion": "nagi.io/v1alpha1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }


def _asset(name, upstreams):
    entry = {"conditions": "there", "sync": "make"}
    return _resource("Asset", name, {"upstreams": upstreams, "onDrift": [entry]})


def _files(count):
    file = "out/{{ asset.name }}"
    resources = [
        _resource(
            "Conditions",
            "there",
            [{"name": "file", "type": "Command", "run": ["test", "-f", file]}],
        ),
        _resource("Sync", "make", {"run": {"type": "Command", "args": ["touch", file]}}),
        *(_asset(f"a{n}", [f"a{n - 1}"] if n % 10 else []) for n in range(count)),
    ]
    return {"resources/all.yaml": yaml.safe_dump_all(resources), "out/.keep": "", "state/.keep": ""}


def _serve_until(argv, folder, files, *, is_last):
    """Seconds from the start of a server until it has made that many files, and its peak in MB."""
    began = time.perf_counter()
    with psutil.Popen(argv, cwd=folder, **QUIET) as server:
        peak = 0
        while len(os.listdir(folder / "out")) <= files:
            if server.poll() is not None:
                raise SystemExit(f"{argv} exited with {server.returncode}")
            peak = max(peak, server.memory_info().rss / 1e6)
            time.sleep(0.05)
        seconds = time.perf_counter() - began
        time.sleep(2)  # for the last evaluations, which are not timed
        # Only SIGINT has Nagi save its state, which takes minutes.
        for process in [server, *server.children(recursive=True)] if is_last else [server]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL if is_last else signal.SIGINT)
    return seconds, peak


def _converge_and_restart(argv, count):
    with scratch(_files(count)) as folder:
        (folder / "nagi.yaml").write_text(json.dumps({"nagiDir": str(folder / "state")}))
        converging, _ = _serve_until(argv, folder, count, is_last=False)
        # One new asset shows when the restarted server has got as far as working.
        (folder / "resources/new.yaml").write_text(yaml.safe_dump(_asset("new", [])))
        return converging, *_serve_until(argv, folder, count + 1, is_last=True)


def _compare(work, ours, theirs, target):
    figures = f"{ours:.1f} s, Nagi {theirs:.1f} s: ratio {ours / theirs:.2f}"
    return report(work, figures, ours <= target * theirs)


def assets():
    onward, nagi = [*ONWARD, "serve", "--port", "0"], [peer(NAGI) / "nagi", "serve"]
    few = _converge_and_restart(onward, 500)[0]
    # Before and after, since one run of Nagi takes as long as many of Onward.
    before, theirs, after = (_converge_and_restart(argv, 5000) for argv in (onward, nagi, onward))
    converging, restarting, megabytes = map(statistics.mean, zip(before, after, strict=True))
    memory = f"{megabytes:.0f} MB, Nagi {theirs[2]:.0f} MB"
    growth = f"{few:.1f} s: ratio {converging / few:.1f}"
    met = [
        _compare("Converge 5,000 assets", converging, theirs[0], 0.15),
        _compare("Restart with 5,000 Ready assets", restarting, theirs[1], 0.2),
        report("The server's memory in that restart", memory, megabytes < 150),
        report("Converge 500 assets", growth, converging <= 12 * few),
    ]
    return all(met)
