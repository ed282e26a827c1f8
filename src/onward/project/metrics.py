"""The numbers by which a project is monitored."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from onward.engine.workspace import Workspace
from onward.errors import Refused, StillLoading
from onward.ledger.ledger import Ledger
from onward.ledger.search import count_interrupted
from onward.project.asset_reader import GLANCE_SECONDS, AssetReader
from onward.project.pools import read_pools
from onward.project.rare_views import Pool
from onward.rules.totals import (
    COMMAND_SYNCS,
    DURATION_BOUNDS,
    INTERRUPTED,
    NOT_RESUMED,
    RESUMED,
    Total,
    counted_as,
)
from onward.rules.transitions import Status

__all__ = ["DURATION_BOUNDS", "INTERRUPTED", "NOT_RESUMED", "RESUMED", "Metrics", "read_metrics"]


@dataclass
class WorkflowCounts:
    times: Counter[str] = field(default_factory=Counter)  # by ending, and by word of recovery
    by_duration: Counter[int] = field(default_factory=Counter)  # the completed, by their bucket
    seconds: float = 0  # that those took in all
    queue_age: float = 0


class Success(NamedTuple):
    ended_at: float
    seconds: float


class AssetCounts(NamedTuple):
    by_status: dict[str, int]
    suspended: int


class Metrics(NamedTuple):
    """Each status, channel and workflow counts even at zero, so that no series comes and goes."""

    executions: dict[str, int]  # by status
    open_interruptions: int  # those that need a person
    steps_running: int
    workflow_errors: int
    last_successes: dict[str, Success]  # by workflow, its newest completed execution
    workflows: dict[str, WorkflowCounts]
    pools: list[Pool]
    notifications_unsent: dict[str, int]  # by channel
    assets: AssetCounts | None  # None if there are none, or their files are invalid


def read_metrics(workspace: Workspace, ledger: Ledger) -> Metrics:
    listing = workspace.workflows.listing()
    unsent = {backlog.channel: backlog.size for backlog in ledger.notifications.backlogs()}
    names = [*listing.by_name, *([COMMAND_SYNCS] if workspace.has_assets else [])]
    totals = ledger.totals.of_workflows()
    return Metrics(
        executions=dict.fromkeys(map(str, Status), 0) | ledger.totals.executions(),
        open_interruptions=count_interrupted(ledger.database),
        steps_running=ledger.executions.pulse()[0],
        workflow_errors=len(listing.errors),
        last_successes={
            name: Success(end, max(0, end - (record.started_at or end)))
            for name in listing.by_name
            for record in ledger.executions.newest(1, status=Status.COMPLETED, workflow=name).items
            for end in [record.finished_at or 0]
        },
        workflows=_by_workflow(names, totals, ledger.queue.waiting_since(), time.time()),
        pools=read_pools(ledger, workspace.settings.pools),
        notifications_unsent=dict.fromkeys(workspace.settings.notify.by_name(), 0) | unsent,
        assets=_count_assets(workspace),
    )


def _by_workflow(
    names: Iterable[str], totals: Iterable[Total], queued_since: Mapping[str, float], now: float
) -> dict[str, WorkflowCounts]:
    found = defaultdict(WorkflowCounts, {name: WorkflowCounts() for name in names})
    for total in totals:
        counts = found[total.workflow]
        counts.times[total.what] += total.times
        if total.what == Status.COMPLETED:
            counts.by_duration[total.bucket] += total.times
            counts.seconds += total.seconds
    for workflow, since in queued_since.items():
        counts = found[counted_as(workflow)]
        counts.queue_age = max(counts.queue_age, now - since)
    return dict(found)


def _count_assets(workspace: Workspace) -> AssetCounts | None:
    try:
        assets = AssetReader(workspace, GLANCE_SECONDS).survey().assets
    except (Refused, StillLoading):
        return None
    by_status = {"READY": 0, "DRIFTED": 0, "ERROR": 0} | Counter(asset.state for asset in assets)
    return AssetCounts(by_status, sum(bool(asset.suspended) for asset in assets))
