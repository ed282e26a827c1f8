"""An engine's own keeper, and the socket between them."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

from onward.core.attempts import Launch, Receipt
from onward.core.disk import flush_parents
from onward.core.paths import KeeperFiles
from onward.runners.keeper.journal import receipt_from
from onward.runners.keeper.processes import MARK
from onward.runners.liveness import locks

# A keeper's journal only grows, and its interpreters hold memory, so a keeper is replaced in time.
_MAX_RECEIPT_BYTES = 8_000_000
_MAX_IDLE_SECONDS = 300
_NOT_FOR_STEPS = ("ONWARD_DATABASE_URL", MARK)


class KeeperClient:
    """Starts one keeper, sends it launches, and knows which of them still owe a receipt."""

    def __init__(self, project: str, state: str, folder: str, name: str) -> None:
        self.name = name
        self.awaited: set[str] = set()
        self.is_up = True
        self._unread = bytearray()
        self._needs_sent: set[str] = set()
        self._received_bytes = 0
        self._used_at = time.monotonic()
        path = KeeperFiles(folder, self.name).journal
        # Locked here and handed down, so that it never looks dead while it starts.
        journal = locks.hold(path)
        self._socket, theirs = socket.socketpair()
        try:
            flush_parents(path, os.path.dirname(folder))
            arguments = project, state, folder, self.name
            self._pid, self._reaper = _detach(
                "onward.runners.keeper", arguments, journal, theirs.fileno()
            )
        finally:
            theirs.close()
            os.close(journal)

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def is_worn(self) -> bool:
        is_idle = not self.awaited and time.monotonic() - self._used_at > _MAX_IDLE_SECONDS
        return is_idle or self._received_bytes > _MAX_RECEIPT_BYTES

    def stalled(self) -> str | None:
        with suppress(OSError):
            if os.waitid(os.P_PID, self._pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT):
                return f"the keeper (process {self._pid}) does not respond"
        return None

    def send(self, launches: Collection[Launch]) -> None:
        self.awaited.update(launch.attempt for launch in launches)
        launches = [self._with_new_needs(launch) for launch in launches]
        with suppress(OSError):  # if it has died, `receive` finds out
            self._socket.sendall("".join(f"{json.dumps(launch)}\n" for launch in launches).encode())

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
        except OSError:
            data = b""
        self.is_up = bool(data)
        self._received_bytes += len(data)
        self._used_at = time.monotonic()
        *lines, self._unread = (self._unread + data).split(b"\n")
        receipts = [receipt_from(json.loads(line)) for line in lines]
        self.awaited.difference_update(receipt.attempt for receipt in receipts)
        return receipts

    def close(self) -> None:
        """Lets go of the keeper, which exits when its last step has ended."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        if not self.awaited:
            self._reaper.join(1)


def start_resending(journal: str) -> None:
    """Starts to finish a dead keeper's uploads, unless another process has just done so."""
    if (lock := locks.take(journal)) is None:
        return
    try:
        os.lseek(lock, 0, os.SEEK_END)
        _detach("onward.runners.keeper.finish_uploads", [journal], lock)
    finally:
        os.close(lock)


def _detach(
    module: str, arguments: Iterable[str], journal: int, *others: int
) -> tuple[int, threading.Thread]:
    """Starts it with those descriptors. Returns the thread that waits for its end."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments, *map(str, (journal, *others))],
        env={name: os.environ[name] for name in os.environ if name not in _NOT_FOR_STEPS},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=journal,  # if it crashes, the traceback is there; readers pass over it
        pass_fds=(journal, *others),
        start_new_session=True,
    )
    reaper = threading.Thread(target=process.wait, daemon=True)
    reaper.start()
    return process.pid, reaper
