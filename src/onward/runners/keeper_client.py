"""An engine's own keeper, and the socket between them."""

import json
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress

from onward.core.attempts import Kind, Launch, Receipt, Saying
from onward.core.disk import flush_parents
from onward.core.paths import KeeperFiles
from onward.runners.keeper.journal import JournalWriter, entry_in, receipt_from
from onward.runners.keeper_process import environment_for_steps, keeper_for
from onward.runners.liveness import locks

# A keeper's journal only grows, and its interpreters hold memory, so a keeper is replaced in time.
_MAX_RECEIPT_BYTES = 3_000_000
_MAX_IDLE_SECONDS = 300
_QUIET_SECONDS = 1  # after which it is asked for a sign of life
_ANSWER_SECONDS = 3

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class KeeperClient:
    """Starts one keeper, sends it launches, and knows which of them still owe a receipt.

    It never waits for the keeper, which may be frozen.
    """

    def __init__(self, project: str, state: str, folder: str, name: str) -> None:
        self.name = name
        self.awaited: dict[str, float] = {}
        """For each attempt, about when it times out."""
        self.bodies: set[str] = set()
        """Those of them that are flows' bodies, and so end when the socket closes."""
        self.heard: list[Saying] = []
        self.is_up = True
        self.is_stalled = False
        self.unsent = bytearray()
        self._unread = bytearray()
        self._needs_sent: set[str] = set()
        self._received_bytes = 0
        self._used_at = self._heard_at = time.monotonic()
        self._asked_at = math.inf
        path = KeeperFiles(folder, self.name).journal
        # Locked here and handed down, so that it never looks dead while it starts.
        journal = locks.hold(path)
        try:
            self._start(project, journal, json.dumps([state, folder, name]).encode())
            flush_parents(path, os.path.dirname(folder))
        finally:
            os.close(journal)

    def _start(self, project: str, journal: int, place: bytes) -> None:
        process = keeper_for(project)
        self.pid, self._socket = process.pid, socket.socket(fileno=process.socket)
        self._reaper = _reap(process.pid)
        with suppress(OSError):
            JournalWriter(journal).opened(process.pid)
        with suppress(ConnectionError):  # if it has died, `receive` finds out
            socket.send_fds(self._socket, [len(place).to_bytes(4)], [journal])
            self._socket.sendall(place)
        self._socket.setblocking(False)

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def is_worn(self) -> bool:
        is_idle = not self.awaited and time.monotonic() - self._used_at > _MAX_IDLE_SECONDS
        return not self.unsent and (is_idle or self._received_bytes > _MAX_RECEIPT_BYTES)

    def send(self, launches: Collection[Launch]) -> None:
        now, batches = time.monotonic(), [launch.batch for launch in launches if launch.batch]
        sizes = Counter(batches) if batches else {}
        for launch in launches:
            if launch.batch:
                launch = launch._replace(batch_size=sizes[launch.batch])
            attempt = launch.attempt
            self.awaited[attempt] = now + (launch.timeout_seconds or math.inf)
            self.unsent += f"{attempt} {_encode(self._with_new_needs(launch))}\n".encode()
            if launch.number.kind is Kind.BODY:
                self.bodies.add(attempt)
        self.send_more()

    def tell(self, sayings: Iterable[Saying]) -> None:
        self.unsent += "".join(f">{attempt} {text}\n" for attempt, text in sayings).encode()
        self.send_more()

    def send_more(self) -> None:
        """Sends as much as there is room for."""
        try:
            if self.unsent:
                del self.unsent[: self._socket.send(self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()  # if it has died, `receive` finds out

    def _with_new_needs(self, launch: Launch) -> Launch:
        """The keeper remembers each list, so the items of a loop need not each carry a long one."""
        if not launch.needs:
            return launch
        sent = self._needs_sent
        needs = {name: () if name in sent else listed for name, listed in launch.needs.items()}
        sent.update(needs)
        return launch._replace(needs=needs)

    def receive(self) -> list[Receipt]:
        """Returns the receipts that have come. Call it when there is something to read."""
        try:
            data = self._socket.recv(1 << 16)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        self.is_up, self.is_stalled = bool(data), False
        self._heard_at, self._asked_at = time.monotonic(), math.inf
        self._unread += data
        if b"\n" not in data:
            return []
        *lines, self._unread = self._unread.split(b"\n")
        receipts = []
        for line in filter(None, lines):
            if "says" in (entry := entry_in(line)):
                self.heard.append(Saying(entry["body"], entry["says"]))
                continue
            receipts.append(receipt := receipt_from(entry["receipt"]))
            self.bodies.discard(receipt.attempt)
            self._received_bytes += len(line)
            self.awaited.pop(receipt.attempt, None)
            self._used_at = self._heard_at
        return receipts

    def note_silence(self) -> None:
        """Call it when there is nothing to read. A frozen keeper is woken once a timeout is due."""
        now = time.monotonic()
        if self._asked_at == math.inf and now > self._heard_at + _QUIET_SECONDS:
            self._asked_at = now
            self.unsent += b"\n"
            self.send_more()
        self.is_stalled = now > self._asked_at + _ANSWER_SECONDS
        if self._asked_at < now and min(self.awaited.values(), default=math.inf) < now:
            self._wake()

    def _wake(self) -> None:
        with suppress(OSError):
            os.kill(self.pid, signal.SIGCONT)

    def close(self) -> None:
        """Lets go of the keeper, which exits when its last step has ended."""
        with suppress(OSError):
            self._socket.settimeout(_ANSWER_SECONDS)
            if self.unsent:
                self._socket.sendall(self.unsent)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        if self.awaited.keys() <= self.bodies and self._reaper:
            self._reaper.join(1)


def start_resending(journal: str) -> None:
    """Starts to finish a dead keeper's uploads, unless another process has just done so."""
    if (lock := locks.take(journal)) is None:
        return
    try:
        os.lseek(lock, 0, os.SEEK_END)
        module = "onward.runners.keeper.finish_uploads"
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, journal, str(lock)],
            env=environment_for_steps(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=lock,
            pass_fds=[lock],
            start_new_session=True,
        )
    finally:
        os.close(lock)
    with suppress(RuntimeError):
        threading.Thread(target=process.wait, daemon=True).start()


def _reap(pid: int) -> threading.Thread | None:
    """Returns the thread that waits for its end. With none to be had, it leaves a zombie."""

    def wait() -> None:
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)

    try:
        (thread := threading.Thread(target=wait, daemon=True)).start()
    except RuntimeError:
        return None
    return thread
