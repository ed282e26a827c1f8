"""What all the attempts of one keeper share."""

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from onward.core.attempts import ArtifactRef, Launch
from onward.core.paths import KeeperFiles
from onward.core.variables import expand
from onward.runners.keeper.interpreter_pool import Interpreters
from onward.runners.keeper.journal import JournalWriter
from onward.runners.keeper.spare_folders import SpareFolders

if TYPE_CHECKING:
    from onward.core.bucket import Bucket

_SHUTDOWN_SECONDS = 5.0
_PASSED_TO_ISOLATED = (
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "TZ",
    "TMPDIR",
)


class KeeperState:
    def __init__(self, project: str, state_dir: str, files: KeeperFiles, journal: int) -> None:
        self.project = project
        self.state_dir = state_dir
        self.files = files
        self.env = {**os.environ, "PWD": project}
        self.journal = JournalWriter(journal)
        self.folders = SpareFolders(files.spares)
        self.interpreters = Interpreters(project)
        self.has_engine = True
        self.needs: dict[str, Sequence[ArtifactRef]] = {}
        """An engine sends each list once, and after that only its name."""
        self._buckets: dict[tuple[Any, ...], Bucket] = {}
        self._signalled_at = float("-inf")

    def env_for(self, launch: Launch) -> dict[str, str]:
        """Raises ValueError if it names a variable that is not set."""
        job = launch.job
        if not job.is_isolated:
            inherited = dict(self.env)
            for name in () if job.is_trusted else launch.withheld:
                inherited.pop(name, None)
            return inherited | dict(job.env)
        passed = {name: self.env[name] for name in _PASSED_TO_ISOLATED if name in self.env}
        return passed | {name: expand(value, self.env) for name, value in job.env.items()}

    def bucket_for(self, launch: Launch) -> "Bucket":
        from onward.core.bucket import Bucket

        return self._buckets.setdefault((*launch.bucket.items(),), Bucket(**launch.bucket))

    def note_signal(self, *_: object) -> None:
        self._signalled_at = time.monotonic()

    def is_shutting_down(self) -> bool:
        """Tells whether the keeper was just told to stop, as a step that fails now likely was."""
        return time.monotonic() - self._signalled_at <= _SHUTDOWN_SECONDS
