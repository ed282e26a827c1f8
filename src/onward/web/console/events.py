"""Server-sent events that tell an open page when to fetch itself again."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from onward.web.auth import ThisApp, Viewer

router = APIRouter()

_LOOK_SECONDS = 0.5


@router.get("/events")
def events(app: ThisApp, caller: Viewer) -> Response:
    async def changes() -> AsyncIterator[str]:
        yield "retry: 1000\n\n"
        last = None
        while not app.stopped.is_set():
            async with app.pulses:
                pulse = await run_in_threadpool(app.server.pulse, caller.session)
            if pulse is None:
                return
            if pulse != last:
                last = pulse
                yield "data: changed\n\n"
            await asyncio.sleep(_LOOK_SECONDS)

    headers = {"X-Accel-Buffering": "no"}
    return StreamingResponse(changes(), media_type="text/event-stream", headers=headers)
