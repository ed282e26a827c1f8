"""The home page."""

import time
from contextlib import suppress

from fastapi import APIRouter, Response

from onward.errors import NotFound
from onward.project.views import Execution
from onward.web.auth import Admin, Caller, ThisApp, Viewer
from onward.web.notices import done
from onward.web.render import render

router = APIRouter()

PAGE_ROWS = 50
_HOME_ROWS, _APPROVAL_ROWS = 8, 200
_RECENT_SECONDS = 7 * 86400


@router.get("/")
def home(app: ThisApp, caller: Viewer, approvals: bool = False) -> Response:
    """No status finds an approval beside a running step, so this page lists those itself."""
    approval_rows = _APPROVAL_ROWS if approvals else _HOME_ROWS
    overview = caller.opened.overview(approval_rows)
    return render(
        "home.html",
        frame=caller.frame,
        complaints=app.server.complaints,
        is_held=caller.opened.is_held,
        is_clock_behind=caller.opened.is_clock_behind,
        groups=overview.executions | {"CANCELLED": _not_undone(caller)},
        approval_rows=approval_rows,
        rows=_HOME_ROWS,
        troubled=overview.troubled_assets,
        errors=overview.workflow_errors,
        halt=overview.halt,
        halted=overview.halted_assets,
        has_invalid_resources=overview.has_invalid_assets,
        backlogs=caller.opened.inbox.failing_channels(),
        upcoming=overview.upcoming,
        pauses=overview.pauses,
        pools=[pool for pool in caller.opened.pools() if pool.holders or pool.waiting],
    )


def _not_undone(caller: Caller) -> list[Execution]:
    """Returns those that were cancelled lately, and whose undoing has stopped for a person."""
    executions, found = caller.opened.executions, []
    stops = caller.opened.audit.page(PAGE_ROWS, None, newest_first=True, type="undo.stopped").items
    recent = (stop for stop in stops if stop.at.timestamp() > time.time() - _RECENT_SECONDS)
    for id in dict.fromkeys(stop.execution for stop in recent if stop.execution):
        with suppress(NotFound):  # it has been pruned
            execution = executions.without_steps(id)
            if execution.status == "CANCELLED" and executions.undo_stop(id):
                found.append(execution)
    return found


@router.post("/ledger/confirm")
def confirm_ledger(caller: Admin) -> Response:
    caller.project.confirm_ledger()
    return done("/", "The ledger is confirmed, and work starts again.")


@router.post("/ledger/reset-clock")
def reset_clock(caller: Admin) -> Response:
    caller.project.reset_clock()
    return done("/", "Schedules and assets go on from now.")
