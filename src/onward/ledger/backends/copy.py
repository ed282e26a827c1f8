"""Copying a whole ledger from SQLite into PostgreSQL."""

from typing import TYPE_CHECKING

from onward.errors import Refused
from onward.ledger.backends.sqlite import Sqlite
from onward.ledger.sql import Columns

if TYPE_CHECKING:
    from onward.ledger.backends.postgres import Postgres

_ABOUT_ITSELF = {"migrations", "identity", "leases", "roles"}
_NUMBERED = ("executions", "audit", "notifications")


def copy_ledger(source: Sqlite, target: "Postgres") -> None:
    """Copies every table or none. Both ledgers must be of this release's format."""
    # In the order in which they were made, so that each comes after those that it refers to.
    made = source.rows("SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY rowid")
    tables = [name for (name,) in made if name in target.tables() - _ABOUT_ITSELF]
    with target.transaction():
        if any(target.rows(f"SELECT 1 FROM {table} LIMIT 1") for table in tables):
            raise Refused(f"the ledger {target.name} is in use already; copy into a new one")
        for table in tables:
            names = source.rows("SELECT name FROM pragma_table_info(?)", [table])
            columns = Columns(name for (name,) in names).list
            target.copy_in(table, columns, source.each_row(f"SELECT {columns} FROM {table}"))
        for table in _NUMBERED:
            sequence = f"pg_get_serial_sequence('{table}', 'number')"
            target.rows(f"SELECT setval({sequence}, max(number)) FROM {table}")
        target.run(f"ANALYZE {', '.join(tables)}")
