"""The pages of assets."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from fastapi import APIRouter, Request, Response

from onward.errors import Refused
from onward.project.assets import AssetStatus
from onward.project.paging import page_of
from onward.web.api.replies import Cursor, next_url
from onward.web.auth import Form, Operator, Viewer
from onward.web.console.graph_layout import Box, Drawing, draw
from onward.web.console.overview import PAGE_ROWS
from onward.web.render import redirect, render, url

router = APIRouter(prefix="/assets")


@router.get("")
def assets(request: Request, caller: Viewer, select: str = "", cursor: Cursor = None) -> Response:
    found, error = [], None
    try:
        found = caller.project.assets.status(select.split()) if caller.opened.has_assets else []
    except Refused as refusal:
        error = str(refusal)
    worst_first = sorted(found, key=lambda a: (not a.suspended, a.state != "ERROR", not a.reason))
    page = page_of(worst_first, 2 * PAGE_ROWS, cursor)
    offers = {
        "evaluate": found,
        "sync": found and select,  # to sync everything is too much for one stray click
        "halt": not found or not all(asset.suspended for asset in found),
        "resume": any(asset.suspended for asset in found),
    }
    return render(
        "assets.html",
        frame=caller.frame,
        assets=page.items,
        counts=dict(Counter(map(_state, found))),
        actions=[action for action, is_offered in offers.items() if is_offered],
        drawing=_drawing(found),
        select=select,
        error=error,
        more=next_url(request, page.cursor),
    )


@router.get("/{name}")
def asset(request: Request, caller: Viewer, name: str, cursor: Cursor = None) -> Response:
    caller.opened.require_asset(name)
    near = caller.project.assets.status([f"2+{name}+2"])
    history = caller.opened.audit.page(PAGE_ROWS, cursor, newest_first=True, asset=name)
    return render(
        "asset.html",
        frame=caller.frame,
        asset=next(asset for asset in near if asset.asset == name),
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
) -> Response:
    api, chosen = caller.project.assets, [name] if name else select.split()
    if action == "halt":
        api.halt(chosen, reason=form.get("reason", "")[:2000] or None)
    elif action == "resume":
        api.resume(chosen)
    else:
        (api.sync if action == "sync" else api.evaluate)(chosen, detach=True)
    return redirect(url("assets", name) if name else url("assets", select=select))


def _state(asset: AssetStatus) -> str:
    return "SUSPENDED" if asset.suspended else asset.state


def _drawing(assets: Sequence[AssetStatus]) -> Drawing | None:
    names = {asset.asset for asset in assets}
    return draw(
        [Box(a.asset, _state(a), url("assets", a.asset)) for a in assets],
        [(above, a.asset) for a in assets for above in a.upstreams if above in names],
    )
