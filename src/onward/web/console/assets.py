"""The pages of assets."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from fastapi import APIRouter, Request, Response

from onward.errors import Refused, StillLoading
from onward.project.asset_reader import Survey
from onward.project.asset_views import AssetStatus
from onward.project.paging import page_of
from onward.web.api.replies import Cursor, next_url
from onward.web.auth import Form, Operator, Viewer
from onward.web.console.graph_layout import Box, Drawing, draw
from onward.web.console.overview import PAGE_ROWS
from onward.web.notices import redirect
from onward.web.render import render, url

router = APIRouter(prefix="/assets")


@router.get("")
def assets(request: Request, caller: Viewer, select: str = "", cursor: Cursor = None) -> Response:
    survey, is_loading = Survey(), False
    try:
        if caller.opened.has_assets:
            survey = caller.opened.assets_at_a_glance.survey(select.split())
    except StillLoading:
        is_loading = True
    except Refused as refusal:
        survey = Survey(error=refusal)
    found, is_valid = survey.assets, survey.error is None
    worst_first = sorted(found, key=lambda a: (not a.suspended, a.state != "ERROR", not a.reason))
    page = page_of(worst_first, 2 * PAGE_ROWS, cursor)
    offers = {
        "evaluate": found and is_valid,
        "sync": found and is_valid and select,  # everything is too much for one stray click
        "halt": not found or not all(asset.suspended for asset in found),
        "resume": any(asset.suspended for asset in found) or (survey.halt and not select),
    }
    return render(
        "assets.html",
        frame=caller.frame,
        assets=page.items,
        counts=dict(Counter(map(_state, found))),
        actions=[action for action, is_offered in offers.items() if is_offered],
        drawing=_drawing(found),
        select=select,
        error=survey.error and str(survey.error),
        halt=survey.halt,
        is_loading=is_loading,
        more=next_url(request, page.cursor),
    )


@router.get("/{name}")
def asset(request: Request, caller: Viewer, name: str, cursor: Cursor = None) -> Response:
    reader = caller.opened.assets_at_a_glance
    detail = reader.show(name)
    near = reader.survey([f"2+{name}+2"]).assets
    history = caller.opened.audit.page(PAGE_ROWS, cursor, newest_first=True, asset=name)
    return render(
        "asset.html",
        frame=caller.frame,
        asset=detail,
        seen=_last_sync(detail),
        drawing=_drawing(near) if len(near) > 1 else None,
        events=history.items,
        older=next_url(request, history.cursor),
    )


@router.post("")
def act(
    caller: Operator,
    form: Form,
    action: Literal["evaluate", "sync", "halt", "resume"],
    select: str = "",
    name: str = "",
    seen: str = "",
) -> Response:
    api, chosen = caller.project.assets, [name] if name else select.split()
    reader = caller.opened.assets_at_a_glance
    back = url("assets", name) if name else url("assets", select=select)
    left_out: Sequence[tuple[str, str]] = ()
    if action == "halt":
        api.halt(chosen, reason=form.get("reason", "")[:2000] or None)
    elif action == "evaluate":
        api.evaluate(chosen, detach=True)
    elif action == "resume":
        api.resume(chosen)
        left_out = reader.unsafe(chosen)
    else:
        survey = reader.survey(chosen)
        left_out = survey.unsyncable
        # By a second click, the sync of the first may be over already.
        if name and seen and seen != _last_sync(survey.assets[0]):
            return redirect(back)
        if len(left_out) < len(survey.assets):
            api.sync(chosen, detach=True)
    if not left_out:
        return redirect(back)
    values = {"action": action, "left_out": left_out, "rows": 2 * PAGE_ROWS, "back": back}
    return render("assets-left-out.html", 200, frame=caller.frame, **values)


def _last_sync(asset: AssetStatus) -> str:
    return asset.last_sync.execution if asset.last_sync else "none"


def _state(asset: AssetStatus) -> str:
    return "SUSPENDED" if asset.suspended else asset.state


def _drawing(assets: Sequence[AssetStatus]) -> Drawing | None:
    names = {asset.asset for asset in assets}
    return draw(
        [Box(a.asset, _state(a), url("assets", a.asset)) for a in assets],
        [(above, a.asset) for a in assets for above in a.upstreams if above in names],
    )
