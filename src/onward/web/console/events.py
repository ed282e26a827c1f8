"""Server-sent events that tell an open page when to fetch itself again."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from onward.errors import OnwardError
from onward.project.accounts import Access
from onward.web.auth import AppState, ThisApp, Viewer

router = APIRouter()

_LOOK_SECONDS = 0.5
_QUIET_SECONDS = 10  # edited files and evaluations leave no event


@router.get("/events")
def events(app: ThisApp, caller: Viewer) -> Response:
    async def changes() -> AsyncIterator[str]:
        yield "retry: 1000\n\n"
        last = None
        while not app.stopped.is_set():
            if (pulse := await run_in_threadpool(_pulse, app, caller.session)) is None:
                return
            if pulse != last:
                last = pulse
                yield "data: changed\n\n"
            await asyncio.sleep(_LOOK_SECONDS)

    headers = {"X-Accel-Buffering": "no"}
    return StreamingResponse(changes(), media_type="text/event-stream", headers=headers)


def _pulse(app: AppState, session: str) -> tuple[float, ...] | None:
    """It differs when a page may. None ends the stream."""
    try:
        with app.workspace.open(surveyed=False) as services:
            if Access(services, "").holder("session", session) is None:
                return None
            running, revisions = services.ledger.executions.pulse()
            beat = services.now() // (1 if running else _QUIET_SECONDS)  # logs grow meanwhile
            return services.ledger.audit.latest(), revisions, beat
    except OnwardError:
        return None
