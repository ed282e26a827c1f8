"""The commands that look after a server: its ledger, users and tokens."""

import getpass
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Literal

from onward.cli.options import HERE, AsJson, Folder
from onward.cli.output import (
    first_few,
    local_time,
    print_json,
    print_table,
    print_text,
    print_views,
    say,
)
from onward.cli.parser import Parameter
from onward.errors import Refused
from onward.project.accounts import Access, open_access
from onward.project.project import Project, login_name

Name = Annotated[str, Parameter(help="As the audit log and `approvers` have it.")]
Role = Annotated[
    Literal["viewer", "operator", "admin"],
    Parameter(help="A viewer reads, an operator also acts, an admin also manages users."),
]


def prune(
    *,
    older_than: Annotated[str | None, Parameter(help="As in 90d; by default, retention.")] = None,
    dry_run: Annotated[bool, Parameter(help="Only list what would be removed.")] = False,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Remove finished executions, with their logs and artifacts, and old events."""
    ids = Project(project).prune(older_than=older_than, dry_run=dry_run)
    if as_json:
        print_json({"pruned": ids})
    elif dry_run and ids:
        print_text("\n".join(ids))
    say(f"{'Would prune' if dry_run else 'Pruned'} {len(ids)} of the executions.")


def backup(
    file: Annotated[Path, Parameter(help="A new file.")], /, *, project: Folder = HERE
) -> None:
    """Copy the ledger, even while it is in use."""
    Project(project).backup(file)
    say(f"Wrote {file}. Logs and artifacts are not in it.")


def restore(
    file: Annotated[Path, Parameter(help="As `onward backup` wrote it.")],
    /,
    *,
    project: Folder = HERE,
) -> None:
    """Put a backup in the ledger's place."""
    kept = Project(project).restore(file)
    say(f"Restored {file}." + (f" The ledger that was there is now {kept}." if kept else ""))
    say("Nothing starts until `onward ledger confirm`. Read `onward list` first.")


def confirm_ledger(*, project: Folder = HERE, as_json: AsJson = False) -> None:
    """Go on with a ledger that has gone back in time."""
    ids = Project(project).confirm_ledger()
    if as_json:
        print_json({"inDoubt": ids})
    say(
        "Confirmed. The ids and keys of later executions are forgotten: a request that repeats one "
        "runs again. Ticks until now are not caught up."
    )
    if ids:
        shown = first_few(ids, 10)
        say(f"The unfinished steps of these are in doubt; resolve, retry or cancel each: {shown}")


def reset_clock(*, project: Folder = HERE) -> None:
    """Go on from now, after the clock was ahead and was set back."""
    Project(project).reset_clock()
    say("Schedules and assets go on from now.")


def create_ledger(*, project: Folder = HERE) -> None:
    """Make the first ledger, where requireExistingLedger keeps other commands from it."""
    say(f"The ledger {Project(project).create_ledger()} is ready.")


def copy_ledger(
    url: Annotated[str, Parameter(help="As in postgresql://USER@HOST/DATABASE.")],
    /,
    *,
    project: Folder = HERE,
) -> None:
    """Copy the SQLite ledger into PostgreSQL."""
    name = Project(project).copy_ledger(url)
    say(
        f"Copied the ledger to {name}. Point `database` there for every engine and cron job: "
        "one that goes on with the old ledger would run the same work again."
    )


def add_user(name: Name, /, *, role: Role, project: Folder = HERE) -> None:
    """Add a user, and print a link that signs them in once."""
    with _access(project) as access:
        _print_link(access, name, access.add("user", name, role))


def link(name: Name, /, *, project: Folder = HERE) -> None:
    """Print a new link that signs a user in once."""
    with _access(project) as access:
        _print_link(access, name, access.link(name))


def password(name: Name, /, *, project: Folder = HERE) -> None:
    """Set a user's password, from the terminal or standard input."""
    if sys.stdin.isatty():
        text = getpass.getpass(f"New password for {name}: ")
        if text != getpass.getpass("Again: "):
            raise Refused("the two differ")
    else:
        text = sys.stdin.buffer.readline(10_000).decode("utf-8-sig", "replace").rstrip("\r\n")
    with _access(project) as access:
        access.set_password(name, text)
    say(f"{name} has a new password, and is signed out everywhere.")


def role(name: Name, role: Role, /, *, project: Folder = HERE) -> None:
    """Change a user's role."""
    with _access(project) as access:
        access.set_role(name, role)
    say(f"{name} is now {role}.")


def remove_user(name: Name, /, *, project: Folder = HERE) -> None:
    """Remove a user, and sign them out."""
    _remove("user", name, project)


def list_users(*, project: Folder = HERE, as_json: AsJson = False) -> None:
    """List the users."""
    _list("user", project, as_json)


def create_token(name: Name, /, *, role: Role, project: Folder = HERE) -> None:
    """Print a new token for the HTTP API. It cannot be shown again."""
    with _access(project) as access:
        print_text(access.add("token", name, role))


def revoke_token(name: Name, /, *, project: Folder = HERE) -> None:
    """Remove a token."""
    _remove("token", name, project)


def list_tokens(*, project: Folder = HERE, as_json: AsJson = False) -> None:
    """List the tokens' names."""
    _list("token", project, as_json)


LEDGER = (create_ledger, copy_ledger, confirm_ledger, reset_clock)
USERS = (add_user, list_users, link, password, role, remove_user)
TOKENS = (create_token, list_tokens, revoke_token)


def _access(project: Path, *, create: bool = True) -> AbstractContextManager[Access]:
    return open_access(project, login_name(), create=create)


def _print_link(access: Access, name: str, secret: str) -> None:
    print_text(access.link_to(secret))
    say(f"This link signs {name} in once, within a day. They can then choose a password.")


def _remove(kind: str, name: str, project: Path) -> None:
    with _access(project) as access:
        access.remove(kind, name)
    say(f"Removed the {kind} {name}.")


def _list(kind: str, project: Path, as_json: bool) -> None:
    with _access(project, create=False) as access:
        accounts = access.of_kind(kind)
    if as_json:
        print_views(accounts)
    elif accounts:
        rows = ((a.name, a.role, local_time(a.created_at)) for a in accounts)
        print_table(("NAME", "ROLE", "CREATED"), rows)
    else:
        say(f"No {kind}s.")
