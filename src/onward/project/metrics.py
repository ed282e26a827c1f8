"""The numbers by which a project is monitored."""

from collections import Counter
from typing import NamedTuple

from onward.engine.workspace import Workspace
from onward.errors import Refused, StillLoading
from onward.ledger.ledger import Ledger
from onward.project.asset_reader import GLANCE_SECONDS, AssetReader
from onward.rules.transitions import Status


class AssetCounts(NamedTuple):
    by_status: dict[str, int]
    suspended: int


class Metrics(NamedTuple):
    """Every status and channel is counted, even at zero, so that no series comes and goes."""

    executions: dict[str, int]  # by status
    steps_running: int
    workflow_errors: int
    last_successes: dict[str, float]  # by workflow, when its newest completed execution ended
    notifications_unsent: dict[str, int]  # by channel
    assets: AssetCounts | None  # None if there are none, or their files are invalid


def read_metrics(workspace: Workspace, ledger: Ledger) -> Metrics:
    listing = workspace.workflows.listing()
    unsent = {backlog.channel: backlog.size for backlog in ledger.notifications.backlogs()}
    return Metrics(
        executions=dict.fromkeys(map(str, Status), 0) | ledger.executions.counts(),
        steps_running=ledger.executions.pulse()[0],
        workflow_errors=len(listing.errors),
        last_successes={
            name: record.finished_at or 0
            for name in listing.by_name
            for record in ledger.executions.newest(1, status=Status.COMPLETED, workflow=name).items
        },
        notifications_unsent=dict.fromkeys(workspace.settings.notify.by_name(), 0) | unsent,
        assets=_count_assets(workspace),
    )


def _count_assets(workspace: Workspace) -> AssetCounts | None:
    try:
        assets = AssetReader(workspace, GLANCE_SECONDS).survey().assets
    except (Refused, StillLoading):
        return None
    by_status = {"READY": 0, "DRIFTED": 0, "ERROR": 0} | Counter(asset.state for asset in assets)
    return AssetCounts(by_status, sum(bool(asset.suspended) for asset in assets))
