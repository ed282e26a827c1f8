"""Seeing a batch through: one process, which does the work of several launches.

The function of their jobs is called once, with the arguments of each as `parts`. It prints a line
of JSON for each piece of news, with the `part` that it is about, and one of these:

- `log`: text for that part's log.
- `is_busy`: whether work on it is going on. Its timeout counts only then.
- `after`: the parts that it waits for. It is not blamed for a silence while one of them is open.
- `end`: the fields of its receipt.
"""

import json
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from onward.core.attempts import Kill, Launch, Outcome, Receipt
from onward.runners.keeper.attempt import AttemptRun, unwatched
from onward.runners.keeper.child import Child
from onward.runners.keeper.journal import receipt_from
from onward.runners.keeper.log import Log
from onward.runners.keeper.loop import Waiting
from onward.runners.keeper.part import Part
from onward.runners.keeper.processes import process_mark
from onward.runners.keeper.shared import KeeperState
from onward.runners.keeper.spawn import MARK

_GATHER_SECONDS = 0.01
_NOT_WHOLE = "was left out, as its batch did not start whole"


class Batches:
    """Gathers the parts of each batch, and starts its process once all are ready."""

    def __init__(self, shared: KeeperState) -> None:
        self._shared = shared
        self._gathering: dict[str, list[Part]] = {}

    def join(self, launch: Launch) -> Part:
        part, id = Part(launch, self._shared.loop.current), launch.batch or launch.attempt
        if not (launch.batch or launch.attempts_before):  # only a person's retry runs alone
            part.receipt = Receipt.of_left_out(launch.attempt, _NOT_WHOLE)
        elif id in self._gathering:
            self._gathering[id].append(part)
        else:
            self._gathering[id] = [part]
            self._shared.loop.start(self._see_through(id))
        return part

    def _see_through(self, id: str) -> Waiting[None]:
        shared, parts = self._shared, self._gathering[id]
        size = parts[0].launch.batch_size
        while (len(parts) < size and shared.has_engine) or not all(
            part.log or part.is_over for part in parts
        ):
            yield _GATHER_SECONDS
        del self._gathering[id]
        # A part may build on any other, so none runs without all.
        is_whole = len(parts) == size and not any(p.is_over for p in parts if p.launch.is_recorded)
        rest, parts = Receipt.of_left_out("", _NOT_WHOLE), [p for p in parts if not p.is_over]
        if is_whole and parts:
            run = BatchRun(parts, shared)
            try:
                rest = yield from run.run()
            except Exception as error:
                rest = unwatched("", error)
                with suppress(Exception):
                    yield from run.abandon()
        for part in parts:
            _give_receipt(part, rest, shared)


class BatchRun(AttemptRun):
    """Runs the process. A part that is stopped or times out ends it, and the rest are left out."""

    def __init__(self, parts: list[Part], shared: KeeperState) -> None:
        first = min((part.launch for part in parts), key=lambda launch: launch.is_check)
        job = first.job._replace(arguments={"parts": [p.launch.job.arguments for p in parts]})
        launch = Launch.of_check(os.urandom(12).hex(), job, 0, None)
        super().__init__(launch._replace(fence=first.fence, is_repeatable=True), shared)
        self._log = _News(self._hear)
        self._parts = parts
        self._open = dict.fromkeys(parts)
        self._busy: set[Part] = set()
        self._after: dict[Part, list[Part]] = {}
        self._patience = max(part.launch.timeout_seconds or math.inf for part in parts)
        self._heard_at = time.monotonic()
        self._causes: dict[Part, Receipt] = {}
        """The parts for whose sake the process is ended."""

    def run(self) -> Waiting[Receipt]:
        """Returns the receipt for the parts that still have none once the process is gone."""
        receipt = yield from self._run()
        for part, cause in self._causes.items():
            _give_receipt(part, cause._replace(killed=self._killed), self._shared)
        if self._causes:
            part, cause = next(iter(self._causes.items()))
            return Receipt.of_left_out("", f"was cut off, as {part.launch.asset} {cause.error}")
        if receipt.outcome == Outcome.COMPLETED:
            return self._receipt(Outcome.FAILED, "its batch ended with no word of it")
        return self._blame(receipt._replace(killed=self._killed))

    def _blame(self, receipt: Receipt) -> Receipt:
        """Gives a kill's receipt to the parts that had begun, and returns that for the others.

        If none had, all take it, or a process that is always killed would start again for ever.
        """
        begun = [part for part in self._open if part.has_begun]
        is_killed = receipt.outcome == Outcome.IN_DOUBT or receipt.is_cut_short
        if not (receipt.outcome == Outcome.STOPPED or (is_killed and begun)):
            return receipt
        for part in begun:
            _give_receipt(part, receipt, self._shared)
        return Receipt.of_left_out("", f"was left out, as its batch {receipt.error}")

    def _hear(self, news: dict[str, Any]) -> None:
        part, self._heard_at = self._parts[news["part"]], time.monotonic()
        if part not in self._open:
            return
        if "log" in news and part.log:
            part.log.from_stdout(news["log"].encode(errors="replace"))
        elif "after" in news:
            self._after[part] = [self._parts[index] for index in news["after"]]
        elif news.get("is_busy"):
            if part.launch.is_recorded and not part.has_begun:
                with suppress(OSError):
                    self._shared.journal.begun(part.launch.attempt)
                self._loop.start(self._flush())
            part.has_begun = True
            part.times_out_at = self._heard_at + (part.launch.timeout_seconds or math.inf)
            self._busy.add(part)
        else:
            self._busy.discard(part)
        if "end" in news:
            self._close(part, receipt_from({"attempt": "", **news["end"]}))

    def _flush(self) -> Waiting[None]:
        """A part that brings the machine down must be known to have begun, or it never stops."""
        with suppress(OSError):
            yield from self._loop.aside(self._shared.journal.flush)

    def _close(self, part: Part, receipt: Receipt) -> None:
        del self._open[part]
        self._busy.discard(part)
        _give_receipt(
            part,
            receipt._replace(error=receipt.error and self._storable(receipt.error)),
            self._shared,
        )

    def _is_unwanted(self) -> bool:
        """A check that is no longer wanted just leaves, unless nothing would remain."""
        files, causes = self._shared.files, {}
        with suppress(OSError):
            asked = {f"{files.folder}/{name}" for name in os.listdir(files.folder)}
            for part in self._open:
                id = part.launch.attempt
                is_orphan = part.launch.is_check and not self._shared.has_engine
                if is_orphan or files.stop_request(id) in asked:
                    causes[part] = Receipt(id, Outcome.STOPPED, error="was stopped")
                elif not part.has_begun and files.withdrawal(id) in asked:
                    causes[part] = Receipt.of_left_out(id, "was halted")
        if len(causes) < len(self._open):
            for check in [part for part in causes if part.launch.is_check]:
                self._close(check, causes.pop(check))
        self._causes |= causes
        return bool(causes)

    def _cause_to_stop(self) -> Kill | None:
        now = time.monotonic()
        is_silent = not self._busy and now > self._heard_at + self._patience
        late = self._next_up() if is_silent else [p for p in self._busy if p.times_out_at < now]
        for part in late:
            self._causes[part] = self._timed_out(part.launch.timeout_seconds)
        return Kill.TIMEOUT if self._causes else super()._cause_to_stop()

    def _next_up(self) -> list[Part]:
        """Returns the parts that wait for no other. A check waits for every sync."""
        syncs = [part for part in self._open if not part.launch.is_check]
        free = [p for p in syncs if self._open.keys().isdisjoint(self._after.get(p, ()))]
        return free or list(self._open)

    def _prepare(self) -> Waiting[bool]:
        yield from ()
        return True

    def _variables(self) -> dict[str, str]:
        return {MARK: process_mark(self._id, self._shared.state_identity)}

    def _begin(self, child: Child) -> None:
        super()._begin(child)
        attempts = [part.launch.attempt for part in self._open if part.launch.is_recorded]
        with suppress(OSError):
            for attempt in attempts:
                self._shared.journal.started(attempt, child.leader, None)
            if attempts:
                self._shared.journal.unbegun(attempts)


class _News(Log):
    """Takes the place of a log, and passes on each line of JSON that the process prints."""

    def __init__(self, hear: Callable[[dict[str, Any]], None]) -> None:
        super().__init__(None, "")
        self._hear = hear

    def from_stdout(self, data: bytes) -> None:
        self.stdout += data
        if b"\n" in data:
            *lines, self.stdout = self.stdout.split(b"\n")
            for line in lines:
                with suppress(ValueError, TypeError, LookupError):  # a library may print, too
                    self._hear(json.loads(line))


def _give_receipt(part: Part, receipt: Receipt, shared: KeeperState) -> None:
    part.receipt = part.receipt or receipt._replace(attempt=part.launch.attempt)
    shared.loop.wake(part.task)
