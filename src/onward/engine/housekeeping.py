"""Pruning old history, and copying a ledger that is in use."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onward.core.bucket_layout import ExecutionObjects
from onward.core.disk import flush_path, remove_tree
from onward.core.paths import execution_folder
from onward.definitions.durations import format_duration
from onward.engine.services import Services
from onward.engine.workspace import Workspace
from onward.errors import OnwardError, Refused
from onward.ledger.backends.sqlite import Sqlite
from onward.rules.records import ONWARD, Event

_BATCH = 200  # small, since engines wait for each transaction
_YIELD_SECONDS = 0.02
_PRUNE_EVERY_SECONDS = 3600

_log = logging.getLogger("onward")


def prune(services: Services, age_seconds: float, actor: str) -> list[str]:
    """Rows go before files, so that no execution is ever left without its files."""
    ledger, before, pruned = services.ledger, services.now() - age_seconds, list[str]()
    ids = ledger.pruning.prunable(before)
    for start in range(0, len(ids), _BATCH):
        with ledger.transaction():
            # Asked again, since one may have been retried.
            batch = [id for id in ids[start:][:_BATCH] if ledger.pruning.is_prunable(id, before)]
            if not batch:
                continue
            age = format_duration(age_seconds)
            message = f"Pruned {len(batch)} of the executions that ended over {age} ago."
            ledger.audit.add(
                Event(services.now(), "ledger.pruned", None, None, actor, "age", message)
            )
            for record in filter(None, map(ledger.executions.get, batch)):
                ledger.pruning.remove(record)
        pruned += batch
        services.pause(_YIELD_SECONDS)
    ledger.pruning.remove_unsendable(before, services.settings.notify.by_name())
    while ledger.pruning.remove_events(before, 10 * _BATCH):
        services.pause(_YIELD_SECONDS)
    _remove_files(services)
    return pruned


def _remove_files(services: Services) -> None:
    """A folder that cannot be removed holds up no other, and is tried again next time.

    So is all that is left when the bucket fails.
    """
    after, stuck, bucket = "", dict[str, str](), services.settings.open_bucket()
    while uids := services.ledger.pruning.with_files(after, _BATCH):
        for uid in uids:
            folder = execution_folder(services.state_dir, uid)
            try:
                remove_tree(folder)
                if bucket:
                    ExecutionObjects(bucket, uid).remove()
            except OSError as error:
                stuck[uid] = f"cannot remove {folder}: {error.strerror or error}"
        with services.ledger.transaction():
            for uid in set(uids) - stuck.keys():
                services.ledger.pruning.note_files_gone(uid)
        after = uids[-1]
        services.pause(_YIELD_SECONDS)
    if stuck:
        first, *others = stuck.values()
        raise OnwardError(first + (f" (and {len(others)} more)" if others else ""))


@contextmanager
def pruning_regularly(workspace: Workspace) -> Iterator[None]:
    retention, stopped = workspace.settings.retention, threading.Event()

    def keep_pruning(age_seconds: float) -> None:
        while not stopped.is_set():
            try:
                with workspace.open(surveyed=False) as services:
                    prune(services, age_seconds, ONWARD)
            except OnwardError as error:
                _log.warning("Pruning failed: %s", error)
            stopped.wait(min(_PRUNE_EVERY_SECONDS, max(age_seconds, 1)))

    if retention:
        threading.Thread(target=keep_pruning, args=[retention], daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def back_up(services: Services, target: Path, actor: str) -> None:
    """The copy is whole, or it is not there."""
    database = services.ledger.database
    if not isinstance(database, Sqlite):
        raise Refused("this ledger is in PostgreSQL; back it up with pg_dump --schema onward")
    if not services.settings.ledger_file(services.project).exists():
        raise Refused(f"{services.project} has no ledger yet")
    if os.path.lexists(target):
        raise Refused(f"{target} exists; name a new file")
    partial = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
    try:
        partial.touch(mode=0o600)
        try:
            database.copy_to(partial)
            flush_path(str(partial))
            partial.rename(target)
        finally:
            partial.unlink(missing_ok=True)
        flush_path(str(target.parent))
    except OSError as error:
        raise Refused(f"cannot write {target}: {error.strerror}") from None
    message = f"Copied the ledger to {target}."
    services.ledger.audit.add(
        Event(services.now(), "ledger.backed_up", None, None, actor, "requested", message)
    )
