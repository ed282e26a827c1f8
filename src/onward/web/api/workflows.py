"""Workflows as their files are now, their pauses and backfills, and the pools that they share."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from pydantic import Field

from onward.project.paging import page_of
from onward.project.rare_views import Backfill, Pause, Pool
from onward.project.views import View
from onward.project.workflows import Workflow
from onward.web.api.replies import LIMIT, Body, Cursor, Limit, paged, reply
from onward.web.auth import ApiOperator, ApiViewer

router = APIRouter(tags=["workflows"])


@dataclass(frozen=True)
class Problem(View):
    file: str
    line: int
    message: str
    severity: str


class PauseRequest(Body):
    reason: str | None = None
    until: str | None = Field(None, description="A time, or a duration from now.")


class BackfillRequest(Body):
    start: str = Field(alias="from")
    end: str = Field(alias="to")
    concurrency: int = 1
    dry_run: bool = False
    yes: bool = False


@router.get("/workflows", response_model=list[Workflow])
def list_workflows(
    request: Request, caller: ApiViewer, limit: Limit = LIMIT, cursor: Cursor = None
) -> Response:
    return paged(request, caller.opened.workflows.page(limit, cursor))


@router.get("/workflows/{name}", response_model=Workflow)
def show_workflow(caller: ApiViewer, name: str) -> Response:
    return reply(caller.opened.workflows.show(name))


@router.post("/workflows/{name}/pause", response_model=Pause)
def pause_workflow(caller: ApiOperator, name: str, pause: PauseRequest | None = None) -> Response:
    """Skips its ticks, and holds what its other triggers start."""
    return reply(caller.project.pause(name, **dict(pause or {})))


@router.post("/workflows/{name}/unpause", status_code=204)
def unpause_workflow(caller: ApiOperator, name: str) -> None:
    caller.project.unpause(name)


@router.post(
    "/workflows/{name}/backfill",
    status_code=202,
    response_model=Backfill,
    responses={200: {"model": Backfill, "description": "A dry run, or no tick is new"}},
)
def backfill_workflow(caller: ApiOperator, name: str, wanted: BackfillRequest) -> Response:
    """Queues an execution for each tick in a span of time that has had none."""
    backfill = caller.project.backfill(name, **dict(wanted), detach=True)
    has_queued = not wanted.dry_run and any(tick.is_new for tick in backfill.ticks)
    return reply(backfill, 202 if has_queued else 200)


@router.get("/pools", response_model=list[Pool])
def list_pools(
    request: Request, caller: ApiViewer, limit: Limit = LIMIT, cursor: Cursor = None
) -> Response:
    """Who holds the places of each, and how many steps wait."""
    return paged(request, page_of(caller.opened.pools(), limit, cursor))


@router.get("/problems", response_model=list[Problem])
def list_problems(caller: ApiViewer) -> Response:
    """What `onward validate` reports."""
    return reply([Problem(*problem) for problem in caller.project.validate()])
