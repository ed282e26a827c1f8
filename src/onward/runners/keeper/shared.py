"""What all the attempts of one keeper share."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from onward.core.attempts import ArtifactRef, Launch
from onward.core.disk import identity_of
from onward.core.paths import KeeperFiles
from onward.runners.keeper.interpreter_pool import Interpreters
from onward.runners.keeper.journal import JournalWriter
from onward.runners.keeper.loop import Loop
from onward.runners.keeper.spare_folders import SpareFolders
from onward.runners.keeper.surroundings import ProjectFolder

if TYPE_CHECKING:
    from onward.core.bucket import Bucket

_SHUTDOWN_SECONDS = 5.0


class KeeperState:
    """It is made before the keeper knows its ledger, and can run attempts after `settle_in`."""

    def __init__(self, project: str) -> None:
        self.loop = Loop()
        self.project = ProjectFolder(project)
        self.interpreters = Interpreters(self.loop, self.project)
        self.has_engine = True
        self.needs: dict[str, Sequence[ArtifactRef]] = {}
        """An engine sends each list once, and after that only its name."""
        self.fetched: set[str] = set()  # the lists of `needs` that have been brought here whole
        self.listeners: dict[str, Callable[[str], None]] = {}
        """For each flow's body, what takes its engine's answers."""
        self.say: Callable[[str, str], None] = lambda attempt, text: None
        self._buckets: dict[tuple[Any, ...], Bucket] = {}
        self._signalled_at = float("-inf")

    def settle_in(self, state_dir: str, files: KeeperFiles, journal: int) -> None:
        self.state_dir = state_dir
        self.state_identity = identity_of(state_dir)
        self.files = files
        self.journal = JournalWriter(journal)
        self.folders = SpareFolders(files.spares, state_dir)

    def has_lost_state(self) -> bool:
        """Tells whether the state folder has been moved, removed or replaced."""
        return identity_of(self.state_dir) != self.state_identity

    def bucket_for(self, launch: Launch) -> "Bucket":
        from onward.core.bucket import Bucket

        return self._buckets.setdefault((*launch.bucket.items(),), Bucket(**launch.bucket))

    def note_signal(self, *_: object) -> None:
        self._signalled_at = time.monotonic()

    def is_shutting_down(self) -> bool:
        """Tells whether the keeper was just told to stop, as a step that fails now likely was."""
        return time.monotonic() - self._signalled_at <= _SHUTDOWN_SECONDS
