"""`/healthz` for a supervisor, and `/metrics` for Prometheus."""

import json
from collections.abc import Iterator, Mapping

from fastapi import APIRouter, HTTPException, Response

from onward.project.metrics import Metrics
from onward.web.auth import ApiViewer, Opened, ThisApp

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
    up = _gauge("engine_up", "Whether the engine turns and can write.", not app.server.complaints)
    gauges = _gauges(caller.opened.metrics())
    return Response("".join([up, *gauges]), media_type="text/plain; version=0.0.4")


def _gauges(metrics: Metrics) -> Iterator[str]:
    yield _gauges_by("status", "executions", "Executions in the ledger.", metrics.executions)
    yield _gauge("steps_running", "Attempts that have not ended.", metrics.steps_running)
    yield _gauge("workflow_errors", "Errors in workflow files.", metrics.workflow_errors)
    about = "When its newest completed execution ended."
    yield _gauges_by("workflow", "last_success_timestamp_seconds", about, metrics.last_successes)
    about = "Notifications in the outbox."
    yield _gauges_by("channel", "notifications_unsent", about, metrics.notifications_unsent)
    if assets := metrics.assets:
        yield _gauges_by("state", "assets", "Assets.", assets.by_status)
        yield _gauge("assets_suspended", "Assets that are not synced.", assets.suspended)


def _gauge(name: str, about: str, value: float) -> str:
    return f"{_heading(name, about)}onward_{name} {+value}\n"


def _gauges_by(label: str, name: str, about: str, values: Mapping[str, float]) -> str:
    return _heading(name, about) + "".join(
        f"onward_{name}{{{label}={json.dumps(key, ensure_ascii=False)}}} {value}\n"
        for key, value in values.items()
    )


def _heading(name: str, about: str) -> str:
    return f"# HELP onward_{name} {about}\n# TYPE onward_{name} gauge\n"
