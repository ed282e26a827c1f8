"""Pruning old history."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

from onward.core.bucket_layout import ExecutionObjects
from onward.core.clock import Clock
from onward.core.disk import remove_tree
from onward.core.paths import execution_folder
from onward.definitions.durations import format_duration
from onward.definitions.settings.model import Settings
from onward.engine.reserve import is_full, keep_reserve
from onward.errors import OnwardError
from onward.ledger.ledger import Ledger
from onward.rules.records import Event

_BATCH = 200  # small, since engines wait for each transaction
_YIELD_SECONDS = 0.02
_PRUNE_EVERY_SECONDS = 3600

_log = logging.getLogger("onward")


@dataclass(frozen=True)
class Pruner:
    """Removes old history. Rows go before files, so no execution is ever left without its files."""

    ledger: Ledger
    settings: Settings
    state_dir: str
    clock: Clock

    def prune(self, age_seconds: float, actor: str) -> list[str]:
        """Removes what ended longer ago than that, and returns the ids of the executions."""
        ledger, before, pruned = self.ledger, self.clock.now() - age_seconds, list[str]()
        ids = iter(ledger.pruning.prunable(before))
        # On a full disk, the files of each have to make room for the commit that removes the next.
        while some := list(islice(ids, 1 if (was_full := is_full(self.state_dir)) else _BATCH)):
            with ledger.transaction():
                # Asked again, since one may have been retried.
                batch = [id for id in some if ledger.pruning.is_prunable(id, before)]
                if not batch:
                    continue
                age = format_duration(age_seconds)
                message = f"Pruned {len(batch)} of the executions that ended over {age} ago."
                ledger.audit.add(
                    Event(self.clock.now(), "ledger.pruned", None, None, actor, "age", message)
                )
                for record in filter(None, map(ledger.executions.get, batch)):
                    ledger.pruning.remove(record)
            pruned += batch
            self._remove_files() if was_full else self.clock.pause(_YIELD_SECONDS)
        ledger.pruning.remove_unsendable(before, self.settings.notify.by_name())
        while ledger.pruning.remove_events(before, 10 * _BATCH):
            self.clock.pause(_YIELD_SECONDS)
        while ledger.pruning.remove_unused_definitions(_BATCH):
            self.clock.pause(_YIELD_SECONDS)
        self._remove_files()
        keep_reserve(self.state_dir)
        return pruned

    def _remove_files(self) -> None:
        """Removes the files of pruned executions. Any that resist are tried again next time."""
        after, stuck, bucket = "", dict[str, str](), self.settings.open_bucket()
        while uids := self.ledger.pruning.with_files(after, _BATCH):
            for uid in uids:
                folder = execution_folder(self.state_dir, uid)
                try:
                    remove_tree(folder)
                    if bucket:
                        ExecutionObjects(bucket, uid).remove()
                except OSError as error:
                    stuck[uid] = f"cannot remove {folder}: {error.strerror or error}"
            with self.ledger.transaction():
                for uid in set(uids) - stuck.keys():
                    self.ledger.pruning.note_files_gone(uid)
            after = uids[-1]
            self.clock.pause(_YIELD_SECONDS)
        if stuck:
            first, *others = stuck.values()
            raise OnwardError(first + (f" (and {len(others)} more)" if others else ""))


@contextmanager
def pruning_regularly(retention: float | None, prune: Callable[[float], None]) -> Iterator[None]:
    """Prunes in a thread during the block, if there is a `retention`."""
    stopped = threading.Event()

    def keep_pruning(age_seconds: float) -> None:
        while not stopped.is_set():
            try:
                prune(age_seconds)
            except OnwardError as error:
                _log.warning("Pruning failed: %s", error)
            stopped.wait(min(_PRUNE_EVERY_SECONDS, max(age_seconds, 1)))

    if retention:
        threading.Thread(target=keep_pruning, args=[retention], daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
