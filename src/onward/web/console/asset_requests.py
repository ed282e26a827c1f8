"""Evaluating, syncing, halting and resuming assets, after showing what that will do."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Depends, Response

from onward.errors import Refused, StillLoading
from onward.project.asset_reader import Survey
from onward.project.asset_syncs import Effect, Effects
from onward.project.asset_views import AssetStatus
from onward.web.auth import Caller, Form, Operator
from onward.web.console.asset_rows import Choice, choice_in, survey_for
from onward.web.console.forms import comment_in
from onward.web.notices import done, not_done, redirect
from onward.web.render import digest, render, url

router = APIRouter(prefix="/asset-requests")

Action = Literal["evaluate", "sync", "halt", "resume"]

_ROWS = 500
_CHANGED = (
    "nothing was done, since this has changed while the page was open. It now stands as below"
)


class Asked(NamedTuple):
    """An action, for the asset of that name or else for those that the filters keep."""

    action: Action
    name: str
    choice: Choice

    @property
    def is_for_all(self) -> bool:
        return not (self.name or any(self.choice))

    @property
    def back(self) -> str:
        return url("assets", self.name) if self.name else url("assets", **self.choice._asdict())


def _asked(action: Action, choice: Annotated[Choice, Depends(choice_in)], name: str = "") -> Asked:
    return Asked(action, name, choice)


class Preview(NamedTuple):
    effects: Effects
    assets: Sequence[AssetStatus]
    halt_of_all: bool  # it begins one, or lifts one

    @property
    def is_empty(self) -> bool:
        return not (self.effects.taken or self.halt_of_all)

    @property
    def may_repeat(self) -> bool:
        return any(each.repeats for each in (*self.effects.taken, *self.effects.following))


@router.get("")
def confirm(caller: Operator, asked: Annotated[Asked, Depends(_asked)]) -> Response:
    try:
        return _page(caller, asked, _preview(caller, asked), {})
    except (Refused, StillLoading) as refusal:
        return not_done(asked.back, f"That cannot be done now: {refusal}")


@router.post("")
def act(caller: Operator, asked: Annotated[Asked, Depends(_asked)], form: Form) -> Response:
    """Only what is asked of one asset, and repeats nothing, needs no confirmation."""
    try:
        preview = _preview(caller, asked)
        if asked.name and preview.is_empty:
            why = preview.effects.left_out[0].note
            return not_done(asked.back, f"Nothing was done: {why}.")
        if "shown" in form:
            if form["shown"] != _digest(asked, preview):
                return _page(caller, asked, preview, form, _CHANGED)
        elif not asked.name or preview.may_repeat:
            query = {"action": asked.action, "name": asked.name, **asked.choice._asdict()}
            return redirect(url("asset-requests", **query))
        elif asked.action == "sync" and form.get("seen") != _last_sync(preview.assets[0]):
            return not_done(asked.back, "Nothing was done: another sync has begun meanwhile.")
        if preview.is_empty:
            return not_done(asked.back, f"There was nothing to {asked.action}.")
        return done(asked.back, _carry_out(caller, asked, preview, comment_in(form)))
    except (Refused, StillLoading) as refusal:
        return not_done(asked.back, f"Nothing was done: {refusal}")


def _preview(caller: Caller, asked: Asked) -> Preview:
    reader, action = caller.opened.assets_at_a_glance, asked.action
    if asked.name:
        reader.require(asked.name)
    choice = Choice(select=asked.name) if asked.name else asked.choice
    loaded = survey_for(caller, choice)
    survey = loaded or Survey(error=Refused("the resources are being loaded"))
    # A broken file must not stand in the way of stopping everything.
    is_switch = action in ("halt", "resume")
    if survey.error and not (is_switch and (survey.assets or asked.is_for_all)):
        raise survey.error
    assets = [asset for asset in survey.assets if choice.keeps(survey, asset)]
    names = [asset.asset for asset in assets]
    if action == "sync":
        effects = reader.effects_of_sync(names) if names else Effects()
    elif action == "halt":
        effects = Effects(
            [Effect(name) for name in names if name not in survey.halted],
            [Effect(name, "it is halted already") for name in names if name in survey.halted],
        )
    elif action == "resume":
        effects = _effects_of_resume(survey, assets, asked.name)
    else:
        effects = Effects([*map(Effect, names)])
    is_due = not survey.assets or bool(survey.halt) == (action == "resume")
    return Preview(effects, assets, is_switch and asked.is_for_all and is_due)


def _effects_of_resume(survey: Survey, assets: Sequence[AssetStatus], named: str) -> Effects:
    unsafe, taken, left_out = dict(survey.unsafe), list[Effect](), list[Effect]()
    for asset in assets:
        name = asset.asset
        if asset.suspended:
            why = f"it is suspended, because {asset.suspended.reason}"
            if name not in unsafe:
                taken.append(Effect(name, why))
            else:
                (taken if named else left_out).append(Effect(name, why, repeats=["its last sync"]))
        elif name in survey.failing:
            taken.append(Effect(name, "its last sync failed, and the next need not wait"))
        elif named:
            left_out.append(Effect(name, "it is neither halted nor suspended"))
    return Effects(taken, left_out)


def _carry_out(caller: Caller, asked: Asked, preview: Preview, reason: str | None) -> str:
    """Acts on the assets of the preview, and returns what to say of that."""
    api, names = caller.project.assets, [each.asset for each in preview.effects.taken]
    these = names[0] if len(names) == 1 else f"{len(names):,} assets"
    others = len(preview.effects.left_out)
    if asked.action == "halt":
        api.halt([] if asked.is_for_all else names, reason=reason)
        return "Halted everything." if asked.is_for_all else f"Halted {these}."
    if asked.action == "resume":
        # A bare name allows an effect to be repeated, and `0+` selects the same without that.
        chosen = names if preview.may_repeat else [f"0+{name}" for name in names]
        api.resume([] if asked.is_for_all else chosen)
        said = f"Resumed {these}." if names else "The halt of everything is lifted."
        # Beneath a halt there may be a suspension.
        reader, looked_at = caller.opened.assets_at_a_glance, [a.asset for a in preview.assets]
        if unsafe := [name for name, _ in reader.unsafe([] if asked.is_for_all else looked_at)]:
            said += f" Still suspended, as a sync would repeat an effect: {', '.join(unsafe)}."
        return said
    if asked.action == "evaluate":
        api.evaluate(names, detach=True)
        return f"Asked for an evaluation of {these}."
    api.sync(names, detach=True)
    if len(names) == 1 and not preview.effects.taken[0].preview:
        return f"Asked for an evaluation of {these}, as it has no sync."
    return f"Asked for a sync of {these}." + f" Left out: {others:,}." * bool(others)


def _digest(asked: Asked, preview: Preview) -> str:
    if asked.action == "halt" and asked.is_for_all:
        return digest("everything")
    shown = (*preview.effects.taken, *preview.effects.following)
    return digest(
        [preview.halt_of_all, [(e.asset, e.note, _runs(e), e.repeats, e.basis) for e in shown]]
    )


def _runs(effect: Effect) -> list[str]:
    return [*map(shlex.join, effect.preview.commands)] if effect.preview else []


def _last_sync(asset: AssetStatus) -> str:
    return asset.last_sync.execution if asset.last_sync else "none"


def _page(
    caller: Caller, asked: Asked, preview: Preview, form: Mapping[str, str], error: str = ""
) -> Response:
    def rows(effects: Sequence[Effect]) -> list[tuple[Effect, list[str]]]:
        return [(e, _runs(e)) for e in sorted(effects, key=lambda e: not e.repeats)[:_ROWS]]

    groups = preview.effects._asdict()
    return render(
        "asset-request.html",
        409 if error else 200,
        frame=caller.frame,
        asked=asked,
        preview=preview,
        rows={group: rows(effects) for group, effects in groups.items()},
        counts={group: len(effects) for group, effects in groups.items()},
        shown=_digest(asked, preview),
        form=dict(form),
        error=error,
        is_still=True,
    )
