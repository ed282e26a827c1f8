"""Seeing an attempt through where there is a bucket: files come before it, and go after it."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from onward.core import paths
from onward.core.attempts import (
    ArtifactRef,
    AttemptNumber,
    Kind,
    Launch,
    NotStarted,
    Outcome,
    Receipt,
    attempt_id,
)
from onward.core.backoff import backoff
from onward.core.bucket_layout import ExecutionObjects
from onward.core.disk import NO_SPACE
from onward.errors import BucketError, NotFound
from onward.runners.keeper import download
from onward.runners.keeper.attempt import AttemptRun
from onward.runners.keeper.loop import TICK_SECONDS, Waiting, sleep
from onward.runners.keeper.shared import KeeperState
from onward.runners.keeper.upload import Upload

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 5
_GRACE_SECONDS = 10  # for the files of a step that has been told to stop

Transfer = Callable[[], Iterator[None]]


class BucketAttemptRun(AttemptRun):
    def __init__(self, launch: Launch, shared: KeeperState) -> None:
        super().__init__(launch, shared)
        self._stored = ExecutionObjects(shared.bucket_for(launch), launch.uid)
        log = paths.log_file(self._folder, launch.step, launch.number)
        self._upload = Upload(self._stored, launch.attempt, log, self._artifacts)
        self._is_fetched = False

    def run(self) -> Waiting[Receipt]:
        """Runs the attempt and uploads its files. A stop during an outage leaves them here."""
        self._upload.follow_log()
        try:
            receipt = yield from super().run()
        finally:
            self._upload.stop_following()
        if receipt.never_started or self._upload.is_empty:
            return receipt
        with suppress(OSError):
            self._shared.journal.unsent(self._launch, self._shared.state_dir, receipt)
            yield from self._loop.aside(self._shared.journal.flush)
        try:
            yield from self._persist(
                self._upload.rest, "to upload this step's files", _GRACE_SECONDS
            )
        except OSError as error:
            self.leftover = None
            return unreadable(receipt, error)
        return receipt._replace(is_stored=self._upload.has_artifacts)

    def _prepare(self) -> Waiting[bool]:
        launch = self._launch
        try:
            if (launch.needs or launch.is_question) and not self._is_fetched:
                self._is_fetched = yield from self._persist(self._fetch, "to fetch artifacts", 0)
                if not self._is_fetched or self._is_unwanted() or self._is_fenced_out():
                    return False
            download.note_holder(self._folder, launch.attempt, is_added=launch.is_question)
        except (OSError, NotFound) as error:
            if isinstance(error, OSError) and error.errno in NO_SPACE:
                yield from sleep(_LONGEST_PAUSE_SECONDS)  # each try fetches it all again
                return False
            raise NotStarted(error) from None
        return (yield from super()._prepare())

    def _fetch(self) -> Iterator[None]:
        launch, shared = self._launch, self._shared
        for name in launch.needs:
            needs = shared.needs[name]
            # Or each item of a loop would look at them all. A person removes all of a copy or none.
            if name in shared.fetched and download.is_here(self._folder, ArtifactRef(*needs[-1])):
                continue
            shared.fetched.discard(name)
            for need in needs:
                yield from download.fetch(self._stored, self._folder, ArtifactRef(*need))
            shared.fetched.add(name)
        if launch.is_question:  # it goes on in the folder of the attempt that it asks about
            asked_about = AttemptNumber(Kind.ATTEMPT, launch.attempts_before)
            own = ArtifactRef(launch.step, attempt_id(launch.mark, asked_about), True)
            try:
                yield from download.fetch(self._stored, self._folder, own)
            except NotFound:
                yield from download.fetch(self._stored, self._folder, own._replace(has_files=False))

    def _persist(self, transfer: Transfer, purpose: str, grace_seconds: float) -> Waiting[bool]:
        """Tries until it is done, or the attempt is told to stop. Returns whether it is done."""
        failures, told = 0, set[str]()
        while True:
            try:
                return (yield from self._try(transfer, grace_seconds))
            except BucketError as error:
                if str(error) not in told:
                    told.add(str(error))
                    self._log.note(f"waiting {purpose}: {error}")
            failures += 1
            until = time.monotonic() + backoff(
                failures, _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS
            )
            while time.monotonic() < until:
                if self._is_unwanted():
                    return False
                yield TICK_SECONDS

    def _try(self, transfer: Transfer, grace_seconds: float) -> Waiting[bool]:
        """Transfers on a thread, and waits for one, since a request cannot be broken off."""
        errand, is_given_up = None, False

        def work() -> None:
            for _ in transfer():
                if is_given_up:
                    break

        while grace_seconds >= 0:
            errand = errand or self._loop.send_errand(work)
            yield TICK_SECONDS
            if errand and errand.is_done:
                errand.result()
                return True
            grace_seconds -= TICK_SECONDS * self._is_unwanted()
        is_given_up = True
        return False


def unreadable(receipt: Receipt, error: OSError) -> Receipt:
    if receipt.outcome != Outcome.COMPLETED:
        return receipt
    why = f"it ran to its end, but {error.filename!r} cannot be uploaded: {error.strerror}"
    return receipt._replace(outcome=Outcome.FAILED, output=None, error=why, is_cut_short=True)
