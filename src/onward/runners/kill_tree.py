"""Crashing an engine on purpose, with its keeper and steps, as the loss of a machine would."""

import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


@contextmanager
def crashable(
    argv: Sequence[str], project: Path, env: Mapping[str, str] | None = None
) -> Iterator["subprocess.Popen[bytes]"]:
    """Runs an engine, and kills all that is left of it afterwards."""
    process = subprocess.Popen(
        argv,
        cwd=project,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    relay = threading.Thread(target=_relay, args=[process])
    relay.start()
    try:
        yield process
    finally:
        if process.poll() is None:
            _kill_tree(psutil.Process(process.pid))
        process.wait()
        relay.join()


def has_frozen_child(process: "subprocess.Popen[bytes]") -> bool:
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process(process.pid).children()
        return any(child.status() == psutil.STATUS_STOPPED for child in children)
    return False


def _relay(process: "subprocess.Popen[bytes]") -> None:
    assert process.stdout
    with process.stdout, suppress(BrokenPipeError):
        for line in process.stdout:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()


def _kill_tree(root: psutil.Process) -> None:
    # All are frozen first, so that none lives to record the death of another.
    frozen: list[psutil.Process] = []
    with suppress(psutil.NoSuchProcess):
        while fresh := [p for p in (root, *root.children(recursive=True)) if p not in frozen]:
            frozen += fresh
            for process in fresh:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
    for process in frozen:
        with suppress(psutil.NoSuchProcess):
            process.kill()
