"""Reading logs and artifacts from the bucket, or from disk, where a step may have left anything."""

import json
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from onward.core.attempts import AttemptNumber, Kind, attempt_id, step_folder
from onward.core.bucket_layout import ExecutionObjects
from onward.core.paths import artifacts_folder, execution_folder, log_file
from onward.definitions.settings.model import Settings
from onward.errors import NotFound
from onward.ledger.ledger import Ledger
from onward.project.step_views import StepViews
from onward.project.views import Execution, execution_view, moment
from onward.rules.executions.artifact_deps import artifact_ref_of
from onward.rules.executions.state import mark_of
from onward.rules.records import ExecutionRecord, StepRecord
from onward.runners.keeper.download import is_here

_CHUNK_BYTES = 1 << 18
_TIMEOUT_SECONDS = 20
_NO_FILE = "there is no such file in this execution"


class Content(NamedTuple):
    size: int
    read: Callable[[int, int], Iterator[bytes]]  # between two offsets; call it once


class Log(NamedTuple):
    """The log of one attempt. Neither disk nor bucket is touched until it is opened."""

    execution: Execution
    step: str
    number: AttemptNumber
    attempts: int  # how many the step has had, not counting verifies
    open: Callable[[], Content]

    @property
    def attempt(self) -> int:
        """The attempt's number, as JSON and URLs have it."""
        return self.number.stored

    @property
    def file_name(self) -> str:
        return f"{step_folder(self.step).replace('/', '-')}-{self.attempt}.log"


class Downloads:
    """Finds the logs and artifacts of executions. It gives no file from outside an execution."""

    def __init__(self, ledger: Ledger, settings: Settings, state_dir: str) -> None:
        self._ledger = ledger
        self._settings = settings
        self._state_dir = state_dir

    def log(self, id: str, path: str, attempt: int | None) -> Log:
        """Returns the log of that attempt or, given None, of the step's latest."""
        record, step = self._find(id, path)
        number = AttemptNumber.from_stored(step.attempts if attempt is None else attempt)
        if not 0 < number.nth <= (step.questions if number.kind is Kind.VERIFY else step.attempts):
            missing = AttemptNumber(Kind.ATTEMPT, 1) if attempt is None else number
            raise NotFound(f"step '{path}' has had no {missing}")
        read = partial(self.read_log, record.uid, path, number)
        return Log(execution_view(record), path, number, step.attempts, read)

    def printed_at(self, log: Log) -> datetime | None:
        """Returns when a log last grew, if it has and is on this machine."""
        folder = self._folder_of(self._ledger.record_of(log.execution.id).uid)
        with suppress(OSError):
            found = os.lstat(log_file(folder, log.step, log.number))
            return moment(found.st_mtime) if found.st_size else None
        return None

    def artifact(self, id: str, path: str, file: str) -> Content:
        """Opens a file that is named as the step lists it, or by its path in the step's folder."""
        record, step = self._find(id, path)
        for folder in filter(None, (record.folder, self._ledger.folder_of(record.uid))):
            file = file.removeprefix(f"{artifacts_folder(folder, path)}/")
        if file not in json.loads(step.artifacts):
            raise NotFound(f"step '{path}' has no artifact '{file}'")
        return self._read_artifact(record.uid, step, file)

    def read_log(self, uid: str, step: str, number: AttemptNumber) -> Content:
        folder = self._folder_of(uid)
        with suppress(NotFound):
            return _on_disk(_open_within(folder, log_file(folder, step, number)))
        attempt, stored = attempt_id(mark_of(uid, step), number), self._stored(uid)
        if stored and (segments := stored.segments(attempt)):
            return Content(segments[-1].end, partial(stored.read, segments))
        return Content(0, lambda *_: iter(()))  # it has printed nothing

    def _read_artifact(self, uid: str, step: StepRecord, file: str) -> Content:
        folder, need = self._folder_of(uid), artifact_ref_of(uid, step)
        stored = self._stored(uid) if need.has_files else None
        if stored is None or is_here(folder, need):
            with suppress(NotFound):
                path = f"{artifacts_folder(folder, step.path)}/{file}"
                return _on_disk(_open_within(folder, path))
        if stored:
            entries = {e.path: (i, e) for i, e in enumerate(stored.manifest(need.attempt) or ())}
            if file in entries and (target := entries[file][1].target):
                file = os.path.normpath(os.path.join(os.path.dirname(file), target))
            if file in entries and entries[file][1].kind == "file":
                index, entry = entries[file]
                key = stored.file_key(need.attempt, index)
                return Content(entry.size, partial(stored.bucket.read, key))
        raise NotFound(_NO_FILE)

    def _find(self, id: str, path: str) -> tuple[ExecutionRecord, StepRecord]:
        record = self._ledger.record_of(self._ledger.full_id(id))
        return record, StepViews(self._ledger, record).find(path)

    def _folder_of(self, uid: str) -> str:
        return execution_folder(os.path.realpath(self._state_dir), uid)

    def _stored(self, uid: str) -> ExecutionObjects | None:
        bucket = self._settings.open_bucket(_TIMEOUT_SECONDS)
        return ExecutionObjects(bucket, uid) if bucket else None


def _on_disk(file: BinaryIO) -> Content:
    def read(start: int, end: int) -> Iterator[bytes]:
        with file:
            left = end - file.seek(start)  # a log may still grow
            while left and (chunk := file.read(min(left, _CHUNK_BYTES))):
                left -= len(chunk)
                yield chunk

    return Content(os.fstat(file.fileno()).st_size, read)


def _open_within(folder: str, path: str) -> BinaryIO:
    """Opens only a plain file, and follows no link out of the folder, even one made just now."""
    try:
        *parents, name = Path(path).resolve().relative_to(folder).parts
        parent = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            for part in parents:
                inner = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
                os.close(parent)
                parent = inner
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        finally:
            os.close(parent)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return open(descriptor, "rb")
        os.close(descriptor)
    except (OSError, ValueError, RuntimeError):
        pass
    raise NotFound(_NO_FILE)
