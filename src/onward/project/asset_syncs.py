"""What a sync that a person asks for would run."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from onward.engine.submission import find_plan
from onward.errors import Refused
from onward.project.asset_views import SyncPreview
from onward.rules.assets.records import Request
from onward.rules.assets.requests import unsyncable
from onward.rules.assets.state import AssetsState


class Effect(NamedTuple):
    """What a request does to one asset, or why it leaves that out."""

    asset: str
    note: str = ""
    preview: SyncPreview | None = None
    repeats: Sequence[str] = ()  # the steps that are not idempotent
    basis: Sequence[str | None] = ()  # what else must be the same for a confirmation to stand


class Effects(NamedTuple):
    taken: Sequence[Effect] = ()
    left_out: Sequence[Effect] = ()
    following: Sequence[Effect] = ()  # assets below, which then repeat an effect by themselves


def sync_previews(state: AssetsState, names: Sequence[str]) -> list[SyncPreview]:
    passed_over = unsyncable(state, names)
    return [p for name in names if name not in passed_over and (p := _preview(state, name))]


def effects_of_sync(project: Path, state: AssetsState, names: Sequence[str]) -> Effects:
    @cache
    def unsafe_steps(workflow: str) -> list[str]:
        return find_plan(project, workflow)[0].unsafe_steps

    def effect(name: str) -> Effect:
        preview, definition = _preview(state, name), state.graph.assets[name].definition
        if preview is None:
            return Effect(name, "it has no sync, so it is only evaluated")
        try:
            repeats = unsafe_steps(preview.workflow) if preview.workflow else []
        except Refused:
            return Effect(name, "its workflow has errors, so that sync will fail", preview)
        last_sync = state.records[name].sync if repeats else None
        return Effect(name, "", preview, repeats, (definition, last_sync))

    def follows(name: str) -> bool:
        return state.graph.assets[name].pays_by_sync and not state.records[name].suspension

    under_way = (n for n in names if state.records[n].request in (Request.SYNC, Request.SYNCING))
    left_out = dict.fromkeys(under_way, "a sync that somebody asked for is under way")
    left_out |= unsyncable(state, names)
    taken = dict.fromkeys(name for name in names if name not in left_out)
    following = (effect(name) for name in _below(state, taken) if follows(name))
    return Effects(
        [*map(effect, taken)],
        [Effect(name, why) for name, why in left_out.items()],
        [each for each in following if each.repeats],
    )


def _below(state: AssetsState, names: Iterable[str]) -> list[str]:
    reached, below = set(names), []
    for name, asset in state.graph.assets.items():
        if name not in reached and not reached.isdisjoint(asset.upstreams):
            reached.add(name)
            below.append(name)
    return below


def _preview(state: AssetsState, name: str) -> SyncPreview | None:
    sync = state.sync_of(name)
    if sync is None:
        return None
    return SyncPreview(name, sync.name, tuple(tuple(s.args) for s in sync.stages), sync.workflow)
