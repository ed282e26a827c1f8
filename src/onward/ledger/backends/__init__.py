"""From a ledger's address to its database."""

from onward.definitions.settings.location import POSTGRES
from onward.errors import Refused
from onward.ledger.backends.base import Database
from onward.ledger.backends.sqlite import Sqlite


def connect(address: str, lease_seconds: float) -> Database:
    """The address is a PostgreSQL URL, or else a SQLite file."""
    if not address.startswith(POSTGRES):
        return Sqlite(address)
    try:
        from onward.ledger.backends.postgres import Postgres
    except ImportError:
        raise Refused("PostgreSQL needs an extra; run: pip install 'onward[postgres]'") from None
    return Postgres(address, lease_seconds)
