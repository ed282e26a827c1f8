"""Finding a project's ledger, making the first one, and copying one into PostgreSQL."""

import logging
import os
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from onward.core.disk import flush_path
from onward.definitions.settings.location import POSTGRES
from onward.definitions.settings.model import Settings
from onward.errors import LedgerUnavailable, Refused
from onward.ledger.backends import connect
from onward.ledger.backends.base import Database
from onward.ledger.backends.copy import copy_ledger
from onward.ledger.backends.sqlite import Sqlite
from onward.ledger.ledger import Ledger
from onward.ledger.migrate import migrate
from onward.rules.transitions import FINISHED, Status
from onward.runners.liveness.engines import LiveEngines

if TYPE_CHECKING:
    from onward.ledger.backends.postgres import Postgres

_log = logging.getLogger("onward")


def open_database(project: Path, settings: Settings, *, create: bool) -> Database:
    """Without `create`, a project that has no SQLite file yet gets an empty one in memory."""
    state, seconds = settings.state_folder(project), settings.lease_duration
    if not project.is_dir():  # or the state folder would make it anew
        raise LedgerUnavailable(f"the project {project} has been moved or removed")
    try:
        if settings.is_postgres:
            database = connect(settings.database or "", seconds)
            make_private(state)
        else:
            file = settings.ledger_file(project)
            if create and not (settings.require_existing_ledger and not file.exists()):
                make_private(state)
                _make_file(file, state)
            elif file.exists() and not state.exists():  # the ledger lies elsewhere
                with suppress(OSError):  # whoever only looks has no need of it
                    make_private(state)
            database = Sqlite(file if file.exists() else ":memory:")
    except OSError as error:
        raise Refused(f"cannot keep state in {error.filename}: {error.strerror}") from None
    if settings.require_existing_ledger and not database.tables():
        database.close()
        raise Refused(
            f"there is no ledger at {database.name if settings.is_postgres else file}, and "
            "requireExistingLedger is set. If it was lost, restore it, or all that has run would "
            "run again; if this is the first start, run `onward ledger create`"
        )
    return database


def make_private(state: Path) -> None:
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(state.iterdir()):
        state.chmod(0o700)
        (state / ".gitignore").write_text("*\n")


def _make_file(ledger: Path, state: Path) -> None:
    if not ledger.exists():
        ledger.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        ledger.touch(mode=0o600)
        for folder in {state.parent, ledger.parent.parent, ledger.parent}:
            flush_path(str(folder))


def require_sqlite(settings: Settings) -> None:
    """Refuses to copy from PostgreSQL. Call it before opening, which would make a ledger there."""
    if settings.is_postgres:
        is_variable = os.environ.get("ONWARD_DATABASE_URL")
        mend = "unset ONWARD_DATABASE_URL" if is_variable else "take `database` out of onward.yaml"
        raise Refused(f"the settings already name PostgreSQL; to copy the SQLite ledger, {mend}")


def copy_to_postgres(
    ledger: Ledger, engines: LiveEngines, project: Path, url: str, lease_seconds: float
) -> str:
    """Copies the ledger while nothing runs, as a result would miss the copy. Returns its name."""
    source, executions = ledger.database, ledger.executions
    if not url.startswith(POSTGRES):
        raise Refused("say where to copy it, as in postgresql://USER@HOST/DATABASE")
    if not isinstance(source, Sqlite) or not Path(source.name).exists():
        raise Refused(f"{project} has no SQLite ledger to copy")
    with source.transaction():
        if engines.servers() or executions.owners():
            raise Refused("an engine is using the ledger; stop it first")
        if running := executions.unowned_with_open_attempts():
            raise Refused(f"a step of execution {running[0]} still runs; wait for it, or cancel")
        with closing(connect(url, lease_seconds)) as target:
            with target.transaction():  # with its tables, so that a failure leaves no ledger
                migrate(target)
                copy_ledger(source, cast("Postgres", target))
            _warn_of_artifacts(ledger)
            return target.name


def _warn_of_artifacts(ledger: Ledger) -> None:
    ids = [
        record.id
        for status in Status
        if status not in FINISHED
        for record in ledger.executions.newest(None, status=status).items
        if any(step.stored_by is None for step in ledger.steps_of(record.id).with_artifacts())
    ]
    if ids:
        more = f" and {len(ids) - 5:,} more" if ids[5:] else ""
        _log.warning(
            "Artifacts are not copied. These unfinished executions have some, so finish them on "
            "this host: %s%s.",
            ", ".join(ids[:5]),
            more,
        )
