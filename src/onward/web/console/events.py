"""Server-sent events that tell an open page when to fetch itself again."""

from collections.abc import AsyncIterator

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from onward.web.auth import ThisApp, Viewer

router = APIRouter()


@router.get("/events")
def events(app: ThisApp, caller: Viewer) -> Response:
    async def changes() -> AsyncIterator[str]:
        yield "retry: 1000\n\n"
        async for _ in app.tabs.changes(caller.session):
            yield "data: changed\n\n"

    headers = {"X-Accel-Buffering": "no"}
    return StreamingResponse(changes(), media_type="text/event-stream", headers=headers)
