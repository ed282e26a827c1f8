"""The keeper's main loop: a thread for each running attempt, until its engine is gone."""

import json
import os
import queue
import resource
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

from onward.core.attempts import AttemptNumber, Job, Kind, Launch, Outcome, Receipt
from onward.core.paths import KeeperFiles
from onward.runners.keeper.attempt import AttemptRun
from onward.runners.keeper.check import CheckRun
from onward.runners.keeper.processes import end_processes
from onward.runners.keeper.shared import KeeperState

_DESCRIPTORS_PER_ATTEMPT = 10


class Keeper:
    """Runs each launch that its engine sends, and journals the receipt, even with no engine."""

    def __init__(self, shared: KeeperState, engine: socket.socket) -> None:
        self._shared = shared
        self._engine = engine
        self._launches: queue.SimpleQueue[Launch | None] = queue.SimpleQueue()
        self._running: set[str] = set()
        self._threads: list[threading.Thread] = []
        self._idle_threads = threading.Semaphore(0)
        self._sending = threading.Lock()

    def serve(self) -> None:
        with suppress(OSError), self._engine.makefile("rb") as requests:
            for line in requests:
                if line.endswith(b"\n"):  # an engine can die in the middle of one
                    self._accept(_launch_from(line))
        self._shared.has_engine = False
        with suppress(OSError):
            self._shared.journal.closed(list(self._running))
        for _ in self._threads:
            self._launches.put(None)
        for thread in self._threads:
            while thread.is_alive():
                thread.join(0.05)  # signal handlers run only between waits

    def _accept(self, launch: Launch) -> None:
        self._running.add(launch.attempt)
        for name, needs in launch.needs.items():
            self._shared.needs.setdefault(name, needs)
        if not self._idle_threads.acquire(blocking=False):
            _allow_descriptors(_DESCRIPTORS_PER_ATTEMPT * (len(self._threads) + 16))
            self._threads.append(threading.Thread(target=self._work, daemon=True))
            self._threads[-1].start()
        self._launches.put(launch)

    def _work(self) -> None:
        while launch := self._launches.get():
            attempt = _run_for(launch)(launch, self._shared)
            try:
                receipt = attempt.run()
            except Exception as error:
                end_processes([launch.attempt])
                cause = f"could not be watched to its end ({error!r})"
                receipt = Receipt(launch.attempt, Outcome.IN_DOUBT, time.time(), error=cause)
            if launch.freezes_at_end:
                signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)
            self._hand_in(launch, receipt)
            attempt.tidy(receipt)
            self._idle_threads.release()

    def _hand_in(self, launch: Launch, receipt: Receipt) -> None:
        """Returns once it is safe. It is flushed while the engine commits it, not before that."""
        journal, entry = self._shared.journal, None
        if not launch.is_check:
            with suppress(OSError):
                entry = journal.add_receipt(receipt)
        if launch.is_check or entry:
            self._running.discard(launch.attempt)
        with self._sending, suppress(OSError):
            self._engine.sendall(json.dumps(receipt._asdict()).encode() + b"\n")
        # On a full disk the engine has been told, but it may die before it can write either.
        while not launch.is_check:
            with suppress(OSError):
                journal.flush_up_to(entry or journal.add_receipt(receipt))
                break
            entry = None  # after a failed flush, the system may have dropped it
            if not os.path.exists(self._shared.files.journal):
                break
            time.sleep(0.5)
        self._running.discard(launch.attempt)


def _launch_from(line: bytes) -> Launch:
    launch = Launch(*json.loads(line))
    kind, nth = launch.number
    return launch._replace(number=AttemptNumber(Kind(kind), nth), job=Job(*launch.job))


def _run_for(launch: Launch) -> type[AttemptRun]:
    if launch.is_check:
        return CheckRun
    if not launch.bucket:
        return AttemptRun
    from onward.runners.keeper.bucket_attempt import BucketAttemptRun

    return BucketAttemptRun


def _allow_descriptors(count: int) -> None:
    """Steps inherit the limit, so it is raised only as far as it has to be."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard)
            )


def main(project: str, state: str, folder: str, keeper: str, journal: str, engine: str) -> None:
    shared = KeeperState(project, state, KeeperFiles(folder, keeper), int(journal))
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, shared.note_signal)
    Keeper(shared, socket.socket(fileno=int(engine))).serve()
    os._exit(0)  # idle interpreters leave when their channels close


if __name__ == "__main__":
    main(*sys.argv[1:])
