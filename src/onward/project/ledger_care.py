"""Pruning a ledger, restoring it, and confirming one that has gone back in time."""

import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from onward.definitions.durations import parse_duration
from onward.engine import backup, submission, time_repairs
from onward.engine.ledger_setup import make_private
from onward.engine.reserve import use_reserve_if_full
from onward.engine.workspace import Workspace
from onward.errors import Refused
from onward.ledger.hold import CountFile
from onward.ledger.ledger import Ledger
from onward.ledger.notifications import Routing


def prune(workspace: Workspace, older_than: str | None, actor: str, *, dry_run: bool) -> list[str]:
    if not dry_run:
        use_reserve_if_full(str(workspace.settings.state_folder(workspace.folder)))
    with workspace.open() as services:
        try:
            age = services.settings.retention if older_than is None else parse_duration(older_than)
        except ValueError as error:
            raise Refused(str(error)) from None
        if age is None:
            raise Refused("say how old, as in --older-than 90d, or set retention in onward.yaml")
        if dry_run:
            return services.ledger.pruning.prunable(services.clock.now() - age)
        return services.pruner.prune(age, actor)


def restore(workspace: Workspace, file: Path, actor: str) -> Path | None:
    settings, project = workspace.settings, workspace.folder
    if settings.is_postgres:
        raise Refused(
            "this ledger is in PostgreSQL; restore it with pg_restore or psql, and keep each "
            "host's state folder, by which Onward notices that the ledger has gone back"
        )
    workspace.close()
    make_private(state := settings.state_folder(project))
    ledger = settings.ledger_file(project)
    count_file_for = partial(CountFile, str(state), str(ledger))
    opening = partial(
        Ledger, folder_of=str, routing=Routing(settings.notify.route), count_file_for=count_file_for
    )
    return backup.restore(file, ledger, opening, actor, time.time())


def confirm(workspace: Workspace, actor: str) -> list[str]:
    with workspace.open(create=True, record_orphans=False) as services:
        services.orphans.record()
        unsafe = _assets_with_unsafe_syncs(workspace) if workspace.has_assets else []
        with services.mirror.writing_through() if services.mirror and unsafe else nullcontext():
            return time_repairs.confirm(services.ledger, unsafe, actor, services.clock.now())


def _assets_with_unsafe_syncs(workspace: Workspace) -> list[str]:
    def is_unsafe(workflow: str) -> bool:
        return submission.find_plan(workspace.folder, workflow)[0].may_have_effects

    return [
        name
        for name, asset in workspace.graph().assets.items()
        if any(e.sync and e.sync.workflow and is_unsafe(e.sync.workflow) for e in asset.entries)
    ]
