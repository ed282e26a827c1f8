"""What one page shows of an execution. A loop can have 500,000 items, so only those are read."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from onward.core.attempts import AttemptNumber, Kind
from onward.core.paths import artifacts_folder
from onward.definitions.workflows.paths import (
    UNDO,
    UNDOS,
    is_within,
    items_in,
    split_item,
    undone_by,
)
from onward.ledger.sql import Page, Paging
from onward.ledger.tables import Tables
from onward.project.downloads import Downloads, Log
from onward.project.paging import page_of
from onward.project.step_views import StepViews, with_open_groups
from onward.project.timeline import in_brief
from onward.project.views import STOPPED_SHORT, AuditEvent, Step, event_view, execution_view
from onward.rules.records import ExecutionRecord, StepRecord
from onward.rules.transitions import DONE, StepStatus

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
            self.undos = views.stored.added_to(UNDOS) if UNDOS in self.outline.top else []
            self._top = [path for path in self.outline.top if path != UNDOS or self.undos]
            outside = views.at([*self.outline.paths, *([UNDOS] if self.undos else [])])
            self._first_undos = views.of(_unfinished_first(self.undos)[:LONG_LOOP])
            in_loops = (views.stored.in_loops_with(s, _URGENT_READ) for s in (*URGENT, "PENDING"))
            inner = views.of(step for some in in_loops for step in some)
            known = {step.id: step for step in (*outside, *self._first_undos, *inner)}.values()
            self.urgent = [step for step in known if step.status in URGENT and not step.is_group]
            """Every such step outside loops, and the first few inside them."""
            self.in_line = [step for step in known if step.awaited_pool]
            """Likewise, those that wait for a place in a pool."""
            self.outside_loops = {step.id: step for step in self._as_shown(outside)}
            page = self._items_page(loop, cursor or 0) if loop else self._steps_page(cursor)
            self.steps, self.cursor = self._as_shown(page.items), page.cursor
            for step in (step for step in [*outside, *self.steps] if step.item_count):
                self._tally(step.id)
            self.last_begun = self._last_begun([*outside, *self._first_undos])
            self.gone_past = self._gone_past([*outside, *self.steps])
            """The paths of the steps that stopped short, and that `continueOnFailure` excused."""
            self.awaited_events = self._awaited_events()
            """By step, the name of the event that it waits for."""
            self.undone_items = self._count_undone()
            """By loop, how many of its completed items have been undone, wholly or in part."""
            self.undo_stop = undo_stop(ledger, record)
            self.is_undoing = record.phase == UNDO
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

    def _count_undone(self) -> Counter[str]:
        done = (undone_by(undo.path) for undo in self.undos if undo.status == StepStatus.COMPLETED)
        items = self._views.stored.at({item for path in done for item in items_in(path or "")})
        return Counter(split_item(i.path)[0] for i in items if i.status == StepStatus.COMPLETED)

    def _gone_past(self, steps: list[Step]) -> set[str]:
        short = {step.id for step in steps if step.status in STOPPED_SHORT}
        in_doubt = [step.id for step in self.urgent if step.status == StepStatus.INTERRUPTED]
        excused = [
            step.path
            for step in self._views.stored.at(short)
            if step.is_tolerated and not step.path.endswith("]")
            if not any(is_within(path, step.path) for path in in_doubt)
        ]
        return {path for path in short if any(is_within(path, outer) for outer in excused)}

    def _awaited_events(self) -> dict[str, str]:
        waiting = [s.id for s in self.urgent if (s.type, s.status) == ("event", "RUNNING")]
        names = {step.path: step.inputs for step in self._views.stored.at(waiting)}
        return {path: json.loads(name) for path in waiting if (name := names[path])}

    def _as_shown(self, steps: list[Step]) -> list[Step]:
        return with_open_groups(self._record, steps, self.urgent)

    def _tally(self, loop: str) -> dict[str, int]:
        if loop not in self.tallies:
            self.tallies[loop] = self._views.stored.tally(loop)
        return self.tallies[loop]

    def _steps_page(self, cursor: int | None) -> Page[Step]:
        """Puts the steps that stopped short on every page, wherever they stand."""
        rows = list(self._rows([self.outside_loops[path] for path in self._top]))
        page = page_of(rows, STEP_ROWS, cursor)
        on_page = {step.id for step in page.items}
        stopped = [s for s in rows if s.status in STOPPED_SHORT and not s.is_group][:STEP_ROWS]
        return Page([*(s for s in stopped if s.id not in on_page), *page.items], page.cursor)

    def _items_page(self, path: str, skip: int) -> Page[Step]:
        (step,) = self._views.of([self._views.find(path)])
        if path == UNDOS:
            page = page_of(_unfinished_first(self.undos), STEP_ROWS, skip)
            return Page([step, *self._views.of(page.items)], page.cursor)
        if (step.item_count or 0) <= LONG_LOOP:
            return page_of(list(self._rows([step])), STEP_ROWS, skip)
        limit = max(1, STEP_ROWS // (1 + len(self.outline.inside(f"{path}[*]"))))
        items = self._most_urgent(path, [*((s,) for s in URGENT), _QUIET], skip, limit)
        is_last = skip + limit >= (step.item_count or 0)
        return Page([step, *self._rows(items)], None if is_last else skip + limit)

    def _rows(self, steps: Sequence[Step]) -> Iterator[Step]:
        """Yields the steps with all inside them, but of a long loop only a few items."""
        views = self._views
        for step in steps:
            yield step
            if step.id == UNDOS:
                inner = self._first_undos
            elif (count := step.item_count or 0) > LONG_LOOP and self._is_repeat(step):
                before = count - _ITEMS_SHOWN - 1
                inner = views.of(views.stored.items_after(step.id, before, _ITEMS_SHOWN))
            elif count > LONG_LOOP:
                inner = self._most_urgent(step.id, [(s,) for s in URGENT], 0, _ITEMS_SHOWN)
            elif step.item_count:
                inner = views.of(views.stored.items(step.id))
            elif step.id not in self.outside_loops:
                inner = views.at(self.outline.inside(step.id))
            else:
                inner = [self.outside_loops[path] for path in self.outline.inside(step.id)]
            yield from self._rows(inner)

    def _is_repeat(self, step: Step) -> bool:
        return self.outline.step(step.id).is_repeat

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


def undo_stop(ledger: Tables, record: ExecutionRecord) -> AuditEvent | None:
    """Returns the event that tells why the undoing stopped, if the execution still ends on that."""
    last = Paging(1, newest_first=True)
    stops = ledger.audit.events(last, type="undo.stopped", execution=record.id).items
    return event_view(stops[0]) if stops and stops[0].message in (record.message or "") else None


def _unfinished_first(undos: list[StepRecord]) -> list[StepRecord]:
    """Keeps a short list in the order in which it runs."""
    return undos if len(undos) <= LONG_LOOP else sorted(undos, key=lambda u: u.status in DONE)
