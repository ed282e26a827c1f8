"""Who may use the server: users, tokens, their roles and their secrets."""

import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from onward.engine.console_address import ConsoleAddress
from onward.engine.workspace import Workspace
from onward.errors import Conflict, Forbidden, NotFound, Refused, did_you_mean
from onward.ledger.accounts import Account as AccountRecord
from onward.ledger.ledger import Ledger
from onward.project.views import View, moment
from onward.rules.records import ONWARD, Event

ROLES = ("viewer", "operator", "admin")
SESSION_SECONDS = 30 * 86400
MIN_PASSWORD_CHARACTERS = 10

_LIFETIMES = {"token": None, "session": SESSION_SECONDS, "link": 86400}
_RESERVED = (ONWARD, "webhook")
_FIRST_ADMIN = "admin"


@dataclass(frozen=True)
class Account(View):
    name: str
    role: str
    created_at: datetime


class Identity(NamedTuple):
    """The user or token that a secret belongs to, as it was when the secret was shown."""

    name: str
    role: str
    has_password: bool
    inbox_read: int  # it has read every notification up to this number

    def has_role(self, role: str) -> bool:
        """Tells whether it has that role, or a higher one."""
        return ROLES.index(self.role) >= ROLES.index(role)


class Access:
    """Manages users and tokens, and the links and sessions by which users sign in.

    Each change is audited in its own transaction. Only hashes are stored, so each secret can be
    seen once: when it is returned.
    """

    def __init__(self, ledger: Ledger, address: ConsoleAddress, actor: str) -> None:
        self._audit_log = ledger.audit
        self._address = address
        self._accounts = ledger.accounts
        self._notifications = ledger.notifications
        self._transaction = ledger.transaction
        self._actor = actor

    def of_kind(self, kind: str) -> list[Account]:
        """Lists the users or the tokens, by name."""
        return [Account(a.name, a.role, moment(a.created_at)) for a in self._accounts.of_kind(kind)]

    def without_password(self) -> list[str]:
        return [user.name for user in self._accounts.of_kind("user") if not user.password]

    def add(self, kind: str, name: str, role: str) -> str:
        """Adds a token and returns it, or adds a user and returns the secret of their link."""
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.@+-]{0,63}", name):
            raise Refused(f"{name!r} cannot be a name; use up to 64 letters, digits and _ . @ + -")
        if name.lower() in _RESERVED:
            raise Refused(f"the audit log uses the name '{name}' itself; choose another")
        with self._transaction():
            if other := self._accounts.get(name):
                raise Conflict(f"a {other.kind} named '{name}' exists")
            account = AccountRecord(name, kind, _valid_role(role), time.time())
            self._accounts.put(account._replace(inbox_read=self._notifications.latest()))
            self._audit(f"{kind}.added", role, f"Added the {kind} '{name}' as {role}.")
            return self._issue(name, "token" if kind == "token" else "link")

    def remove(self, kind: str, name: str) -> None:
        with self._transaction():
            self._accounts.remove(self._find(kind, name).name)
            self._audit(f"{kind}.removed", "requested", f"Removed the {kind} '{name}'.")

    def set_role(self, name: str, role: str) -> None:
        with self._transaction():
            self._accounts.put(self._find("user", name)._replace(role=_valid_role(role)))
            self._audit("user.changed", "role", f"'{name}' is now {role}.")

    @contextmanager
    def staying_admin(self) -> Iterator[None]:
        """Undoes a change that leaves the actor no administrator, so that there always is one."""
        with self._transaction():
            yield
            if (actor := self._accounts.get(self._actor)) is None or actor.role != "admin":
                raise Conflict("you would be no administrator afterwards; another has to do that")

    def set_password(self, name: str, password: str) -> None:
        """Sets a user's password, and signs them out everywhere."""
        hashed = _new_hash(password)
        with self._transaction():
            self._put_password(name, hashed, self._actor)

    def change_password(self, current: str, password: str) -> str:
        """Sets the actor's own password, and returns the secret of their new session."""
        name, hashed = self._actor, _new_hash(password)
        matched = self._hash_matching(name, current)
        with self._transaction():
            if self._find("user", name).password in (None, matched):
                self._put_password(name, hashed, name)
                return self._issue(name, "session")
            message = "A new password was refused, as the current one was wrong."
            self._audit("user.change_refused", "password", message)
        raise Forbidden("the current password is wrong")

    def link(self, name: str) -> str:
        """Makes a one-time link in place of any that the user has, and returns its secret."""
        with self._transaction():
            self._accounts.remove_passes(self._find("user", name).name, "link")
            self._audit("user.changed", "link", f"Made a sign-in link for '{name}'.")
            return self._issue(name, "link")

    def link_to(self, secret: str) -> str:
        """Returns the address at which the secret of a one-time link signs its user in."""
        return f"{self._address.read()}/sign-in/{secret}"

    def first_link(self) -> str | None:
        """Makes a link for an administrator, unless one of them already has a way in."""
        with self._transaction():
            admins = [user for user in self._accounts.of_kind("user") if user.role == "admin"]
            signed_in = self._accounts.signed_in(time.time())
            if any(admin.password or admin in signed_in for admin in admins):
                return None
            if _FIRST_ADMIN in (admin.name for admin in admins):
                return self.link(_FIRST_ADMIN)
            if admins or self._accounts.get(_FIRST_ADMIN):
                return None
            return self.add("user", _FIRST_ADMIN, "admin")

    def holder(self, kind: str, secret: str) -> Identity | None:
        """Finds whose token, session or link this is, unless it has expired."""
        found = self._accounts.holder(_hash(secret), kind, time.time())
        return found and Identity(found.name, found.role, bool(found.password), found.inbox_read)

    def live_sessions(self, secrets: Iterable[str]) -> set[str]:
        live = self._accounts.session_hashes(time.time())
        return {secret for secret in secrets if _hash(secret) in live}

    def sign_in_by_link(self, secret: str, password: str = "") -> str | None:
        """Uses up a link, sets any password, and returns a session's secret. None if it is dead."""
        if self.holder("link", secret) is None:  # so that a guess takes no lock
            return None
        hashed = password and _new_hash(password)
        with self._transaction():
            if (user := self.holder("link", secret)) is None:
                return None
            self._accounts.remove_pass(_hash(secret))
            if hashed:
                self._put_password(user.name, hashed, user.name)
            return self._begin_session(user.name, "link")

    def sign_in(self, name: str, password: str) -> str | None:
        """Returns the secret of a new session, or None if the name or the password is wrong."""
        matched = self._hash_matching(name, password)
        with self._transaction():
            user = self._accounts.get(name)  # it may have changed during the hashing
            if matched and user and user.password == matched:
                return self._begin_session(name, "password")
            if user and user.kind == "user":
                self._audit("user.sign_in_failed", "password", "A wrong password was given.", name)
        return None

    def sign_out(self, session: str) -> None:
        with self._transaction():
            self._accounts.remove_pass(_hash(session))
            self._audit("user.signed_out", "requested", "Signed out.")

    def _hash_matching(self, name: str, password: str) -> str | None:
        """Returns the user's stored hash if this is their password."""
        user = self._accounts.get(name)
        stored = (user and user.password) or "scrypt$$"  # an unknown name takes as long
        is_right = hmac.compare_digest(_hash_password(password, stored.split("$")[1]), stored)
        return stored if is_right else None

    def _put_password(self, name: str, hashed: str, actor: str) -> None:
        self._accounts.put(self._find("user", name)._replace(password=hashed))
        for kind in ("session", "link"):
            self._accounts.remove_passes(name, kind)
        self._audit("user.changed", "password", f"'{name}' has a new password.", actor)

    def _begin_session(self, name: str, means: str) -> str:
        self._audit("user.signed_in", means, f"Signed in with a {means}.", name)
        return self._issue(name, "session")

    def _issue(self, name: str, kind: str) -> str:
        secret = f"onw_{secrets.token_hex(24)}"
        now, lifetime = time.time(), _LIFETIMES[kind]
        self._accounts.remove_expired(now)
        self._accounts.add_pass(_hash(secret), name, kind, lifetime and now + lifetime)
        return secret

    def _find(self, kind: str, name: str) -> AccountRecord:
        accounts = {account.name: account for account in self._accounts.of_kind(kind)}
        if name not in accounts:
            raise NotFound(f"no {kind} is named '{name}'{did_you_mean(name, accounts)}")
        return accounts[name]

    def _audit(self, type: str, reason: str, message: str, actor: str | None = None) -> None:
        now = time.time()
        self._audit_log.add(Event(now, type, None, None, actor or self._actor, reason, message))


@contextmanager
def open_access(folder: Path, actor: str, *, create: bool) -> Iterator[Access]:
    """Opens a project's ledger for a command that manages its accounts."""
    with Workspace(folder).open(create=create) as services:
        yield Access(services.ledger, services.address, actor)


def _valid_role(role: str) -> str:
    if role not in ROLES:
        raise Refused(f"unknown role '{role}'{did_you_mean(role, ROLES)}")
    return role


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _new_hash(password: str) -> str:
    if not MIN_PASSWORD_CHARACTERS <= len(password) <= 1000:
        raise Refused(f"a password has {MIN_PASSWORD_CHARACTERS} to 1,000 characters")
    return _hash_password(password, secrets.token_hex(16))


def _hash_password(password: str, salt: str) -> str:
    hashed = hashlib.scrypt(password.encode(), salt=salt.encode(), n=2**14, r=8, p=5)
    return f"scrypt${salt}${hashed.hex()}"
