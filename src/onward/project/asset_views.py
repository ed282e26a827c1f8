"""The values that `Project(...).assets` returns."""

import json
from dataclasses import dataclass
from datetime import datetime

from onward.project.views import AuditEvent, View, moment, moment_or_none
from onward.rules.assets.explain import blocked_by, root_causes, status_of, why_not_ready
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
class CheckResult(View):
    name: str
    holds: bool | None = None
    says: str | None = None
    output: str | None = None
    at: datetime | None = None


@dataclass(frozen=True)
class RootCause(View):
    asset: str
    state: str
    reason: str


@dataclass(frozen=True)
class AssetDetail(AssetStatus):
    checks: tuple[CheckResult, ...]
    sync_failure: str | None
    root_causes: tuple[RootCause, ...]
    problems: str | None


@dataclass(frozen=True)
class SyncPreview(View):
    asset: str
    sync: str
    commands: tuple[tuple[str, ...], ...]
    workflow: str | None


@dataclass(frozen=True)
class AssetSurvey(View):
    assets: tuple[AssetStatus, ...]
    problems: str | None
    halt: Suspended | None


@dataclass(frozen=True)
class AssetNews(View):
    at: datetime
    requested: tuple[str, ...]
    events: tuple[AuditEvent, ...]
    latest: int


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


def check_views(state: AssetsState, name: str) -> tuple[CheckResult, ...]:
    """Gives the results of the last evaluation or, before any, only the checks' names."""
    if results := json.loads(state.records[name].checks or "[]"):
        return tuple(
            CheckResult(r["name"], r["holds"], r["says"], r["output"], moment_or_none(r["at"]))
            for r in results
        )
    asset = state.graph.assets[name]
    checks = [*(check for entry in asset.entries for check in entry.checks), asset.version]
    return tuple(CheckResult(check.name) for check in checks if check)


def root_cause_views(
    state: AssetsState, name: str, most: int | None = None
) -> tuple[RootCause, ...]:
    return tuple(
        RootCause(cause, status_of(state, cause), why_not_ready(state, cause))
        for cause in root_causes(state, name)[:most]
    )
