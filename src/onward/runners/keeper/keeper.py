"""Taking launches from an engine, and handing in their receipts, even with no engine."""

import json
import resource
import signal
import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from onward.core.attempts import AttemptNumber, Job, Kind, Launch, Receipt
from onward.core.disk import remove_tree
from onward.runners.keeper.attempt import AttemptRun, unwatched
from onward.runners.keeper.batch import Batches
from onward.runners.keeper.body import BodyRun
from onward.runners.keeper.channel import Channel
from onward.runners.keeper.check import CheckRun
from onward.runners.keeper.journal import line_of, receipt_line
from onward.runners.keeper.loop import Waiting, sleep
from onward.runners.keeper.shared import KeeperState

_DESCRIPTORS_PER_ATTEMPT = 10
_RETRY_SECONDS = 0.5
_BETWEEN_FLUSHES_SECONDS = 0.005  # the engine's commits make results safe meanwhile
_NUMBER, _JOB = map(Launch._fields.index, ("number", "job"))


class _Ended(NamedTuple):
    attempt: str
    line: bytes
    leftover: str | None


class Keeper:
    """In each turn it reads all launches, moves each attempt on, and hands in all receipts at once.

    The engine sends a line for each launch: its attempt, a space and its JSON. An empty line asks
    for a sign of life, and is answered with one. A line that begins with `>` is for a flow's body.
    """

    def __init__(self, shared: KeeperState, engine: int) -> None:
        self._shared = shared
        self._loop = shared.loop
        self._engine = Channel(shared.loop, engine, self._hear)
        self._unread = bytearray()
        self._batches = Batches(shared)
        shared.say = lambda body, text: self._to_send.append(line_of({"body": body, "says": text}))
        self._running: set[str] = set()  # until the journal has its receipt
        self._most_running = 0
        self._to_send: list[bytes] = []
        self._to_append: list[_Ended] = []
        self._to_flush: list[_Ended] = []
        self._is_flushing = self._has_failed = False

    def serve(self) -> None:
        while self._shared.has_engine or self._loop.tasks:
            self._loop.turn()
            if self._to_send:
                self._hand_in()

    def _hear(self, data: bytes) -> None:
        if not data:  # an engine can die in the middle of a line, which is dropped
            self._shared.has_engine = False
            with suppress(OSError):
                self._shared.journal.closed(list(self._running))
        self._unread += data
        if b"\n" not in data:
            return
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            attempt, _, fields = line.decode().partition(" ")
            if attempt.startswith(">"):
                self._loop.start(self._pass_on(attempt[1:], fields))
            elif attempt:
                self._running.add(attempt)
                self._loop.start(self._see_through(attempt, fields))
            else:
                self._to_send.append(b"\n")
        if len(self._running) > self._most_running:
            self._most_running = len(self._running)
            _allow_descriptors(_DESCRIPTORS_PER_ATTEMPT * (self._most_running + 16))

    def _pass_on(self, body: str, answer: str) -> Waiting[None]:
        """Runs as a task, so that the answer comes after a launch that was read along with it."""
        yield from ()
        if listener := self._shared.listeners.get(body):
            listener(answer)

    def _see_through(self, attempt: str, fields: str) -> Waiting[None]:
        """Whatever goes wrong, it ends in a receipt, and no other attempt is touched."""
        launch, run, part = None, None, None
        try:
            launch = _launch_from(fields)
            for name, needs in launch.needs.items():
                self._shared.needs.setdefault(name, needs)
            part = self._batches.join(launch) if launch.job.together else None
            run = _run_for(launch)(launch, self._shared)
            run.part = part
            line = receipt_line((yield from run.run()))
        except Exception as error:
            receipt = Receipt.of_no_start(attempt, repr(error))
            if run:
                receipt = unwatched(attempt, error)
                with suppress(Exception):
                    yield from run.abandon()
            line = receipt_line(receipt._replace(at=time.time()))
        if part:
            part.is_over = True
        if launch and launch.freezes_at_end:
            signal.raise_signal(signal.SIGSTOP)
        self._to_send.append(line)
        if launch and not launch.is_recorded:
            self._running.discard(attempt)
        else:
            self._to_append.append(_Ended(attempt, line, run.leftover if run else None))

    def _hand_in(self) -> None:
        """The receipts are flushed while the engine commits them, and not before that."""
        ended, self._to_append = self._to_append, []
        if ended:
            self._append(ended)
        self._engine.send(b"".join(self._to_send))
        self._to_send.clear()
        self._to_flush += ended
        if ended and not self._is_flushing:
            self._is_flushing = True
            self._loop.start(self._flush())

    def _append(self, ended: list[_Ended]) -> None:
        try:
            self._shared.journal.append(b"".join([one.line for one in ended]))
        except OSError:
            self._has_failed = True
        else:
            self._running.difference_update([one.attempt for one in ended])

    def _flush(self) -> Waiting[None]:
        """On a full disk the engine has been told, but it may die before it can write either."""
        journal = self._shared.journal
        while self._to_flush:
            if self._has_failed:
                if journal.is_removed:
                    self._to_flush.clear()
                    break
                yield from sleep(_RETRY_SECONDS)
                self._has_failed = False
                self._append(self._to_flush)  # after a failed flush, they may have been dropped
                continue
            ended, self._to_flush = self._to_flush, []
            try:
                yield from self._loop.aside(journal.flush)
            except OSError:
                self._has_failed, self._to_flush = True, ended + self._to_flush
            else:
                for folder in filter(None, (one.leftover for one in ended)):
                    self._loop.start(self._remove(folder))
                if self._shared.has_engine:
                    yield from sleep(_BETWEEN_FLUSHES_SECONDS)
        self._is_flushing = False

    def _remove(self, folder: str) -> Waiting[None]:
        with suppress(Exception):
            yield from self._loop.aside(partial(remove_tree, folder))


def _launch_from(text: str) -> Launch:
    fields = json.loads(text)
    kind, nth = fields[_NUMBER]
    fields[_NUMBER], fields[_JOB] = AttemptNumber(Kind(kind), nth), Job(*fields[_JOB])
    return Launch(*fields)


def _run_for(launch: Launch) -> type[AttemptRun]:
    if launch.is_check:
        return CheckRun
    if launch.number.kind is Kind.BODY:
        return BodyRun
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
