"""Copying a ledger that is in use, and putting such a copy in its place."""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from onward.core.disk import flush_path
from onward.errors import Conflict, Refused
from onward.ledger.backends.base import Database
from onward.ledger.backends.sqlite import Sqlite
from onward.ledger.ledger import Ledger
from onward.ledger.migrate import IN_EVERY_LEDGER
from onward.rules.records import Event
from onward.runners.liveness import locks

Opening = Callable[[Database], Ledger]


def back_up(ledger: Ledger, project: Path, target: Path, actor: str, now: float) -> None:
    """Writes a copy of the ledger to a new file, which appears whole or not at all."""
    database = ledger.database
    if not isinstance(database, Sqlite):
        raise Refused("this ledger is in PostgreSQL; back it up with pg_dump --schema onward")
    if not Path(database.name).exists():
        raise Refused(f"{project} has no ledger yet")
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
    ledger.audit.add(Event(now, "ledger.backed_up", None, None, actor, "requested", message))


def restore(backup: Path, file: Path, opening: Opening, actor: str, now: float) -> Path | None:
    """Puts a held copy of the backup in the ledger's place. Returns where the old one is kept."""
    for folder, refusal in (
        (f"{file}-engines", "an engine is using the ledger; stop it first"),
        (f"{file}-keepers", "steps still run; let them end first"),
    ):
        if any(locks.is_held(f"{folder}/{name}") for name in locks.names_in(folder)):
            raise Conflict(refusal)
    if not backup.is_file():
        raise Refused(f"{backup} is not a file")
    partial = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
    kept = file.with_name(f"{file.name}.replaced-{int(now)}") if file.exists() else None
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial.touch(mode=0o600)
        _copy_and_hold(backup, partial, opening, actor, now)
        if kept:
            os.link(file, kept)
        # A crash from here on leaves the old ledger without its last commits, which holds it too.
        for suffix in ("-wal", "-shm"):
            with suppress(FileNotFoundError):
                os.rename(f"{file}{suffix}", f"{kept or file.with_suffix('.lost')}{suffix}")
        flush_path(str(file.parent))
        partial.rename(file)
        flush_path(str(file.parent))
    except OSError as error:
        raise Refused(f"cannot restore {file}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)
    return kept


def _copy_and_hold(backup: Path, copy: Path, opening: Opening, actor: str, now: float) -> None:
    with closing(Sqlite(backup)) as source:
        if not source.tables() >= IN_EVERY_LEDGER:
            raise Refused(f"{backup} is not a ledger")
        source.copy_to(copy)  # this reads all of it, and so finds any damage
    with closing(Sqlite(copy)) as database:
        ledger = opening(database)  # which refuses one from a newer release
        with ledger.transaction():
            ledger.begin_hold(
                ledger.count_file.read(), "restored", f"It was restored from {backup}", actor, now
            )
    flush_path(str(copy))
