"""What in a project needs a person, what runs, and what comes next."""

import time
from typing import NamedTuple

from onward.engine.workspace import Workspace
from onward.errors import NotFound, Refused, StillLoading
from onward.ledger.ledger import Ledger
from onward.project.asset_reader import GLANCE_SECONDS, AssetReader, Survey
from onward.project.asset_views import AssetStatus, Suspended
from onward.project.step_views import StepViews
from onward.project.views import Execution, Pause, Step, execution_view, pause_view
from onward.project.workflows import Workflow, workflow_view
from onward.rules.records import COMMAND_SYNC, ExecutionRecord
from onward.rules.transitions import Status, StepStatus

_EXECUTIONS_READ = 50  # of each status
_APPROVALS = 20  # of each execution
_RECENT_SECONDS = 7 * 86400


class Overview(NamedTuple):
    executions: dict[str, list[Execution]]  # by status, newest first
    troubled_assets: list[AssetStatus]  # suspended, or in error
    has_invalid_assets: bool
    halt: Suspended | None  # of all assets
    workflow_errors: int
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
    return Overview(
        executions={status.value: _latest(ledger, status, rows + 1) for status in Status},
        troubled_assets=[a for a in survey.assets if a.suspended or a.state == "ERROR"],
        has_invalid_assets=bool(survey.error),
        halt=survey.halt,
        workflow_errors=len(listing.errors),
        upcoming=sorted((w for w in scheduled if w.next_ticks), key=lambda w: w.next_ticks),
        pauses=[pause_view(pauses[name]) for name in sorted(pauses)],
    )


def _latest(ledger: Ledger, status: Status, limit: int) -> list[Execution]:
    """A failure needs a person for a week. A sync by command is left out, as its asset is shown."""
    found, has_ended = [], status in (Status.FAILED, Status.COMPLETED)
    unlike = COMMAND_SYNC if status == Status.FAILED else None  # they could crowd out the rest
    newest = ledger.executions.newest(_EXECUTIONS_READ, status=status, unlike=unlike)
    for record in newest.items:
        is_old = (record.finished_at or 0) < time.time() - _RECENT_SECONDS
        if has_ended and (is_old or record.is_command_sync):
            continue
        if status == Status.AWAITING_APPROVAL:
            found.append(execution_view(record, _approvals(ledger, record)))
        else:
            found.append(execution_view(record))
        if len(found) == limit:
            break
    return found


def _approvals(ledger: Ledger, record: ExecutionRecord) -> tuple[Step, ...]:
    views = StepViews(ledger, record)
    steps = [
        *views.stored.at(views.outline.paths),
        *views.stored.in_loops_with(record.status, _APPROVALS),
    ]
    return tuple(
        views.of(
            [step for step in steps if step.status == StepStatus.AWAITING_APPROVAL][:_APPROVALS]
        )
    )
