"""The pages that show assets."""

from collections import Counter
from datetime import datetime
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Depends, Request, Response

from onward.project.asset_reader import Survey
from onward.project.asset_views import AssetStatus
from onward.project.executions import Hold
from onward.project.paging import page_of
from onward.project.views import Execution, Status, Step
from onward.web.api.replies import Cursor, next_url
from onward.web.auth import Caller, Viewer
from onward.web.console import lineage
from onward.web.console.asset_rows import (
    LOOKS,
    STATES,
    Choice,
    choice_in,
    look_of,
    state_of,
    survey_for,
    worst_first,
)
from onward.web.console.executions import window_of
from onward.web.render import PAGE_ROWS, render

router = APIRouter(prefix="/assets")

_CAUSES, _CAUSES_IN_A_ROW = 20, 3
_OPEN_STEPS = 5
_LINE_BYTES = 300


class OpenStep(NamedTuple):
    step: Step
    event: str | None  # that it waits for
    has_log: bool = False
    last_line: str = ""
    printed_at: datetime | None = None


class OpenSync(NamedTuple):
    execution: Execution
    hold: Hold | None
    steps: list[OpenStep]


@router.get("")
def assets(
    request: Request,
    caller: Viewer,
    choice: Annotated[Choice, Depends(choice_in)],
    cursor: Cursor = None,
) -> Response:
    loaded = survey_for(caller, choice)
    survey = loaded or Survey()
    found = worst_first(survey, (a for a in survey.assets if choice.keeps(survey, a)))
    page = page_of(found, 2 * PAGE_ROWS, cursor)
    drawing = None if choice.search or choice.state else lineage.draw_all(survey)
    centre = _centre(found, choice) if found and not drawing else None
    counts = Counter(state_of(survey, asset) for asset in found)
    return render(
        "assets.html",
        frame=caller.frame,
        rows=[
            (a, look_of(survey, a), survey.root_causes(a.asset, _CAUSES_IN_A_ROW + 1))
            for a in page.items
        ],
        counts=[(LOOKS[state], count) for state, count in counts.items()],
        drawing=lineage.draw_around(survey, centre) if centre else drawing,
        centre=centre,
        choice=choice,
        is_filtered=any(choice),
        states=list(STATES.items()),
        error=survey.error and str(survey.error),
        halt=survey.halt,
        is_loading=loaded is None,
        more=next_url(request, page.cursor),
    )


@router.get("/{name}")
def asset(request: Request, caller: Viewer, name: str, cursor: Cursor = None) -> Response:
    reader, levels = caller.opened.assets_at_a_glance, lineage.LEVELS_READ
    detail = reader.show(name)
    causes = detail.root_causes[:_CAUSES]
    near = reader.survey([f"{levels}+{name}+{levels}", *(cause.asset for cause in causes)])
    looks = {asset.asset: look_of(near, asset) for asset in near.assets}
    history = caller.opened.audit.page(PAGE_ROWS, cursor, newest_first=True, asset=name)
    last_sync = detail.last_sync and detail.last_sync.execution
    return render(
        "asset.html",
        frame=caller.frame,
        asset=detail,
        look=looks[name],
        is_halted=name in near.halted,
        causes=[(cause, looks[cause.asset]) for cause in causes],
        sync=_open_sync(caller, last_sync) if last_sync and name in near.syncing else None,
        has_below=any(name in asset.upstreams for asset in near.assets),
        drawing=lineage.draw_around(near, name) if len(near.assets) > 1 else None,
        events=history.items,
        older=next_url(request, history.cursor),
    )


def _centre(found: list[AssetStatus], choice: Choice) -> str:
    """Returns the asset that the selector starts from or, with none, the most pressing."""
    named = set(choice.select.replace("+", " ").replace(",", " ").split())
    return next((asset for asset in found if asset.asset in named), found[0]).asset


def _open_sync(caller: Caller, id: str) -> OpenSync:
    detail = caller.opened.executions.detail(id, None, None)

    def opened(step: Step) -> OpenStep:
        event = detail.awaited_events.get(step.id)
        if step.awaited_pool or not detail.has_log(step):
            return OpenStep(step, event)
        log = detail.latest_log(step)
        last_line = window_of(log, None, _LINE_BYTES).text.rstrip().rpartition("\n")[2]
        return OpenStep(step, event, True, last_line, caller.opened.downloads.printed_at(log))

    live = (step for step in detail.urgent if step.status in ("RUNNING", "AWAITING_APPROVAL"))
    put_off = (step for step in detail.steps if step.status == "PENDING" and step.due_at)
    steps = [*{step.id: step for step in (*live, *detail.in_line, *put_off)}.values()][:_OPEN_STEPS]
    is_queued = detail.execution.status == Status.QUEUED
    hold = caller.opened.executions.hold_on(id) if is_queued else None
    return OpenSync(detail.execution, hold, [*map(opened, steps)])
