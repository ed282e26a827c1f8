"""Retrying, cancelling or dismissing many executions, after saying what that would do."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from onward.engine.services import Services
from onward.errors import Refused
from onward.ledger.search import Filters, find
from onward.ledger.sql import Paging
from onward.project.foreground import go_on_with, verify_workers
from onward.project.rare_views import Bulk, BulkItem
from onward.project.retry_preview import preview_retry
from onward.rules.executions.cancellation import stops_clean_up
from onward.rules.executions.dismissal import why_not_dismissed
from onward.rules.executions.wording import listed_paths
from onward.rules.records import ExecutionRecord
from onward.rules.transitions import FINISHED, Status

Action = Literal["retry", "cancel", "dismiss"]

# The queued are cancelled first, or they would start in the slots that the others leave.
STATUSES: dict[str, tuple[Status, ...]] = {
    "retry": (Status.INTERRUPTED, Status.FAILED),
    "cancel": (Status.QUEUED, Status.AWAITING_APPROVAL, Status.INTERRUPTED, Status.RUNNING),
    "dismiss": (Status.FAILED, Status.INTERRUPTED),
}


def preview(services: Services, action: str, filters: Filters, limit: int | None) -> Bulk:
    """Says what the action would do. With no status given, it takes those in `STATUSES`."""
    records: list[ExecutionRecord] = []
    for status in [filters.status] if filters.status else STATUSES[action]:
        narrowed = filters._replace(status=status, needs_a_person=action != "cancel")
        paging = Paging(limit and limit + 1, newest_first=True)
        records += find(services.ledger.database, narrowed, paging).items
    if action != "cancel":
        records.sort(key=lambda record: record.created_at, reverse=True)
    items = [_item(services, action, record) for record in records[:limit]]
    return _bulk(action, items, is_done=False, has_more=len(items) < len(records))


def preview_of(services: Services, action: str, revisions: Mapping[str, int]) -> Bulk:
    """Takes just those executions, each as it was at that revision."""
    items = []
    for id, revision in revisions.items():
        item = _item(services, action, services.ledger.record_of(services.ledger.full_id(id)))
        items.append(replace(item, revision=revision))
    return _bulk(action, items, is_done=False, has_more=False)


def act(services: Services, found: Bulk, comment: str | None, actor: str, *, detach: bool) -> Bulk:
    """Does what the preview says and, with no server, runs what that has queued."""
    if found.action == "retry" and not detach:
        verify_workers(services, (item.execution for item in found.taken))
    done = _commit(services, found, comment, actor)
    if found.action != "dismiss" and not detach:
        go_on_with(services, {item.execution for item in done.taken})
    return done


def _commit(services: Services, bulk: Bulk, comment: str | None, actor: str) -> Bulk:
    """Commits each by itself, so one that has changed meanwhile leaves out only itself."""
    items, requests = [], services.interventions
    # A server starts each retry as it comes, and older work may have to come first.
    for item in bulk.taken[:: -1 if bulk.action == "retry" else 1]:
        id, revision = item.execution, item.revision
        try:
            if bulk.action == "retry":
                requests.retry(id, None, None, actor, force=False, revision=revision)
            elif bulk.action == "cancel":
                requests.commit_cancel(id, actor, spare_clean_up=True)
            else:
                requests.dismiss(id, comment, actor, revision)
            items.append(item)
        except Refused as refusal:
            items.append(replace(item, why_not=str(refusal)))
    if bulk.action == "cancel":
        requests.await_stop([item.execution for item in items if not item.why_not])
    return _bulk(bulk.action, [*items, *bulk.left_out], is_done=True, has_more=bulk.has_more)


def _bulk(action: str, items: list[BulkItem], *, is_done: bool, has_more: bool) -> Bulk:
    taken = tuple(item for item in items if not item.why_not)
    return Bulk(action, is_done, taken, tuple(item for item in items if item.why_not), has_more)


def _item(services: Services, action: str, record: ExecutionRecord) -> BulkItem:
    item = BulkItem(record.id, record.workflow, record.status.value, record.revision)
    if action == "dismiss":
        return replace(item, why_not=why_not_dismissed(record))
    if action == "cancel":
        why = "it is cleaning up, and a cancel would stop that" if stops_clean_up(record) else None
        return replace(item, why_not="it has ended" if record.status in FINISHED else why)
    if record.status == Status.COMPLETED:
        return replace(item, why_not="it has completed")
    try:
        retry = preview_retry(services, record.id)
    except Refused as refusal:
        return replace(item, why_not=str(refusal))
    doubts = {
        "it would repeat a step in doubt": (*retry.in_doubt, *retry.unanswered),
        "a step may still run": (*retry.waits_for, *retry.unconfirmed),
        "files of a step that it keeps are missing": retry.missing_artifacts,
    }
    whys = (f"{why}: {listed_paths(paths)}" for why, paths in doubts.items() if paths)
    return replace(item, repeats=retry.repeats, handled=retry.handled, why_not=next(whys, None))
