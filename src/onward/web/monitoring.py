"""`/healthz` for a supervisor, and `/metrics` for Prometheus."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress

from fastapi import APIRouter, HTTPException, Response

from onward.errors import OnwardError, Refused
from onward.rules.transitions import Status
from onward.web.auth import ApiViewer, Caller, ThisApp, ThisWorld

router = APIRouter()

_LOCK_SECONDS = 3


@router.api_route("/healthz", methods=["GET", "HEAD"])
def health(app: ThisApp, services: ThisWorld) -> Response:
    """It needs no sign-in, so it gives no details."""
    if not app.health.is_good:
        raise HTTPException(503, "the engine has stalled, or cannot write its ledger")
    services.ledger.database.wait_for_locks(_LOCK_SECONDS)
    try:
        with services.ledger.transaction(is_shared=True):  # an idle engine has not tried
            pass
    except OnwardError:
        raise HTTPException(503, "the ledger cannot be written") from None
    return Response('{"status": "ok"}', media_type="application/json")


@router.get("/metrics")
def metrics(app: ThisApp, caller: ApiViewer) -> Response:
    up = _gauge("engine_up", "Whether the engine turns and can write.", app.health.is_good)
    return Response("".join([up, *_gauges(caller)]), media_type="text/plain; version=0.0.4")


def _gauges(caller: Caller) -> Iterator[str]:
    ledger, listing = caller.services.ledger, caller.workspace.workflows.get()
    counts = dict.fromkeys(map(str, Status), 0) | ledger.executions.counts()
    yield _gauges_by("status", "executions", "Executions in the ledger.", counts)
    yield _gauge("steps_running", "Attempts that have not ended.", ledger.executions.pulse()[0])
    yield _gauge("workflow_errors", "Errors in workflow files.", len(listing.errors))
    successes = {
        name: record.finished_at or 0
        for name in listing.by_name
        for record in ledger.executions.newest(1, status=Status.COMPLETED, workflow=name).items
    }
    about = "When its newest completed execution ended."
    yield _gauges_by("workflow", "last_success_timestamp_seconds", about, successes)
    unsent = dict.fromkeys(caller.services.settings.notify.by_name(), 0)
    unsent |= {backlog.channel: backlog.size for backlog in ledger.notifications.backlogs()}
    yield _gauges_by("channel", "notifications_unsent", "Notifications in the outbox.", unsent)
    with suppress(Refused):
        assets = caller.project.assets.status()
        states = {"READY": 0, "DRIFTED": 0, "ERROR": 0} | Counter(asset.state for asset in assets)
        yield _gauges_by("state", "assets", "Assets.", states)
        suspended = sum(bool(asset.suspended) for asset in assets)
        yield _gauge("assets_suspended", "Assets that are not synced.", suspended)


def _gauge(name: str, about: str, value: float) -> str:
    return f"{_heading(name, about)}onward_{name} {+value}\n"


def _gauges_by(label: str, name: str, about: str, values: Mapping[str, float]) -> str:
    return _heading(name, about) + "".join(
        f"onward_{name}{{{label}={json.dumps(key, ensure_ascii=False)}}} {value}\n"
        for key, value in values.items()
    )


def _heading(name: str, about: str) -> str:
    return f"# HELP onward_{name} {about}\n# TYPE onward_{name} gauge\n"
