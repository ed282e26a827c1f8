"""An engine's own dealings with the files in a bucket."""

import logging
import threading
import time
from collections.abc import Sequence

from onward.core.attempts import ArtifactRef
from onward.core.bucket_layout import ExecutionObjects
from onward.core.paths import execution_folder
from onward.definitions.settings.model import Settings
from onward.errors import BucketError, BucketUnavailable, NotFound, Refused
from onward.rules.executions.preparation import NotYet
from onward.runners.keeper import download

BRIEF_SECONDS = 5
"""The timeout of a request that an engine or a person waits for."""
_PAUSE_SECONDS = 2

_log = logging.getLogger("onward")


def check_bucket(settings: Settings) -> None:
    """Raises BucketRefused if waiting would not help."""
    if bucket := settings.open_bucket(BRIEF_SECONDS):
        try:
            bucket.check()
        except BucketUnavailable as error:
            _log.warning("Work that needs the bucket will wait: %s.", error)


class Fetcher:
    """Fetches in the background, since an engine reads a loop's file inside a transaction."""

    def __init__(self) -> None:
        self._threads: dict[str, threading.Thread] = {}
        self._errors: dict[str, Exception] = {}

    def require(
        self, settings: Settings, state: str, uid: str, needs: Sequence[ArtifactRef]
    ) -> None:
        """Raises NotYet until they are here, or Refused if they cannot be had."""
        folder = execution_folder(state, uid)
        need = next((need for need in needs if not download.is_here(folder, need)), None)
        if need is None or (bucket := settings.open_bucket()) is None:
            return
        if error := self._errors.pop(need.attempt, None):
            raise Refused(f"forEach.file: {error}")
        self._threads = {id: thread for id, thread in self._threads.items() if thread.is_alive()}
        if need.attempt not in self._threads:
            arguments = (ExecutionObjects(bucket, uid), folder, need)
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
