"""What one page shows of an execution. A loop can have 500,000 items, so only those are read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from onward.core.attempts import AttemptNumber, Kind
from onward.core.paths import artifacts_folder
from onward.ledger.sql import Page, Paging
from onward.ledger.tables import Tables
from onward.project.downloads import Downloads, Log
from onward.project.paging import page_of
from onward.project.step_views import StepViews, with_open_groups
from onward.project.timeline import in_brief
from onward.project.views import STOPPED_SHORT, Step, execution_view
from onward.rules.transitions import StepStatus

URGENT = ("INTERRUPTED", "AWAITING_APPROVAL", "RUNNING", "FAILED", "CANCELLED")
"""The statuses of steps that a person may have to look at, the most pressing first."""
LONG_LOOP = 20
STEP_ROWS = 200

_QUIET = ("PENDING", "COMPLETED", "SKIPPED")
_ITEMS_SHOWN = 10
_URGENT_READ = 20  # of each status
_TIMELINE_ROWS = 100


class ExecutionDetail:
    """A page of an execution's steps, or of one loop's items, all as they were at one moment."""

    def __init__(
        self, ledger: Tables, downloads: Downloads, id: str, loop: str | None, cursor: int | None
    ) -> None:
        with ledger.transaction(writes=False):
            self._record = record = ledger.record_of(id := ledger.full_id(id))
            self._views = views = StepViews(ledger, record)
            self.execution, self.outline = execution_view(record), views.outline
            self.tallies: dict[str, dict[str, int]] = {}
            """By loop, how many of its items have each status."""
            outside = views.at(self.outline.paths)
            in_loops = (views.stored.in_loops_with(status, _URGENT_READ) for status in URGENT)
            urgent = [*outside, *views.of(step for some in in_loops for step in some)]
            self.urgent = [step for step in urgent if step.status in URGENT and not step.is_group]
            """Every such step outside loops, and the first few inside them."""
            self.outside_loops = {step.id: step for step in self._as_shown(outside)}
            page = self._items_page(loop, cursor or 0) if loop else self._steps_page(cursor)
            self.steps, self.cursor = self._as_shown(page.items), page.cursor
            for step in (step for step in [*outside, *self.steps] if step.item_count):
                self._tally(step.id)
            self.last_begun = self._last_begun(outside)
            listed = {*self.outside_loops, *(step.id for step in self.steps)}
            self.timeline, self.left_out = in_brief(ledger, id, listed, _TIMELINE_ROWS)
            last = Paging(1, newest_first=True)
            stops = ledger.audit.events(last, type="execution.interrupted", execution=id).items
        self.interruption = stops[0].message if stops else None
        self._read_log = partial(downloads.read_log, record.uid)

    def artifact_names(self, step: Step) -> list[str]:
        """Returns the paths of a step's artifacts within its own folder."""
        folder = artifacts_folder(self._views.folder, step.id)
        return [path.removeprefix(f"{folder}/") for path in step.artifacts]

    def latest_log(self, step: Step) -> Log:
        number = AttemptNumber(Kind.ATTEMPT, step.attempts)
        read = partial(self._read_log, step.id, number)
        return Log(self.execution, step.id, number, step.attempts, read)

    def _as_shown(self, steps: list[Step]) -> list[Step]:
        return with_open_groups(self._record, steps, self.urgent)

    def _tally(self, loop: str) -> dict[str, int]:
        if loop not in self.tallies:
            self.tallies[loop] = self._views.stored.tally(loop)
        return self.tallies[loop]

    def _steps_page(self, cursor: int | None) -> Page[Step]:
        """Puts the steps that stopped short on every page, wherever they stand."""
        rows = list(self._rows([self.outside_loops[path] for path in self.outline.top]))
        page = page_of(rows, STEP_ROWS, cursor)
        on_page = {step.id for step in page.items}
        stopped = [s for s in rows if s.status in STOPPED_SHORT and not s.is_group][:STEP_ROWS]
        return Page([*(s for s in stopped if s.id not in on_page), *page.items], page.cursor)

    def _items_page(self, path: str, skip: int) -> Page[Step]:
        (step,) = self._views.of([self._views.find(path)])
        if (step.item_count or 0) <= LONG_LOOP:
            return page_of(list(self._rows([step])), STEP_ROWS, skip)
        limit = max(1, STEP_ROWS // (1 + len(self.outline.inside(f"{path}[*]"))))
        items = self._most_urgent(path, [*((s,) for s in URGENT), _QUIET], skip, limit)
        is_last = skip + limit >= (step.item_count or 0)
        return Page([step, *self._rows(items)], None if is_last else skip + limit)

    def _rows(self, steps: Sequence[Step]) -> Iterator[Step]:
        """Yields the steps with all inside them, but of a long loop only a few urgent items."""
        views = self._views
        for step in steps:
            yield step
            if (step.item_count or 0) > LONG_LOOP:
                inner = self._most_urgent(step.id, [(s,) for s in URGENT], 0, _ITEMS_SHOWN)
            elif step.item_count:
                inner = views.of(views.stored.items(step.id))
            elif "[" in step.id:
                inner = views.at(self.outline.inside(step.id))
            else:
                inner = [self.outside_loops[path] for path in self.outline.inside(step.id)]
            yield from self._rows(inner)

    def _most_urgent(
        self, loop: str, ranks: Sequence[Sequence[str]], skip: int, limit: int
    ) -> list[Step]:
        tally, found = Counter(self._tally(loop)), list[Step]()
        for statuses in ranks:
            count = sum(tally[status] for status in statuses)
            if skip < count and len(found) < limit:
                items = self._views.stored.items_with(loop, statuses, skip, limit - len(found))
                found += self._views.of(items)
            skip = max(0, skip - count)
        return found

    def _last_begun(self, outside: list[Step], count: int = 5) -> list[Step]:
        """Returns the last few steps that have had a process, the very last first."""
        found: list[Step] = []
        for step in reversed(outside):
            if len(found) >= count:
                break
            rows = [step]
            if done := self.tallies.get(step.id, {}).get(StepStatus.COMPLETED):
                ranks = [(StepStatus.COMPLETED,)]
                rows = list(
                    self._rows(self._most_urgent(step.id, ranks, max(0, done - count), count))
                )
            found += (
                s for s in reversed(rows) if s.attempts and self.outline.step(s.id).is_process
            )
        return found[:count]
