"""Stopping and ending the processes that carry an ordeal's tag, and no others."""

import signal
from contextlib import suppress
from pathlib import Path

import psutil
from harness import kill, processes_tagged, send, until


def freeze(tag):
    """Returns once none can run on, or is still in a call to the system."""
    signalled = set()

    def are_still():
        moving = [process for process in processes_tagged(tag) if not _has_stopped(process)]
        send(moving, signal.SIGSTOP)
        for process in signalled.intersection(moving):
            with suppress(psutil.NoSuchProcess):
                # In a vfork, a parent cannot stop until its child has gone on to exec.
                send([c for c in process.children() if c.exe() == process.exe()], signal.SIGCONT)
        signalled.update(moving)
        return not moving

    until(are_still, "processes to stop")


def kill_all(tag):
    while processes := processes_tagged(tag):
        kill(processes)


def _has_stopped(process):
    try:
        threads = [file.read_text() for file in Path(f"/proc/{process.pid}/task").glob("*/stat")]
    except OSError:
        return False  # one ended just now
    return all(stat.rpartition(")")[2].split()[0] in "TZ" for stat in threads)
