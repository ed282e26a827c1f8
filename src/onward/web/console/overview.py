"""The home page."""

from fastapi import APIRouter, Response

from onward.web.auth import Admin, ThisApp, Viewer
from onward.web.notices import done
from onward.web.render import render

router = APIRouter()

_HOME_ROWS, _APPROVAL_ROWS = 8, 200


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
        groups=overview.executions,
        approval_rows=approval_rows,
        rows=_HOME_ROWS,
        troubled=overview.troubled_assets,
        errors=overview.workflow_errors,
        halt=overview.halt,
        halted=overview.halted_assets,
        resource_errors=overview.resource_errors,
        unset_secrets=overview.unset_secrets,
        backlogs=caller.opened.inbox.failing_channels(),
        upcoming=overview.upcoming,
        pauses=overview.pauses,
        pools=[pool for pool in caller.opened.pools() if pool.holders or pool.waiting],
    )


@router.post("/ledger/confirm")
def confirm_ledger(caller: Admin) -> Response:
    caller.project.confirm_ledger()
    return done("/", "The ledger is confirmed, and work starts again.")


@router.post("/ledger/reset-clock")
def reset_clock(caller: Admin) -> Response:
    caller.project.reset_clock()
    return done("/", "Schedules and assets go on from now.")
