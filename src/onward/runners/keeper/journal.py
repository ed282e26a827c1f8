"""A keeper's journal: which processes it started, and its receipts.

One appended file costs one flush for a receipt, where a file each would cost two and a rename.
Every line carries its own checksum, so a torn one is lost alone. Newer releases read this format.
"""

import json
import os
import threading
import zlib
from typing import Any

from onward.core.attempts import Launch, Outcome, Receipt
from onward.core.disk import flush
from onward.runners.keeper.processes import SessionLeader


class JournalWriter:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lock, self._flushing = threading.Lock(), threading.Lock()
        self._appended = self._flushed = 0  # entries

    def started(self, attempt: str, leader: SessionLeader) -> None:
        """Notes an attempt's process. That needs no flush, as a power cut ends the process."""
        self._append({"started": attempt, "leader": leader._asdict()})

    def add_receipt(self, receipt: Receipt) -> int:
        """Returns its entry, for `flush_up_to`."""
        return self._append({"receipt": receipt._asdict()})

    def unsent(self, launch: Launch, state: str, receipt: Receipt) -> None:
        """Notes how an attempt ended, which is no receipt until the bucket has its files."""
        place = {name: getattr(launch, name) for name in ("bucket", "uid", "step")}
        place |= {"number": launch.number.stored, "state": state}
        entry = {"unsent": receipt._asdict(), "place": place}
        self.flush_up_to(self._append(entry))

    def closed(self, running: list[str]) -> None:
        """Notes that the last launch has been read: what is not running now never will."""
        self._append({"closed": running})

    def _append(self, entry: dict[str, Any]) -> int:
        body = json.dumps(entry).encode()
        line = b"\n%08x %s\n" % (zlib.crc32(body), body)
        with self._lock:
            while line:
                line = line[os.write(self._descriptor, line) :]
            self._appended += 1
            return self._appended

    def flush_up_to(self, entry: int) -> None:
        """Returns once that entry is on disk. Those that come during one flush share the next."""
        with self._flushing:
            if self._flushed < entry:
                appended = self._appended
                flush(self._descriptor)
                self._flushed = appended


class JournalReader:
    def __init__(self, path: str) -> None:
        self.receipts: dict[str, Receipt] = {}
        self.unsent: dict[str, tuple[Receipt, dict[str, Any]]] = {}
        self.leaders: dict[str, SessionLeader] = {}
        self.running_at_close: set[str] | None = None
        self._path = path
        self._offset = 0

    def catch_up(self) -> None:
        try:
            with open(self._path, "rb") as file:
                file.seek(self._offset)
                for line in file:
                    if line.endswith(b"\n"):
                        self._offset += len(line)
                    self._take(line.rstrip(b"\n"))
        except FileNotFoundError:
            pass

    def _take(self, line: bytes) -> None:
        checksum, _, body = line.partition(b" ")
        if not body or checksum != b"%08x" % zlib.crc32(body):
            return
        entry = json.loads(body)
        if "receipt" in entry:
            receipt = receipt_from(entry["receipt"])
            self.receipts[receipt.attempt] = receipt
            self.unsent.pop(receipt.attempt, None)
        elif "unsent" in entry:
            receipt = receipt_from(entry["unsent"])
            self.unsent[receipt.attempt] = receipt, entry["place"]
        elif "started" in entry:
            self.leaders[entry["started"]] = SessionLeader(**entry["leader"])
        elif "closed" in entry:
            self.running_at_close = set(entry["closed"])


def receipt_from(fields: dict[str, Any]) -> Receipt:
    known = {name: fields[name] for name in Receipt._fields if name in fields}
    return Receipt(**known)._replace(outcome=Outcome(fields["outcome"]))
