"""Reading an execution's logs, in pieces, so that their size does not matter."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress

from onward.core.attempts import AttemptNumber, Kind, Outcome, attempt_id
from onward.core.bucket_layout import ExecutionObjects
from onward.core.clock import LOOK_SECONDS
from onward.core.paths import execution_folder, log_file
from onward.definitions.workflows.paths import is_within
from onward.engine.services import Services
from onward.errors import BucketError, BucketUnavailable
from onward.project.rare_views import LogEntry, LogIndex
from onward.project.step_views import StepViews
from onward.project.views import LogChunk
from onward.rules.executions.state import mark_of
from onward.rules.records import ExecutionRecord
from onward.rules.transitions import Status

_CHUNK_BYTES = 1 << 16
_BUCKET_LOOK_SECONDS = 1

_log = logging.getLogger("onward")


def read_logs(services: Services, id: str, path: str | None, follow: bool) -> Iterator[LogChunk]:
    """Yields the logs. In a bucket's outage it gives what is here, and then raises or waits."""
    first, executions = services.ledger.record_of(id), services.ledger.executions
    wanted = StepViews(services.ledger, first).find(path).path if path else None
    reader = _Reader(services, first.uid)
    for note in _logs_elsewhere(services, id, first.uid, wanted):
        _log.warning("%s", note)
    read_out: set[tuple[str, AttemptNumber]] = set()
    while True:
        # Asked before reading, so that the last round sees the last bytes.
        may_grow = _may_grow(services, executions.get(id))
        attempts = [
            attempt
            for attempt in executions.attempts(id)
            if attempt[:2] not in read_out and _is_wanted(attempt.step, wanted)
        ]
        reader.begin_round(len(attempts))
        for step, number in _bodies(services, first, wanted):
            yield from (LogChunk(step, number.nth, data) for data in reader.news(step, number))
        for step, number, _, _, outcome, _ in attempts:
            yield from (LogChunk(step, number.stored, data) for data in reader.news(step, number))
            if outcome and not reader.trouble:
                read_out.add((step, number))
        if reader.trouble:
            if not (follow and isinstance(reader.trouble, BucketUnavailable)):
                raise reader.trouble
        elif not (follow and may_grow):
            return
        services.clock.pause(_BUCKET_LOOK_SECONDS if reader.has_asked else LOOK_SECONDS)
        services.orphans.record()


def index_logs(services: Services, id: str, path: str | None) -> LogIndex:
    """Lists what `read_logs` would read, for a reader that fetches each log by itself."""
    record = services.ledger.record_of(id)
    # A server is about to decide on one that is undecided.
    may_grow = record.is_undecided or _may_grow(services, record)
    wanted = StepViews(services.ledger, record).find(path).path if path else None
    found = [(step, number, may_grow) for step, number in _bodies(services, record, wanted)]
    found += [
        (step, number, not outcome)
        for step, number, _, _, outcome, _ in services.ledger.executions.attempts(id)
        if _is_wanted(step, wanted)
    ]
    folder, logs = execution_folder(services.state_dir, record.uid), []
    for step, number, is_open in found:
        size = None if services.settings.has_bucket else 0
        with suppress(FileNotFoundError):
            size = os.path.getsize(log_file(folder, step, number))
        if size != 0:
            logs.append(LogEntry(step, number.stored, size, is_open))
    notes = _logs_elsewhere(services, id, record.uid, wanted)
    return LogIndex(id, tuple(logs), may_grow, tuple(notes))


def _is_wanted(step: str, wanted: str | None) -> bool:
    return wanted is None or is_within(step, wanted)


def _may_grow(services: Services, record: ExecutionRecord | None) -> bool:
    if record is None:  # it was pruned
        return False
    is_open = bool(services.ledger.executions.open_attempts(record.id))
    return is_open or record.status in (Status.QUEUED, Status.RUNNING)


def _bodies(
    services: Services, record: ExecutionRecord, wanted: str | None
) -> Iterator[tuple[str, AttemptNumber]]:
    """Yields the logs that flows' bodies may have. No attempt stands for those."""
    for path, starts in services.ledger.steps_of(record.id).flows():
        if _is_wanted(path, wanted):
            yield from ((path, AttemptNumber(Kind.BODY, n + 1)) for n in range(starts))


def _logs_elsewhere(services: Services, id: str, uid: str, wanted: str | None) -> Iterator[str]:
    """Tells of the logs that are on other machines, with one line for each machine."""
    if services.settings.has_bucket:
        return
    executions, folder = services.ledger.executions, execution_folder(services.state_dir, uid)
    attempts, keepers = executions.attempts(id), executions.keepers_of(id)
    places: dict[str, dict[str, None]] = {}
    for step, number, _, _, outcome, _ in attempts:
        keeper = keepers.get((step, number), "")
        if (
            services.worker_queues
            and services.worker_queues.has(keeper)
            and outcome in (None, Outcome.IN_DOUBT)
        ):
            place = "its worker"
        elif services.other_hosts and services.other_hosts.has(keeper):
            place = f"the host {keeper.partition('@')[2]}"
        else:
            continue
        if _is_wanted(step, wanted) and not os.path.exists(log_file(folder, step, number)):
            places.setdefault(place, {})[step] = None
    for place, (first, *others) in places.items():
        more = f" and {len(others):,} more" if others else ""
        yield f"With no bucket, any log of '{first}'{more} is on {place}."


class _Reader:
    """A log is on the disk of the host that ran its attempt. Other hosts have the bucket's copy."""

    def __init__(self, services: Services, uid: str) -> None:
        self._uid, self._folder = uid, execution_folder(services.state_dir, uid)
        self._bucket = services.settings.open_bucket()
        self._offsets: dict[tuple[str, AttemptNumber], int] = {}
        self._last_segments: dict[str, int] = {}  # by attempt, where it starts

    def begin_round(self, attempts: int) -> None:
        self.trouble: BucketError | None = None
        self.has_asked = False
        self._are_many = attempts > 50  # then one listing spares a request for each silent step
        self._with_logs: set[str] | None = None

    def news(self, step: str, number: AttemptNumber) -> Iterator[bytes]:
        offset = self._offsets.get((step, number), 0)
        for data in self._read(step, number, offset):
            self._offsets[step, number] = offset = offset + len(data)
            yield data

    def _read(self, step: str, number: AttemptNumber, offset: int) -> Iterator[bytes]:
        with suppress(FileNotFoundError), open(log_file(self._folder, step, number), "rb") as file:
            file.seek(offset)
            while data := file.read(_CHUNK_BYTES):
                yield data
            return
        if self._bucket and not self.trouble:
            attempt, self.has_asked = attempt_id(mark_of(self._uid, step), number), True
            try:
                yield from self._read_stored(
                    ExecutionObjects(self._bucket, self._uid), attempt, offset
                )
            except BucketError as error:
                self.trouble = error

    def _read_stored(self, stored: ExecutionObjects, attempt: str, offset: int) -> Iterator[bytes]:
        if self._are_many:
            if self._with_logs is None:
                self._with_logs = stored.attempts_with("logs")
            if attempt not in self._with_logs:
                return
        if segments := stored.segments(attempt, self._last_segments.get(attempt, 0)):
            yield from stored.read(segments, offset, segments[-1].end)
            self._last_segments[attempt] = segments[-1].start
