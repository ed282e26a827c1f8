"""The home page."""

from fastapi import APIRouter, Response

from onward.web.auth import Admin, ThisApp, Viewer
from onward.web.notices import done
from onward.web.render import render

router = APIRouter()

PAGE_ROWS = 50
_HOME_ROWS = 8


@router.get("/")
def home(app: ThisApp, caller: Viewer) -> Response:
    overview = caller.opened.overview(_HOME_ROWS)
    return render(
        "home.html",
        frame=caller.frame,
        complaints=app.server.complaints,
        is_held=caller.opened.is_held,
        is_clock_behind=caller.opened.is_clock_behind,
        groups=overview.executions,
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


@router.post("/ledger/confirm")
def confirm_ledger(caller: Admin) -> Response:
    caller.project.confirm_ledger()
    return done("/", "The ledger is confirmed, and work starts again.")


@router.post("/ledger/reset-clock")
def reset_clock(caller: Admin) -> Response:
    caller.project.reset_clock()
    return done("/", "Schedules and assets go on from now.")
