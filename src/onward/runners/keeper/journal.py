"""A keeper's journal: which processes it started, and its receipts.

One appended file costs one flush for a receipt, where a file each would cost two and a rename.
Every line carries its own checksum, so a torn one is lost alone. Newer releases read this format.
"""

import json
import math
import os
import zlib
from typing import Any

from onward.core.attempts import Launch, Outcome, Receipt
from onward.core.disk import flush, identity_of
from onward.runners.keeper.fence import uptime
from onward.runners.keeper.processes import SessionLeader

_DEFAULTS = Receipt._field_defaults


def line_of(entry: dict[str, Any]) -> bytes:
    return _checked(json.dumps(entry).encode())


def receipt_line(receipt: Receipt) -> bytes:
    """Returns the line that both the journal and the engine get. It leaves defaults out."""
    fields = zip(Receipt._fields, receipt, strict=True)
    return line_of({"receipt": {k: v for k, v in fields if v != _DEFAULTS.get(k)}})


def entry_in(line: bytes | bytearray) -> dict[str, Any]:
    """Returns nothing for a line that is empty or torn."""
    checksum, _, body = line.partition(b" ")
    is_whole = body and checksum == b"%08x" % zlib.crc32(body)
    entry: dict[str, Any] = json.loads(body.decode()) if is_whole else {}
    return entry


def _checked(body: bytes) -> bytes:
    return b"\n%08x %s\n" % (zlib.crc32(body), body)


class JournalWriter:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._identity = identity_of(descriptor)

    def opened(self, keeper: int) -> None:
        self.append(line_of({"keeper": keeper}))

    def started(self, attempt: str, leader: SessionLeader, timeout: float | None) -> None:
        """Notes an attempt's process. That needs no flush, as a power cut ends the process."""
        # Ids and marks need no escapes, and this takes a fifth of the time of `json.dumps`.
        process = '"pid": %d, "started_at": %.3f, "mark": "%s"' % leader  # noqa: UP031
        due = f', "due": {uptime() + timeout:.3f}' if timeout else ""
        entry = (
            f'{{"started": "{attempt}", "leader": {{{process}}}, "in": "{self._identity}"{due}}}'
        )
        self.append(_checked(entry.encode()))

    def unbegun(self, attempts: list[str]) -> None:
        """Notes the parts of a batch, whose process has yet to begin on any of them."""
        self.append(line_of({"unbegun": attempts}))

    def begun(self, attempt: str) -> None:
        self.append(line_of({"begun": attempt}))

    def unsent(self, launch: Launch, state: str, receipt: Receipt) -> None:
        """Notes how an attempt ended, which is no receipt until the bucket has its files."""
        place = {name: getattr(launch, name) for name in ("bucket", "uid", "step")}
        place |= {"number": launch.number.stored, "state": state}
        self.append(line_of({"unsent": receipt._asdict(), "place": place}))

    def closed(self, running: list[str]) -> None:
        """Notes that the last launch has been read: what is not running now never will."""
        self.append(line_of({"closed": running}))

    def append(self, lines: bytes) -> None:
        while lines:
            lines = lines[os.write(self._descriptor, lines) :]

    def flush(self) -> None:
        flush(self._descriptor)

    @property
    def is_removed(self) -> bool:
        return not os.fstat(self._descriptor).st_nlink


class JournalReader:
    def __init__(self, path: str) -> None:
        self.receipts: dict[str, Receipt] = {}
        self.unsent: dict[str, tuple[Receipt, dict[str, Any]]] = {}
        self.leaders: dict[str, SessionLeader] = {}
        """The attempts' processes. A copy of a journal has none: they are its original's."""
        self.due: dict[str, float] = {}  # the uptime at which each times out
        self.unbegun: set[str] = set()  # the parts that their batch has not reached
        self.keeper: int | None = None  # its process
        self.running_at_close: set[str] | None = None
        self._path = path
        self._offset = 0
        self._identity = ""

    def catch_up(self) -> None:
        try:
            with open(self._path, "rb") as file:
                self._identity = identity_of(file.fileno())
                file.seek(self._offset)
                for line in file:
                    if line.endswith(b"\n"):
                        self._offset += len(line)
                    self._take(line.rstrip(b"\n"))
        except FileNotFoundError:
            pass

    def _take(self, line: bytes) -> None:
        entry = entry_in(line)
        if "receipt" in entry:
            receipt = receipt_from(entry["receipt"])
            self.receipts[receipt.attempt] = receipt
            self.unsent.pop(receipt.attempt, None)
        elif "unsent" in entry:
            receipt = receipt_from(entry["unsent"])
            self.unsent[receipt.attempt] = receipt, entry["place"]
        elif "started" in entry and entry.get("in", self._identity) == self._identity:
            self.leaders[entry["started"]] = SessionLeader(**entry["leader"])
            self.due[entry["started"]] = entry.get("due", math.inf)
        elif "unbegun" in entry:
            self.unbegun.update(entry["unbegun"])
        elif "begun" in entry:
            self.unbegun.discard(entry["begun"])
        elif "keeper" in entry:
            self.keeper = entry["keeper"]
        elif "closed" in entry:
            self.running_at_close = set(entry["closed"])


def receipt_from(fields: dict[str, Any]) -> Receipt:
    known = {name: value for name, value in fields.items() if name in _DEFAULTS}
    return Receipt(fields["attempt"], Outcome(fields["outcome"]), **known)
