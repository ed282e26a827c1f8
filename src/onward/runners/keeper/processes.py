"""Finding and ending all the processes of a step, wherever they have wandered."""

import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from onward.core.backoff import backoff

if TYPE_CHECKING:
    import psutil

MARK = "ONWARD_MARK"
GRACE_SECONDS = 5.0


class SessionLeader(NamedTuple):
    """The process that a keeper started for an attempt, at the head of its own session."""

    pid: int
    started_at: float
    mark: str


def end_processes(
    marks: Collection[str], leaders: Collection[SessionLeader] = (), grace_seconds: float = 0
) -> bool:
    """Returns whether there were any, once they are gone. With a grace, SIGTERM comes first."""
    marks = {*marks, *(leader.mark for leader in leaders)}
    kill_at = time.monotonic() + grace_seconds
    asked: set[psutil.Process] = set()
    known: set[psutil.Process] = set()
    rounds = 0
    while known := _find(marks, leaders, known):
        is_late = time.monotonic() >= kill_at
        # What a step starts to clean up after its SIGTERM is left alone until the grace is over.
        for process in known if is_late or not asked else ():
            _send(process, signal.SIGKILL if is_late else signal.SIGTERM)
            asked.add(process)
        rounds += 1
        time.sleep(backoff(rounds, 0.002, 0.05))
    return bool(asked)


def _send(process: "psutil.Process", number: int) -> None:
    import psutil

    with suppress(psutil.Error):
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)


def _find(
    marks: set[str], leaders: Collection[SessionLeader], known: "set[psutil.Process]"
) -> "set[psutil.Process]":
    """Finds the marked processes, the leaders, and all in their sessions or descended from them.

    A step can clear its environment, leave its session or lose its parent; it is lost only if it
    does all three. A pid alone proves nothing, so a leader must also have the right start time.
    """
    import psutil

    started_at = {leader.pid: leader.started_at for leader in leaders}
    relatives: dict[int, list[psutil.Process]] = {}
    sessions: dict[int, int] = {}
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            # The system rounds its boot time down, so a start time reads up to a second early.
            is_leader = pid in started_at and -2 < process.create_time() - started_at[pid] < 0.1
            if _is_gone(process):
                # An unreaped leader still vouches for its session.
                found += [process] * is_leader
                sessions[pid] = pid
                continue
            os.kill(pid, 0)  # one that cannot be signalled would be waited for without end
            sessions[pid] = os.getsid(pid)
            for elder in {process.ppid(), sessions[pid]}:
                relatives.setdefault(elder, []).append(process)
            if is_leader or process in known or process.environ().get(MARK) in marks:
                found.append(process)
    ours = set(found)
    for process in found:
        for relative in relatives.pop(process.pid, []) + relatives.pop(sessions[process.pid], []):
            if relative not in ours:
                ours.add(relative)
                found.append(relative)
    return {process for process in ours if process.pid != os.getpid() and not _is_gone(process)}


def _is_gone(process: "psutil.Process") -> bool:
    import psutil

    try:
        # A process whose first thread has ended shows as a zombie while the others still run.
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.Error:
        return True
