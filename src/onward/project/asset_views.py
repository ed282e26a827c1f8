"""The values that `Project(...).assets` returns."""

from dataclasses import dataclass
from datetime import datetime

from onward.project.views import View, moment, moment_or_none
from onward.rules.assets.explain import blocked_by, status_of, why_not_ready
from onward.rules.assets.records import AssetRecord
from onward.rules.assets.state import AssetsState


@dataclass(frozen=True)
class Suspended(View):
    reason: str
    at: datetime


@dataclass(frozen=True)
class LastSync(View):
    execution: str
    status: str
    at: datetime


@dataclass(frozen=True)
class AssetStatus(View):
    asset: str
    state: str
    reason: str | None
    evaluated_at: datetime | None
    blocked_by: tuple[str, ...]
    suspended: Suspended | None
    upstreams: tuple[str, ...]
    last_sync: LastSync | None


@dataclass(frozen=True)
class SyncPreview(View):
    asset: str
    sync: str
    commands: tuple[tuple[str, ...], ...]
    workflow: str | None


def suspension_view(record: AssetRecord) -> Suspended | None:
    why, at = record.suspended_reason, record.suspended_at
    return Suspended(why, moment(at)) if why and at else None


def status_view(state: AssetsState, name: str, sync: tuple[str, str, float] | None) -> AssetStatus:
    record = state.records[name]
    return AssetStatus(
        asset=name,
        state=status_of(state, name),
        reason=why_not_ready(state, name) or None,
        evaluated_at=moment_or_none(record.evaluated_at),
        blocked_by=tuple(blocked_by(state, name)),
        suspended=suspension_view(record),
        upstreams=tuple(state.graph.assets[name].upstreams),
        last_sync=LastSync(sync[0], sync[1], moment(sync[2])) if sync else None,
    )
