"""Peers' environments, scratch folders, and measuring."""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

HERE = Path(__file__).parent
PEERS = HERE / ".peers"
ONWARD = [sys.executable, "-m", "onward"]


def peer(requirement):
    """The bin folder of an environment that holds only that package."""
    folder = PEERS / requirement
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-qq", requirement], check=True)
        (folder / "ready").touch()
    return folder / "bin"


@contextmanager
def scratch(files=None):
    """Beside the checkout, since a temporary folder may be in memory, where a flush is free."""
    PEERS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=PEERS, ignore_cleanup_errors=True) as name:
        for path, text in (files or {}).items():
            Path(name, path).parent.mkdir(parents=True, exist_ok=True)
            Path(name, path).write_text(text)
        yield Path(name)


def alternate(*measures, rounds=7):
    """The median of each, taking turns so that a busy moment weighs on all alike."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def until(condition, pause_seconds):
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("the work was not done after ten minutes")
        time.sleep(pause_seconds)


def peak_megabytes(argv, folder, code=0):
    """The most that a command and its Python descendants held together."""
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    process = psutil.Popen(argv, cwd=folder, **quiet)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            ours = [p for p in process.children(recursive=True) if p.name().startswith("python")]
            peak = max(peak, sum(p.memory_info().rss for p in (process, *ours)))
        time.sleep(0.02)
    if process.returncode != code:
        raise SystemExit(f"{argv} exited with {process.returncode}")
    return peak / 1e6


def report(work, figures, is_met=None):
    verdict = {None: "", True: "met", False: "MISSED"}[is_met]
    print(f"{work:42} {figures:58} {verdict}".rstrip(), flush=True)
    return is_met is not False
