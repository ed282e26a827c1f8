"""What one page shows of an execution. No more is read, as a loop can have 500,000 items."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from onward.core.attempts import AttemptNumber, Kind
from onward.core.paths import artifacts_folder
from onward.definitions.workflows.paths import UNDO, UNDOS, is_within
from onward.ledger.sql import Page, Paging
from onward.ledger.tables import Tables
from onward.project.downloads import Downloads, Log
from onward.project.paging import page_of
from onward.project.step_views import StepViews, with_open_groups
from onward.project.timeline import in_brief
from onward.project.views import STOPPED_SHORT, AuditEvent, Step, event_view, execution_view
from onward.rules.executions.flows import CHANGED
from onward.rules.records import Event, ExecutionRecord
from onward.rules.transitions import DONE, StepStatus

URGENT = ("INTERRUPTED", "AWAITING_APPROVAL", "RUNNING", "FAILED", "CANCELLED")
"""The statuses of steps that a person may have to look at, the most pressing first."""
LONG_LOOP = 20
STEP_ROWS = 200

_QUIET = ("PENDING", "COMPLETED", "SKIPPED")
_ANY = list(StepStatus)
_UNFINISHED = [status for status in StepStatus if status not in DONE]
_ITEMS_SHOWN = 10
_CALLS_PER_PAGE = 50  # each has its arguments, and may be a module
_URGENT_READ = 20  # of each status
_TIMELINE_ROWS = 100
_LAST_BEGUN = 5


class ExecutionDetail:
    """A page of an execution's steps, a loop's items or a flow's calls, as of one moment."""

    def __init__(
        self, ledger: Tables, downloads: Downloads, id: str, loop: str | None, cursor: int | None
    ) -> None:
        with ledger.transaction(writes=False):
            self._record = record = ledger.record_of(id := ledger.full_id(id))
            self._views = views = StepViews(ledger, record)
            self.execution, self.outline = execution_view(record), views.outline
            self.tallies: dict[str, dict[str, int]] = {}
            """By loop or flow, how many of its items or calls have each status."""
            self.undo_count = views.stored.count_added(UNDOS) if UNDOS in self.outline.top else 0
            self._top = [path for path in self.outline.top if path != UNDOS or self.undo_count]
            outside = views.at([*self.outline.paths, *([UNDOS] if self.undo_count else [])])
            self._first_undos = self._undos(0, LONG_LOOP) if self.undo_count else []
            in_loops = (views.stored.in_loops_with(s, _URGENT_READ) for s in (*URGENT, "PENDING"))
            inner = views.of(step for some in in_loops for step in some)
            known = {step.id: step for step in (*outside, *self._first_undos, *inner)}.values()
            self.urgent = [step for step in known if step.status in URGENT and not step.is_group]
            """The steps with an urgent status: all outside loops, and the first few inside."""
            self.in_line = [step for step in known if step.awaited_pool]
            """The steps that wait for a place in a pool, with only the first few inside loops."""
            self.outside_loops = {step.id: step for step in self._as_shown(outside)}
            page = self._items_page(loop, cursor or 0) if loop else self._steps_page(cursor)
            self.steps, self.cursor = self._as_shown(page.items), page.cursor
            for step in (*outside, *self.steps):
                if step.item_count or step.call_count:
                    self._tally(step.id)
            self.last_begun = self._last_begun([*outside, *self._first_undos])
            self.gone_past = self._gone_past([*outside, *self.steps])
            """The paths of the steps that stopped short, and that were excused or caught."""
            self.awaited_events = self._awaited_events()
            """By step, the name of the event that it waits for."""
            loops = {s.id for s in [*outside, *self.steps] if s.item_count and self.undo_count}
            self.undone_items = Counter({loop: views.stored.count_undone(loop) for loop in loops})
            """By loop, how many of its completed items have been undone, wholly or in part."""
            flows = [group for group, tally in self.tallies.items() if StepStatus.FAILED in tally]
            self.caught_calls = Counter({flow: views.stored.count_caught(flow) for flow in flows})
            """By flow, how many of its failed calls it has gone on past."""
            self.undo_stop = undo_stop(ledger, record)
            self.is_undoing = record.phase == UNDO
            listed = {*self.outside_loops, *(step.id for step in self.steps)}
            self.timeline, self.left_out = in_brief(ledger, id, listed, _TIMELINE_ROWS)
            stop = _last_event(ledger, id, "execution.interrupted")
        self.interruption = stop.message if stop else None
        self.changed_call = stop.step if stop and record.reason == CHANGED else None
        """The call on record that its flow no longer makes."""
        self._read_log = partial(downloads.read_log, record.uid)

    def artifact_names(self, step: Step) -> list[str]:
        """Returns the paths of a step's artifacts within its own folder."""
        folder = artifacts_folder(self._views.folder, step.id)
        return [path.removeprefix(f"{folder}/") for path in step.artifacts]

    def has_log(self, step: Step) -> bool:
        planned = self.outline.step(step.id)
        return bool(step.attempts) and (planned.is_process or planned.is_flow)

    def latest_log(self, step: Step) -> Log:
        number = AttemptNumber(Kind.ATTEMPT, step.attempts)
        read = partial(self._read_log, step.id, number)
        return Log(self.execution, step.id, number, step.attempts, read)

    def _undos(self, skip: int, limit: int) -> list[Step]:
        """Puts the unfinished first, but keeps a short list in the order in which it runs."""
        ranks = [_ANY] if self.undo_count <= LONG_LOOP else [_UNFINISHED, list(DONE)]
        return self._most_urgent(UNDOS, ranks, skip, limit)

    def _some_calls(self, flow: str, count: int) -> list[Step]:
        """Returns the calls in order, but of many only the most urgent and the last."""
        first = count - _ITEMS_SHOWN if count > LONG_LOOP else 0
        last = self._views.of(self._views.stored.added_from(flow, first, LONG_LOOP))
        urgent = self._most_urgent(flow, [(s,) for s in URGENT], 0, _ITEMS_SHOWN) if first else []
        shown = {step.id for step in last}
        return [*(step for step in urgent if step.id not in shown), *last]

    def _gone_past(self, steps: list[Step]) -> set[str]:
        short = {step.id for step in steps if step.status in STOPPED_SHORT}
        in_doubt = [step.id for step in self.urgent if step.status == StepStatus.INTERRUPTED]
        excused = [
            step.path
            for step in self._views.stored.at(short)
            if step.is_final or (step.is_tolerated and not step.path.endswith("]"))
            if not any(is_within(path, step.path) for path in in_doubt)
        ]
        return {path for path in short if any(is_within(path, outer) for outer in excused)}

    def _awaited_events(self) -> dict[str, str]:
        waiting = [s.id for s in self.urgent if (s.type, s.status) == ("event", "RUNNING")]
        names = {step.path: step.inputs for step in self._views.stored.at(waiting)}
        return {path: json.loads(name) for path in waiting if (name := names[path])}

    def _as_shown(self, steps: list[Step]) -> list[Step]:
        return with_open_groups(self._record, steps, self.urgent)

    def _tally(self, group: str) -> dict[str, int]:
        if group not in self.tallies:
            stored, is_loop = self._views.stored, self.outline.step(group).is_loop
            self.tallies[group] = stored.tally(group) if is_loop else stored.tally_added(group)
        return self.tallies[group]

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
            following = skip + STEP_ROWS if skip + STEP_ROWS < self.undo_count else None
            return Page([step, *self._undos(skip, STEP_ROWS)], following)
        if step.call_count:
            calls = self._views.of(self._views.stored.added_from(path, skip, _CALLS_PER_PAGE))
            following = skip + len(calls) if skip + len(calls) < step.call_count else None
            return Page([step, *self._rows(calls)], following)
        if (step.item_count or 0) <= LONG_LOOP:
            return page_of(list(self._rows([step])), STEP_ROWS, skip)
        limit = max(1, STEP_ROWS // (1 + len(self.outline.inside(f"{path}[*]"))))
        items = self._most_urgent(path, [*((s,) for s in URGENT), _QUIET], skip, limit)
        is_last = skip + limit >= (step.item_count or 0)
        return Page([step, *self._rows(items)], None if is_last else skip + limit)

    def _rows(self, steps: Sequence[Step]) -> Iterator[Step]:
        """Yields the steps with all inside them, but only a few of a long loop or flow."""
        views = self._views
        for step in steps:
            yield step
            if step.id == UNDOS:
                inner = self._first_undos
            elif step.call_count:
                inner = self._some_calls(step.id, step.call_count)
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
        self, group: str, ranks: Sequence[Sequence[str]], skip: int, limit: int
    ) -> list[Step]:
        tally, found = Counter(self._tally(group)), list[Step]()
        stored = self._views.stored
        read = stored.items_with if self.outline.step(group).is_loop else stored.added_with
        for statuses in ranks:
            count = sum(tally[status] for status in statuses)
            if skip < count and len(found) < limit:
                found += self._views.of(read(group, statuses, skip, limit - len(found)))
            skip = max(0, skip - count)
        return found

    def _last_begun(self, outside: list[Step]) -> list[Step]:
        """Returns the last few steps that have had a process, the very last first."""
        found, count = list[Step](), _LAST_BEGUN
        for step in reversed(outside):
            if len(found) >= count:
                break
            rows = [step]
            if step.item_count and (done := self.tallies[step.id].get(StepStatus.COMPLETED)):
                ranks = [(StepStatus.COMPLETED,)]
                rows = list(
                    self._rows(self._most_urgent(step.id, ranks, max(0, done - count), count))
                )
            elif step.call_count:
                last = self._views.stored.added_from(step.id, step.call_count - count + 1, count)
                rows = [*self._rows(self._views.of(last)), step]
            found += (s for s in reversed(rows) if self.has_log(s))
        return found[:count]


def undo_stop(ledger: Tables, record: ExecutionRecord) -> AuditEvent | None:
    """Returns the event that tells why the undoing stopped, if the execution still ends on that."""
    stop = _last_event(ledger, record.id, "undo.stopped")
    return event_view(stop) if stop and stop.message in (record.message or "") else None


def _last_event(ledger: Tables, id: str, type: str) -> Event | None:
    events = ledger.audit.events(Paging(1, newest_first=True), type=type, execution=id).items
    return events[0] if events else None
