"""Everything outside the rules that an engine works with."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onward.core.paths import execution_folder
from onward.core.rows import BadRows, read_rows
from onward.definitions.settings.model import Settings
from onward.engine.bucket_files import Fetcher
from onward.engine.preparer import Preparer
from onward.errors import Refused
from onward.ledger.ledger import Ledger
from onward.rules.executions.preparation import ReadRows
from onward.rules.executions.state import ExecutionState
from onward.runners.courier_process import Courier
from onward.runners.liveness.engines import Presence
from onward.runners.protocol import Runner

if TYPE_CHECKING:
    from onward.engine.assets.mirror.writer import Mirror
    from onward.engine.hosts.remote_attempts import OtherHosts
    from onward.runners.temporal.runner import QueueRunner

DEFAULT_PORT = 8420
LOOK_SECONDS = 0.1
"""How often to look for what other processes have done. An engine's own steps never wait for it."""


@dataclass(frozen=True)
class Services:
    project: Path
    state_dir: str
    settings: Settings
    ledger: Ledger
    runner: Runner
    presence: Presence
    courier: Courier
    other_hosts: "OtherHosts | None" = None
    now: Callable[[], float] = time.time
    monotonic: Callable[[], float] = time.monotonic
    pause: Callable[[float], None] = time.sleep
    fetcher: Fetcher = field(default_factory=Fetcher)
    mirror: "Mirror | None" = field(default=None, kw_only=True)
    """The presence, if that keeps the assets in a bucket."""
    queues: "QueueRunner | None" = field(default=None, kw_only=True)

    @property
    def address(self) -> str:
        """Where people reach the console."""
        file = Path(self.state_dir, "address")
        last_served = file.read_text() if file.exists() else ""
        address = self.settings.public_url or last_served or f"http://127.0.0.1:{DEFAULT_PORT}"
        return address.rstrip("/")

    @property
    def preparer(self) -> Preparer:
        return Preparer(self.read_rows)

    def read_rows(self, file: ReadRows) -> Iterator[Any]:
        self.fetcher.require(self.settings, self.state_dir, file.uid, file.needs)
        top = execution_folder(self.state_dir, file.uid) if file.is_artifact else self.project
        try:
            yield from read_rows(Path(top, file.path), file.decimal)
        except BadRows as error:
            raise Refused(f"forEach.file: {error}") from None

    def note_address(self, address: str) -> None:
        with suppress(OSError):
            Path(self.state_dir, "address").write_text(address)

    @contextmanager
    def editing(self, id: str) -> Iterator[ExecutionState]:
        """One transaction on one execution, for changes that start no step."""
        with self.ledger.transaction():
            state = self.ledger.load(id)
            yield state
            self.ledger.save(state)
