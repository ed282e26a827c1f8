"""Looking at executions: a list of them by pages, or one with all that is known of it."""

import json
import time
from typing import Any, NamedTuple

from onward.definitions.workflows.readers import Reader, readers_of
from onward.ledger.ledger import Ledger
from onward.ledger.search import Filters, find
from onward.ledger.sql import Page, Paging
from onward.project.downloads import Downloads
from onward.project.execution_detail import ExecutionDetail, undo_stop
from onward.project.outline import PlannedStep
from onward.project.paging import page_of
from onward.project.rare_views import Pause, pause_view
from onward.project.reader import Detail, ExecutionReader
from onward.project.step_views import StepViews
from onward.project.timeline import Moment, timeline_page
from onward.project.views import AuditEvent, Execution, Step, StepStatus, execution_view
from onward.rules.executions.cancellation import stops_clean_up
from onward.rules.records import ExecutionRecord


class Hold(NamedTuple):
    """What keeps a queued execution from starting. The limits are None until one is reached."""

    pause: Pause | None
    concurrency: int | None  # of its workflow
    backfill_limit: int | None


class Executions:
    """Reads executions, and changes none. An `id` may be a unique prefix."""

    def __init__(self, ledger: Ledger, downloads: Downloads) -> None:
        self._ledger = ledger
        self._downloads = downloads

    def page(
        self, limit: int, cursor: int | None = None, *, goes_back: bool = False, **filters: Any
    ) -> Page[Execution]:
        """Returns executions without their steps, newest first.

        They are older than the cursor or, if it `goes_back`, the next newer ones.
        """
        page = find(self._ledger.database, Filters(**filters), Paging(limit, cursor, not goes_back))
        return Page(page.items[:: -1 if goes_back else 1], page.cursor).map(execution_view)

    def full_id(self, id: str) -> str:
        return self._ledger.full_id(id)

    def show(self, id: str) -> Execution:
        return ExecutionReader(self._ledger, self.full_id(id), Detail.LEAN).read()

    def without_steps(self, id: str) -> Execution:
        return execution_view(self._record(id))

    def changes(self, id: str, revision: int) -> Execution:
        """Returns it with only the steps that have changed since that revision, in no order."""
        with self._ledger.transaction(writes=False):
            views = StepViews(self._ledger, record := self._record(id))
            return execution_view(record, tuple(views.of(views.changed_since(revision))))

    def steps(
        self, id: str, parent: str | None, status: str | None, limit: int, cursor: int | None
    ) -> Page[Step]:
        """Returns the items, calls or steps in `parent` or, with none, the workflow's own."""
        with self._ledger.transaction(writes=False):
            views = self._views(id)
            outline = views.outline
            if parent is not None and outline.step(views.find(parent).path).is_loop:
                items = views.stored.items_after(parent, (cursor or 0) - 1, limit + 1, status)
                page = Page(items[:limit], items[limit].position if items[limit:] else None)
                steps, following = views.of(page.items), page.cursor
            elif parent is not None and outline.step(parent).takes_steps:
                statuses, skip = [status] if status else list(StepStatus), cursor or 0
                added = views.stored.added_with(parent, statuses, skip, limit + 1)
                steps, following = views.of(added[:limit]), skip + limit if added[limit:] else None
            else:
                page_of_paths = page_of(views.inside(parent), limit, cursor)
                steps = [
                    step for step in views.at(page_of_paths.items) if status in (None, step.status)
                ]
                following = page_of_paths.cursor
        return Page(steps, following)

    def detail(self, id: str, loop: str | None, cursor: int | None) -> ExecutionDetail:
        return ExecutionDetail(self._ledger, self._downloads, id, loop, cursor)

    def timeline(self, id: str, limit: int, cursor: int | None) -> Page[Moment]:
        return timeline_page(self._ledger, self.full_id(id), limit, cursor)

    def step(self, id: str, path: str) -> Step:
        with self._ledger.transaction(writes=False):
            views = self._views(id)
            return views.of([views.find(path)])[0]

    def hold_on(self, id: str) -> Hold:
        record, now = self._record(id), time.time()
        is_paused, is_full = self._ledger.queue.why_waiting(record.id, now)
        pause = self._ledger.pauses.current(now).get(record.workflow) if is_paused else None
        limits = (record.concurrency, record.backfill_limit) if is_full else (None, None)
        return Hold(pause and pause_view(pause), *limits)

    def undo_stop(self, id: str) -> AuditEvent | None:
        return undo_stop(self._ledger, self._record(id))

    def may_still_run(self, id: str, path: str) -> bool:
        """Tells whether the step may still run on a host or a worker that is out of reach.

        A lost host stops the steps that are idempotent or have a verify, and leaves the rest.
        """
        if not self._ledger.relays.has_unconfirmed(self.full_id(id), path):
            return False
        planned = self.planned_step(id, path)
        return not (planned.idempotent or planned.has_verify)

    def planned_step(self, id: str, path: str) -> PlannedStep:
        views = self._views(id)
        return views.outline.step(views.find(path).path)

    def readers_of(self, id: str, path: str) -> list[Reader]:
        with self._ledger.transaction(writes=False):
            state = self._ledger.load(self.full_id(id))
            return readers_of(state.plan, state.find(path))

    def phase_of(self, id: str) -> tuple[str, bool]:
        """Returns the phase that it has got to, and whether a cancel would stop a clean-up."""
        record = self._record(id)
        return record.phase, stops_clean_up(record)

    def artifact_names(self, id: str, path: str) -> list[str]:
        """Returns the paths of a step's artifacts within its own folder."""
        with self._ledger.transaction(writes=False):
            views = self._views(id)
            names: list[str] = json.loads(views.find(path).artifacts)
        return names

    def _record(self, id: str) -> ExecutionRecord:
        return self._ledger.record_of(self.full_id(id))

    def _views(self, id: str) -> StepViews:
        return StepViews(self._ledger, self._record(id))
