"""Setting the ledger right after it, or the clock, has gone back in time."""

from fastapi import APIRouter

from onward.web.auth import ApiAdmin

router = APIRouter(prefix="/ledger", tags=["ledger"])


@router.post("/confirm")
def confirm_ledger(caller: ApiAdmin) -> dict[str, list[str]]:
    """Lets a ledger that has gone back start work again. Replies with the executions in doubt."""
    return {"inDoubt": list(caller.project.confirm_ledger())}


@router.post("/reset-clock", status_code=204)
def reset_clock(caller: ApiAdmin) -> None:
    """Lets schedules and assets go on from now, after the clock was ahead and was set back."""
    caller.project.reset_clock()
