"""Users and tokens, and the passes by which they are known."""

from typing import Any, NamedTuple

from onward.ledger.backends.base import Database
from onward.ledger.sql import Columns


class Account(NamedTuple):
    name: str
    kind: str
    role: str
    created_at: float
    password: str | None = None  # its hash
    inbox_read: int = 0  # it has read every notification up to this number


_ACCOUNT = Columns(Account._fields)
_HOLDS = "name IN (SELECT account FROM passes WHERE {} AND coalesce(expires_at > ?, TRUE))"


class Accounts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, account: Account) -> None:
        self._database.run(
            f"INSERT INTO accounts ({_ACCOUNT.list}) VALUES ({_ACCOUNT.placeholders})"
            f" ON CONFLICT (name) DO UPDATE SET {Columns(_ACCOUNT.names[1:]).from_excluded}",
            account,
        )

    def remove(self, name: str) -> None:
        self._database.run("DELETE FROM accounts WHERE name = ?", [name])

    def get(self, name: str) -> Account | None:
        return next(iter(self._accounts("name = ?", name)), None)

    def of_kind(self, kind: str) -> list[Account]:
        return self._accounts("kind = ? ORDER BY name", kind)

    def holder(self, hash: str, kind: str, now: float) -> Account | None:
        holders = self._accounts(_HOLDS.format("hash = ? AND passes.kind = ?"), hash, kind, now)
        return next(iter(holders), None)

    def signed_in(self, now: float) -> list[Account]:
        return self._accounts(_HOLDS.format("passes.kind = 'session'"), now)

    def session_hashes(self, now: float) -> set[str]:
        sql = "SELECT hash FROM passes WHERE kind = 'session' AND expires_at > ?"
        return {hash for (hash,) in self._database.rows(sql, [now])}

    def add_pass(self, hash: str, account: str, kind: str, expires_at: float | None) -> None:
        sql = "INSERT INTO passes (hash, account, kind, expires_at) VALUES (?, ?, ?, ?)"
        self._database.run(sql, [hash, account, kind, expires_at])

    def remove_pass(self, hash: str) -> None:
        self._database.run("DELETE FROM passes WHERE hash = ?", [hash])

    def remove_passes(self, account: str, kind: str) -> None:
        self._database.run("DELETE FROM passes WHERE account = ? AND kind = ?", [account, kind])

    def remove_expired(self, now: float) -> None:
        self._database.run("DELETE FROM passes WHERE expires_at <= ?", [now])

    def _accounts(self, where: str, *values: Any) -> list[Account]:
        rows = self._database.rows(f"SELECT {_ACCOUNT.list} FROM accounts WHERE {where}", values)
        return [Account(*row) for row in rows]
