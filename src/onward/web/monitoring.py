"""`/healthz` for a supervisor, and `/metrics` for Prometheus."""

import json

from fastapi import APIRouter, HTTPException, Response

from onward.web.auth import ApiViewer, Opened, ThisApp
from onward.web.prometheus import exposition

router = APIRouter()


@router.api_route("/healthz", methods=["GET", "HEAD"])
def health(app: ThisApp, opened: Opened) -> Response:
    """Says whether the server works. It needs no sign-in, so it gives no details."""
    if app.server.complaints:
        raise HTTPException(503, "the engine is in trouble; the console and the log say what it is")
    if not opened.can_write():
        raise HTTPException(503, "the ledger cannot be written")
    # A typo must not take a server that still works out of a load balancer.
    warning = {"warning": "the resources are invalid"} if app.server.has_invalid_resources else {}
    return Response(json.dumps({"status": "ok", **warning}), media_type="application/json")


@router.get("/metrics")
def metrics(app: ThisApp, caller: ApiViewer) -> Response:
    text = exposition(caller.opened.metrics(), is_up=not app.server.complaints)
    return Response(text, media_type="text/plain; version=0.0.4")
