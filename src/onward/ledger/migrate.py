"""Brings a ledger up to this release's format. A released migration is never edited."""

import os
from pathlib import Path

from onward.errors import Refused
from onward.ledger.backends.base import Database

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
IN_EVERY_LEDGER = frozenset({"migrations", "executions"})  # the tables by which one is known


def migrate(database: Database) -> None:
    version = _version(database)
    database.adopt()
    if version == len(MIGRATIONS):
        return
    with database.transaction():
        # Asked again under the lock, since another process may have got here first.
        version = _version(database)
        database.migrate("CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY)")
        for number, file in enumerate(MIGRATIONS[version:], start=version + 1):
            database.migrate(file.read_text().replace("{random}", os.urandom(8).hex()))
            database.run("INSERT INTO migrations (version) VALUES (?)", [number])


def is_current(database: Database) -> bool:
    """Tells whether a ledger that was migrated before still has this release's format."""
    return bool(database.rows("SELECT max(version) FROM migrations")[0][0] == len(MIGRATIONS))


def _version(database: Database) -> int:
    tables = database.tables()
    if not tables:
        return 0
    if not tables >= IN_EVERY_LEDGER:
        raise Refused(f"{database.name} is some other program's database, not a ledger")
    version: int = database.rows("SELECT max(version) FROM migrations")[0][0]
    if version > len(MIGRATIONS):
        raise Refused(
            f"the ledger {database.name} is from a newer release of Onward (format {version}; this "
            f"one reads up to {len(MIGRATIONS)}), so it was left untouched; upgrade Onward"
        )
    return version
