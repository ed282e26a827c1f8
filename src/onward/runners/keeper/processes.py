"""Finding and ending all the processes of a step, wherever they have wandered."""

import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from onward.core.backoff import backoff
from onward.core.disk import identity_of
from onward.runners.keeper.spawn import MARK

if TYPE_CHECKING:
    import psutil

KEEPER = "onward.runners.keeper"
GRACE_SECONDS = 5.0


class SessionLeader(NamedTuple):
    """The process that a keeper started for an attempt, at the head of its own session."""

    pid: int
    started_at: float
    mark: str


class Quarry(NamedTuple):
    """The processes of some attempts, as far as they work for one state folder.

    A copy of a project has the same attempts, so a process's mark also names its state folder.
    """

    state_dir: str
    attempts: Collection[str]
    leaders: Collection[SessionLeader] = ()

    @property
    def marks(self) -> set[str]:
        identity = identity_of(self.state_dir)
        marks = {process_mark(attempt, identity) for attempt in self.attempts}
        return marks | {*self.attempts, *(leader.mark for leader in self.leaders)}


def process_mark(attempt: str, state_identity: str) -> str:
    """Returns the value of ONWARD_MARK, by which an attempt's processes are found."""
    return f"{attempt}@{state_identity}"


def end_processes(quarry: Quarry, grace_seconds: float = 0) -> bool:
    """Returns whether there were any, once they are gone. With a grace, SIGTERM comes first."""
    hunt = Hunt(quarry, grace_seconds)
    while pause := hunt.go_round():
        time.sleep(pause)
    return hunt.has_found


class Hunt:
    def __init__(self, quarry: Quarry, grace_seconds: float) -> None:
        self.has_found = False
        self.kill_at = time.monotonic() + grace_seconds
        self._quarry = quarry
        self._known: set[psutil.Process] = set()
        self._rounds = 0

    def go_round(self) -> float:
        """Signals those that are due for it. Returns how long to pause, or 0 if all are gone."""
        self._known = _find(self._quarry, self._known)
        if not self._known:
            return 0
        is_late = time.monotonic() >= self.kill_at
        # What a step starts to clean up after its SIGTERM is left alone until the grace is over.
        for process in self._known if is_late or not self.has_found else ():
            _send(process, signal.SIGKILL if is_late else signal.SIGTERM)
        self.has_found = True
        self._rounds += 1
        return backoff(self._rounds, 0.002, 0.05)


def is_frozen_keeper(pid: int) -> bool:
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return process.status() == psutil.STATUS_STOPPED and KEEPER in process.cmdline()
    return False


def _send(process: "psutil.Process", number: int) -> None:
    import psutil

    with suppress(psutil.Error):
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)


def _find(quarry: Quarry, known: "set[psutil.Process]") -> "set[psutil.Process]":
    """Finds the marked processes, the leaders, and all in their sessions or descended from them.

    A step can clear its environment, leave its session or lose its parent; it is lost only if it
    does all three. A pid alone proves nothing, so a leader must also have the right start time.
    """
    import psutil

    marks, started_at = quarry.marks, {leader.pid: leader.started_at for leader in quarry.leaders}
    legacy = {leader.pid for leader in quarry.leaders if "@" not in leader.mark}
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
            if process in known or (is_leader and pid not in legacy):
                found.append(process)
            elif is_leader or (mark := process.environ().get(MARK)) in marks:
                is_sure = not is_leader and "@" in (mark or "")
                if is_sure or not _works_elsewhere(process, quarry.state_dir):
                    found.append(process)
    ours = set(found)
    for process in found:
        for relative in relatives.pop(process.pid, []) + relatives.pop(sessions[process.pid], []):
            if relative not in ours:
                ours.add(relative)
                found.append(relative)
    return {process for process in ours if process.pid != os.getpid() and not _is_gone(process)}


def _works_elsewhere(process: "psutil.Process", state_dir: str) -> bool:
    """Tells whether it is another state folder's. An earlier release's mark does not say."""
    import psutil

    theirs = ""
    with suppress(psutil.Error):
        theirs = os.path.dirname(process.environ().get("ONWARD_OUTPUT", ""))
        if (words := psutil.Process(process.ppid()).cmdline())[3:4] == [KEEPER]:
            theirs = words[5]
    return identity_of(theirs) not in ("", identity_of(state_dir))


def _is_gone(process: "psutil.Process") -> bool:
    import psutil

    try:
        # A process whose first thread has ended shows as a zombie while the others still run.
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.Error:
        return True
