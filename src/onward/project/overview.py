"""What in a project needs a person, what runs, and what comes next."""

import os
import time
from typing import NamedTuple

from onward.definitions.problems import Problem
from onward.engine.workspace import Workspace
from onward.errors import NotFound, Refused, StillLoading
from onward.ledger.ledger import Ledger
from onward.ledger.search import Filters, find, latest_failures, with_open_approvals
from onward.ledger.sql import Paging
from onward.project.asset_reader import GLANCE_SECONDS, AssetReader, Survey
from onward.project.asset_views import AssetStatus, Suspended
from onward.project.execution_detail import undo_stop
from onward.project.rare_views import Pause, pause_view
from onward.project.step_views import StepViews
from onward.project.views import Execution, Step, execution_view
from onward.project.workflows import Workflow, workflow_view
from onward.rules.records import ExecutionRecord
from onward.rules.transitions import Status, StepStatus

_EXECUTIONS_READ = 50  # of a kind of which only some are shown
_APPROVALS = 20  # of each execution
_RECENT_SECONDS = 7 * 86400


class Overview(NamedTuple):
    executions: dict[str, list[Execution]]  # by status; any that asks counts as awaiting approval
    troubled_assets: list[AssetStatus]
    halted_assets: int
    resource_errors: str | None
    unset_secrets: list[tuple[str, str]]  # each webhook that refuses all, with its variable
    halt: Suspended | None  # of all assets
    workflow_errors: list[Problem]
    upcoming: list[Workflow]  # the one with the next tick is first
    pauses: list[Pause]


def read_overview(workspace: Workspace, ledger: Ledger, rows: int) -> Overview:
    """Gives `rows` executions of each status at most, and one more to show that there are more."""
    now, listing = time.time(), workspace.workflows.listing()
    pauses = ledger.pauses.current(now)
    scheduled = [workflow_view(listed, now, 1, pauses) for listed in listing.scheduled.values()]
    try:
        survey = AssetReader(workspace, GLANCE_SECONDS).survey()
    except (NotFound, StillLoading):
        survey = Survey()
    except Refused as error:
        survey = Survey(error=error)
    troubled = [asset for asset in survey.assets if asset.asset in survey.troubled]
    return Overview(
        executions=_executions(ledger, now - _RECENT_SECONDS, rows + 1),
        troubled_assets=sorted(troubled, key=lambda a: (not a.suspended, a.state != "ERROR")),
        halted_assets=len(survey.halted),
        resource_errors=str(survey.error) if survey.error else None,
        unset_secrets=sorted(hook for hook in listing.credentials if not os.environ.get(hook[1])),
        halt=survey.halt,
        workflow_errors=listing.errors,
        upcoming=sorted((w for w in scheduled if w.next_ticks), key=lambda w: w.next_ticks),
        pauses=[pause_view(pauses[name]) for name in sorted(pauses)],
    )


def _executions(ledger: Ledger, since: float, limit: int) -> dict[str, list[Execution]]:
    """A failure needs a person for a week, unless it is dismissed."""
    database, newest = ledger.database, ledger.executions.newest
    stopped = Filters(Status.INTERRUPTED, needs_a_person=True)
    completed = newest(_EXECUTIONS_READ, status=Status.COMPLETED).items
    records = {
        Status.INTERRUPTED: find(database, stopped, Paging(limit, newest_first=True)).items,
        Status.FAILED: latest_failures(database, since, limit),
        Status.CANCELLED: _not_undone(ledger, since)[:limit],
        Status.RUNNING: newest(limit, status=Status.RUNNING).items,
        Status.QUEUED: newest(limit, status=Status.QUEUED).items,
        Status.COMPLETED: [
            r for r in completed if not r.is_command_sync and (r.finished_at or 0) >= since
        ][:limit],
    }
    views = {status.value: list(map(execution_view, some)) for status, some in records.items()}
    views[Status.AWAITING_APPROVAL.value] = [
        execution_view(record, _approvals(ledger, record))
        for record in with_open_approvals(database, limit)
    ]
    return views


def _not_undone(ledger: Ledger, since: float) -> list[ExecutionRecord]:
    """Returns the cancelled ones whose undoing has stopped for a person."""
    stops = ledger.audit.events(Paging(_EXECUTIONS_READ, newest_first=True), type="undo.stopped")
    ids = dict.fromkeys(stop.execution or "" for stop in stops.items if stop.at >= since)
    return [
        record
        for record in filter(None, map(ledger.executions.get, ids))  # some may have been pruned
        if record.status == Status.CANCELLED and record.dismissed_at is None
        if undo_stop(ledger, record)
    ]


def _approvals(ledger: Ledger, record: ExecutionRecord) -> tuple[Step, ...]:
    views = StepViews(ledger, record)
    steps = [
        *views.stored.at(views.outline.paths),
        *views.stored.in_loops_with(StepStatus.AWAITING_APPROVAL, _APPROVALS),
    ]
    return tuple(
        views.of(
            [step for step in steps if step.status == StepStatus.AWAITING_APPROVAL][:_APPROVALS]
        )
    )
