"""Reading the file that a loop takes its items from, which may first have to be fetched."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from onward.core.attempts import ArtifactRef
from onward.core.bucket_layout import ExecutionObjects
from onward.core.paths import execution_folder
from onward.core.rows.reading import BadRows
from onward.definitions.settings.model import Settings
from onward.errors import BucketError, NotFound, Refused
from onward.rules.executions.preparation import NotYet, ReadRows
from onward.runners.keeper import download

_PAUSE_SECONDS = 2
_LARGE_WORKBOOK_BYTES = 50_000
_OPENING_PAUSE_SECONDS = 0.1
_KEEP_SECONDS = 60
_log = logging.getLogger("onward")


class _Opening:
    def __init__(self, rows: Iterator[Any]) -> None:
        from concurrent.futures import Future  # most runs open no workbook

        self.rows = rows
        self.first: Future[list[Any]] = Future()
        self.is_taken = threading.Event()


class LoopFiles:
    """Reads rows from this disk. What is slow goes in the background, as a transaction waits."""

    def __init__(self, project: Path, state_dir: str, settings: Settings) -> None:
        self._project = project
        self._state_dir = state_dir
        self._settings = settings
        self._threads: dict[str, threading.Thread] = {}
        self._errors: dict[str, Exception] = {}
        self._openings: dict[str, _Opening] = {}

    def rows(self, file: ReadRows) -> Iterator[Any]:
        """Raises NotYet until the file is here, and Refused if it cannot be had or read."""
        from onward.core.rows.files import is_workbook, read_rows  # most runs read no file

        folder = execution_folder(self._state_dir, file.uid)
        self._require(file, folder)
        top = folder if file.is_artifact else self._project
        path = Path(top, file.path)
        rows = read_rows(path, file.reading, use=file.use)
        try:
            if is_workbook(path) and os.path.isfile(path):
                rows = self._opened(rows, file, path.stat())
            yield from rows
        except BadRows as error:
            raise Refused(f"forEach.file: {error}") from None

    def _opened(self, rows: Iterator[Any], file: ReadRows, stat: os.stat_result) -> Iterator[Any]:
        """Raises NotYet until a large workbook has given its first row, which takes seconds."""
        if stat.st_size < _LARGE_WORKBOOK_BYTES:
            return rows
        key = repr((file.uid, file.path, file.reading, stat.st_mtime_ns, stat.st_size))
        if (opening := self._openings.get(key)) is None:
            opening = self._openings[key] = _Opening(rows)
            threading.Thread(target=self._open, args=(key, opening), daemon=True).start()
            raise NotYet(_OPENING_PAUSE_SECONDS)
        if not opening.first.done():
            raise NotYet(_OPENING_PAUSE_SECONDS)
        self._openings.pop(key, None)
        opening.is_taken.set()
        return chain(opening.first.result(), opening.rows)

    def _open(self, key: str, opening: _Opening) -> None:
        try:
            opening.first.set_result(list(islice(opening.rows, 1)))
        except BaseException as error:  # a panic of the library is no Exception
            opening.first.set_exception(error if isinstance(error, Exception) else BadRows(error))
        if not opening.is_taken.wait(_KEEP_SECONDS):  # its loop may have been cancelled
            self._openings.pop(key, None)

    def _require(self, file: ReadRows, folder: str) -> None:
        need = next((need for need in file.needs if not download.is_here(folder, need)), None)
        if need is None or (bucket := self._settings.open_bucket()) is None:
            return
        if error := self._errors.pop(need.attempt, None):
            raise Refused(f"forEach.file: {error}")
        self._threads = {id: thread for id, thread in self._threads.items() if thread.is_alive()}
        if need.attempt not in self._threads:
            arguments = (ExecutionObjects(bucket, file.uid), folder, need)
            thread = threading.Thread(target=self._fetch, args=arguments, daemon=True)
            self._threads[need.attempt] = thread
            thread.start()
        raise NotYet

    def _fetch(self, stored: ExecutionObjects, folder: str, need: ArtifactRef) -> None:
        is_told = False
        while True:
            try:
                for _ in download.fetch(stored, folder, need):
                    pass
                return
            except BucketError as error:
                if not is_told:
                    _log.warning("A loop waits for the artifacts of '%s': %s.", need.step, error)
                is_told = True
                time.sleep(_PAUSE_SECONDS)
            except (OSError, NotFound) as error:
                self._errors[need.attempt] = error
                return
