"""What hosts that share a PostgreSQL ledger tell each other: of attempts, leases and roles."""

from collections.abc import Collection
from typing import NamedTuple

from onward.core.attempts import Attempt, AttemptNumber, Receipt
from onward.ledger.backends.base import Database
from onward.ledger.stored_forms import ATTEMPT, attempt_from, attempt_row

SERVER, RECONCILER = "server", "reconciler"  # the roles
_THAT_ONE = "execution = ? AND step = ? AND number = ?"


class Unheard(NamedTuple):
    """An attempt whose own receipt has not reached the ledger."""

    attempt: Attempt
    is_unwanted: bool
    is_unconfirmed: bool
    owner: str | None  # of its execution


class Relays:
    def __init__(self, database: Database) -> None:
        self._database = database

    def unheard(self, keepers: Collection[str]) -> list[Unheard]:
        rows = self._database.rows(
            f"SELECT {ATTEMPT.list}, is_unwanted, is_unconfirmed,"
            " (SELECT owner FROM executions WHERE id = execution) FROM attempts"
            " WHERE ((outcome IS NULL AND receipt IS NULL) OR is_unconfirmed)"
            " AND keeper = ANY (?)",
            [list(keepers)],
        )
        return [Unheard(attempt_from(row[:-3]), *row[-3:]) for row in rows]

    def receipts(self) -> dict[Attempt, str]:
        """Returns the JSON of the receipts that were handed over for attempts still open."""
        sql = f"SELECT {ATTEMPT.list}, receipt FROM attempts"
        rows = self._database.rows(f"{sql} WHERE outcome IS NULL AND receipt IS NOT NULL")
        return {attempt_from(row[:-1]): row[-1] for row in rows}

    def hand_over(self, attempt: Attempt, receipt: str) -> None:
        sql = f"UPDATE attempts SET receipt = ? WHERE {_THAT_ONE} AND outcome IS NULL"
        self._database.run(sql, [receipt, *attempt_row(attempt)[:3]])

    def ask_to_stop(self, attempt: Attempt) -> None:
        sql = f"UPDATE attempts SET is_unwanted = TRUE WHERE {_THAT_ONE} AND NOT is_unwanted"
        self._database.run(sql, attempt_row(attempt)[:3])

    def ask_to_stop_unconfirmed(self, id: str) -> None:
        sql = "UPDATE attempts SET is_unwanted = TRUE WHERE execution = ? AND is_unconfirmed"
        self._database.run(sql, [id])

    def confirm_if_first(self, attempt: Attempt, receipt: Receipt, text: str) -> bool:
        sql = (
            "UPDATE attempts SET is_unconfirmed = FALSE, receipt = ?, outcome = ?, error = ?,"
            f" finished_at = coalesce(?, finished_at) WHERE {_THAT_ONE} AND is_unconfirmed"
        )
        values = [text, receipt.outcome, receipt.error, receipt.at, *attempt_row(attempt)[:3]]
        return self._database.run(sql, values) == 1

    def has_unconfirmed(self, id: str, step: str) -> bool:
        sql = "SELECT 1 FROM attempts WHERE execution = ? AND step = ? AND is_unconfirmed LIMIT 1"
        return bool(self._database.rows(sql, [id, step]))

    def unconfirmed(self, id: str) -> set[tuple[str, AttemptNumber]]:
        sql = "SELECT step, number FROM attempts WHERE execution = ? AND is_unconfirmed"
        return {(step, AttemptNumber.from_stored(n)) for step, n in self._database.rows(sql, [id])}


_NOW = "date_part('epoch', clock_timestamp())"
# No host could renew while the server was down, so each gets a moment to.
_HAS_JUST_STARTED = "clock_timestamp() < pg_postmaster_start_time() + interval '3 seconds'"
_FORGOTTEN_SECONDS = 86400


class Leases:
    def __init__(self, database: Database) -> None:
        self._database = database

    def renew(self, host: str, seconds: float) -> None:
        self._database.run(
            f"INSERT INTO leases (host, expires_at) VALUES (?, {_NOW} + ?) ON CONFLICT (host)"
            " DO UPDATE SET expires_at = greatest(leases.expires_at, excluded.expires_at)",
            [host, seconds],
        )

    def live_hosts(self) -> set[str]:
        sql = f"SELECT host FROM leases WHERE expires_at > {_NOW} OR {_HAS_JUST_STARTED}"
        return {host for (host,) in self._database.rows(sql)}

    def forget_old(self) -> None:
        self._database.run(f"DELETE FROM leases WHERE expires_at < {_NOW} - {_FORGOTTEN_SECONDS}")

    def engines(self, role: str) -> list[str]:
        sql = "SELECT engine FROM roles WHERE role = ? ORDER BY engine"
        return [engine for (engine,) in self._database.rows(sql, [role])]

    def take_role(self, role: str, engine: str) -> None:
        sql = "INSERT INTO roles (role, engine) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self._database.run(sql, [role, engine])

    def drop_role(self, role: str, engine: str) -> None:
        self._database.run("DELETE FROM roles WHERE role = ? AND engine = ?", [role, engine])
