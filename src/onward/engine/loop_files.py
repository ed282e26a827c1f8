"""Reading the file that a loop takes its items from, which may first have to be fetched."""

import logging
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onward.core.attempts import ArtifactRef
from onward.core.bucket_layout import ExecutionObjects
from onward.core.paths import execution_folder
from onward.core.rows import BadRows, read_rows
from onward.definitions.settings.model import Settings
from onward.errors import BucketError, NotFound, Refused
from onward.rules.executions.preparation import NotYet, ReadRows
from onward.runners.keeper import download

_PAUSE_SECONDS = 2
_log = logging.getLogger("onward")


class LoopFiles:
    """Reads rows from this disk. It fetches in the background, as it is asked in a transaction."""

    def __init__(self, project: Path, state_dir: str, settings: Settings) -> None:
        self._project = project
        self._state_dir = state_dir
        self._settings = settings
        self._threads: dict[str, threading.Thread] = {}
        self._errors: dict[str, Exception] = {}

    def rows(self, file: ReadRows) -> Iterator[Any]:
        """Raises NotYet until the file is here, and Refused if it cannot be had or read."""
        folder = execution_folder(self._state_dir, file.uid)
        self._require(file, folder)
        top = folder if file.is_artifact else self._project
        try:
            yield from read_rows(Path(top, file.path), file.decimal)
        except BadRows as error:
            raise Refused(f"forEach.file: {error}") from None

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
