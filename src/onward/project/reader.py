"""Reading an execution or the audit log again and again, while it changes."""

import math
from collections.abc import Callable, Iterator
from enum import Enum, auto

from onward.definitions.workflows.paths import split_item
from onward.ledger.tables import Tables
from onward.project.step_views import StepViews, with_open_groups
from onward.project.views import AuditEvent, Execution, Step, event_view, execution_view
from onward.rules.records import ExecutionRecord, StepRecord


class Detail(Enum):
    """How much of an execution a reading holds."""

    WHOLE = auto()  # a plain value, as programs get it
    LEAN = auto()  # past an allowance, a step's output is read from the ledger when it is used
    NO_STEPS = auto()


class ExecutionReader:
    """Reads one execution, again and again, fetching only the steps that have changed.

    Each reading comes from one transaction. A step whose record has not changed is not built anew,
    so a caller can find what is new by comparing identities.
    """

    def __init__(self, ledger: Tables, id: str, detail: Detail) -> None:
        self._ledger = ledger
        self._detail = detail
        self._id = id
        self._definition = ""
        self._latest: Execution | None = None

    def read(self) -> Execution:
        with self._ledger.transaction(writes=False):
            record = self._ledger.record_of(self._id)
            if self._latest is None or record.revision != self._latest.revision:
                steps = [] if self._detail is Detail.NO_STEPS else self._read_steps(record)
                self._latest = execution_view(record, tuple(with_open_groups(record, steps, steps)))
        return self._latest

    def _read_steps(self, record: ExecutionRecord) -> list[Step]:
        revision = self._latest.revision if self._latest else -1
        if record.definition != self._definition:
            self._definition, revision = record.definition, -1
            allowance = math.inf if self._detail is Detail.WHOLE else None
            self._views = StepViews(self._ledger, record, allowance)
            self._steps: dict[str, Step] = {}
            self._positions: dict[str, dict[str, int]] = {}  # by loop, then by item
            self._ranks: dict[str, int | None] = {}  # of the steps that were added to another
            self._paths: list[str] = []
        changed = self._views.changed_since(revision)
        self._steps |= {step.id: step for step in self._views.of(changed)}
        if sum(map(self._place, changed)) or not self._paths:
            self._paths = list(self._in_order(self._views.inside(None)))
        untouched = (StepRecord(path) for path in self._paths if path not in self._steps)
        self._steps |= {step.id: step for step in self._views.of(untouched)}
        return [self._steps[path] for path in self._paths]

    def _place(self, step: StepRecord) -> bool:
        """Notes where an item stands in its loop, and tells whether that is news."""
        if step.rank is not None:
            rank = step.rank if step.added_to else None
            is_news, self._ranks[step.path] = self._ranks.get(step.path) != rank, rank
            return is_news
        if not step.path.endswith("]"):
            return False
        positions = self._positions.setdefault(split_item(step.path)[0], {})
        before = positions.pop(step.path, None)
        if step.position is not None:
            positions[step.path] = step.position
        return before != step.position

    def _in_order(self, paths: list[str]) -> Iterator[str]:
        outline = self._views.outline
        for path in paths:
            yield path
            if (like := outline.like(path)) and like.is_loop:
                positions = self._positions.get(path, {})
                yield from self._in_order(sorted(positions, key=positions.__getitem__))
            elif like and (like.is_module or like.takes_steps):
                yield from self._in_order(self._views.inside(path))


def event_reporter(
    ledger: Tables, on_event: Callable[[AuditEvent], None] | None
) -> Callable[[], None]:
    """Returns a function that passes on the audit events that have come since its last call."""
    if on_event is None:
        return lambda: None
    seen = ledger.audit.latest()

    def report() -> None:
        nonlocal seen
        for number, event in ledger.audit.events_after(seen).items():
            seen = number
            on_event(event_view(event))

    return report
