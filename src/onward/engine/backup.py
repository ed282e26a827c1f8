"""Copying a ledger that is in use."""

import os
from pathlib import Path

from onward.core.disk import flush_path
from onward.errors import Refused
from onward.ledger.backends.sqlite import Sqlite
from onward.ledger.ledger import Ledger
from onward.rules.records import Event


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
