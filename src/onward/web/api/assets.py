"""Assets."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from onward.project.asset_views import AssetDetail, AssetNews, AssetStatus, AssetSurvey
from onward.project.paging import page_of
from onward.project.views import AuditEvent, View
from onward.web.api.replies import LIMIT, Body, Cursor, Limit, linked, paged, reply
from onward.web.auth import ApiOperator, ApiViewer

router = APIRouter(tags=["assets"])

Selectors = Annotated[list[str], Query(default_factory=list)]
After = Annotated[int | None, Query(ge=0, le=2**53, description="The `latest` of the last reply.")]


class Selection(Body):
    """With nothing to select, every asset."""

    select: list[str] = Field(default_factory=list)
    exclude: list[str] = Field(default_factory=list)


class Halt(Selection):
    reason: str | None = Field(None, max_length=2000)


@dataclass(frozen=True)
class AssetList(View):
    assets: tuple[AssetStatus, ...]


@dataclass(frozen=True)
class Halted(View):
    halted: tuple[str, ...]


@dataclass(frozen=True)
class Resumed(View):
    resumed: tuple[str, ...]


@dataclass(frozen=True)
class PartlyResumed(Resumed):
    left_out: tuple[str, ...]


@router.get("/assets", response_model=AssetList)
def list_assets(
    request: Request,
    caller: ApiViewer,
    select: Selectors,
    exclude: Selectors,
    limit: Limit = LIMIT,
    cursor: Cursor = None,
) -> Response:
    """Upstreams first."""
    assets = caller.project.assets.status(select, exclude) if caller.opened.has_assets else []
    page = page_of(assets, limit, cursor)
    return linked(request, reply(AssetList(tuple(page.items))), page.cursor)


@router.get("/asset-survey", response_model=AssetSurvey)
def survey_assets(caller: ApiViewer, select: Selectors, exclude: Selectors) -> Response:
    """All at once, with a halt of everything. While the files are invalid, the last good ones."""
    found = caller.opened.assets.survey(select, exclude)
    problems = str(found.error) if found.error else None
    return reply(AssetSurvey(tuple(found.assets), problems, found.halt))


@router.get("/asset-news", response_model=AssetNews)
def follow_assets(caller: ApiViewer, after: After = None) -> Response:
    """The assets that are yet to be evaluated or synced as was asked, and the events of assets."""
    return reply(caller.opened.asset_news(after))


@router.get("/assets/{name}", response_model=AssetDetail)
def show_asset(caller: ApiViewer, name: str) -> Response:
    return reply(caller.project.assets.show(name))


@router.get("/assets/{name}/history", response_model=list[AuditEvent])
def show_asset_history(
    request: Request, caller: ApiViewer, name: str, limit: Limit = LIMIT, cursor: Cursor = None
) -> Response:
    """Newest first."""
    caller.opened.assets.require(name)
    return paged(request, caller.opened.audit.page(limit, cursor, newest_first=True, asset=name))


@router.post("/assets/evaluate", status_code=202, response_model=AssetList)
def evaluate_assets(caller: ApiOperator, selection: Selection) -> Response:
    assets = caller.project.assets.evaluate(**dict(selection), detach=True)
    return reply(AssetList(tuple(assets)), 202)


@router.post("/assets/sync", status_code=202, response_model=AssetList)
def sync_assets(caller: ApiOperator, selection: Selection) -> Response:
    return reply(AssetList(tuple(caller.project.assets.sync(**dict(selection), detach=True))), 202)


@router.post("/assets/halt", response_model=Halted)
def halt_assets(caller: ApiOperator, halt: Halt) -> Response:
    return reply(Halted(tuple(caller.project.assets.halt(**dict(halt)))))


@router.post("/assets/resume", response_model=Resumed | PartlyResumed)
def resume_assets(caller: ApiOperator, selection: Selection) -> Response:
    """An asset whose next sync would repeat an effect is left out, unless it is named."""
    resumed = tuple(caller.project.assets.resume(**dict(selection)))
    left_out = tuple(name for name, _ in caller.opened.assets_at_a_glance.unsafe(**dict(selection)))
    return reply(PartlyResumed(resumed, left_out) if left_out else Resumed(resumed))
