"""How executions spent their time, for front ends to draw. Times are seconds since 1970."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from onward.core.attempts import Outcome
from onward.definitions.workflows.outline import Outline, PlannedStep
from onward.ledger import history
from onward.ledger.history import Run
from onward.ledger.tables import Tables
from onward.project.views import Execution, Status, Step
from onward.rules.records import AttemptRecord

__all__ = ["Course", "Doing", "History", "Run", "Span"]

_ATTEMPTS, _STOP_EVENTS = 400, 200


class Doing(StrEnum):
    COMPLETED = "completed"  # this and the next four are of an attempt
    FAILED = "failed"
    STOPPED = "stopped"
    IN_DOUBT = "in_doubt"
    RUNNING = "running"
    GROUP = "group"  # a module, a loop or a flow was open
    QUEUE = "queue"
    POOL = "pool"
    DELAY = "delay"  # before a retry
    WAIT = "wait"  # for a time or an event
    APPROVAL = "approval"
    INTERRUPTED = "interrupted"  # this and the next are of the whole execution
    ENDED = "ended"  # until somebody took it up again


class Span(NamedTuple):
    doing: Doing
    start: float
    end: float
    name: str = ""  # of an attempt


class Course(NamedTuple):
    """An execution from its creation to its end, or to now."""

    start: float
    end: float
    own: list[Span]  # in the queue, and stopped
    steps: list[tuple[Step, list[Span]]]
    is_whole: bool  # false if the earliest attempts or stops are left out


class History:
    def __init__(self, ledger: Tables) -> None:
        self._history = history.History(ledger.database)

    def runs(self, workflow: str, limit: int) -> list[Run]:
        """Returns a workflow's newest executions, oldest first."""
        return self._history.runs(workflow, limit)

    def course(self, of: Execution, outline: Outline, steps: Sequence[Step], now: float) -> Course:
        """Returns its course, with those of `steps` that have begun or have waited to begin."""
        paths = [step.id for step in steps]
        events = self._history.stops(of.id, _STOP_EVENTS)
        attempts = self._history.attempts(of.id, paths, _ATTEMPTS)
        lined_up = self._history.lined_up(of.id, paths)
        start, until = of.created_at.timestamp(), _seconds(of.finished_at, now)
        stood = stops_in(events, until if of.status == Status.INTERRUPTED else None)
        stops = [stop for stop in stood if stop.start < until]  # a resolve may follow its end
        queue = Span(Doing.QUEUE, start, _seconds(of.started_at, until))
        by_step: dict[str, list[AttemptRecord]] = {path: [] for path in paths}
        for attempt in attempts:
            by_step[attempt.step].append(attempt)
        rows = []
        for step in steps:
            its = by_step[step.id]
            spans = [
                *_in_line(step, its, lined_up.get(step.id), until),
                *_control(step, outline.step(step.id), until),
                *_attempts(step, its, stops, now),
            ]
            if spans := _one_at_a_time(spans):
                rows.append((step, spans))
        times = [at for _, spans in rows for span in spans for at in (span.start, span.end)]
        is_whole = len(attempts) < _ATTEMPTS and len(events) < _STOP_EVENTS
        first, last = min([start, *times]), max([start, until, *times])
        return Course(first, last, _one_at_a_time([queue, *stops]), rows, is_whole)


def stops_in(events: Sequence[tuple[float, str]], stopped_until: float | None) -> Iterator[Span]:
    """Yields the times in which an execution stood. `stopped_until` is for one that still does."""
    stop: Span | None = None
    for at, type in events:
        if type == "step.resolved":  # of several, it is the last that lets the execution go on
            stop = stop and stop._replace(end=at)
        elif type in ("execution.auto_resume", "execution.retried", "execution.settled"):
            if stop:
                yield stop._replace(end=at)
            stop = None
        else:
            if stop:
                yield stop if stop.end > stop.start else stop._replace(end=at)
            stop = Span(
                Doing.INTERRUPTED if type == "execution.interrupted" else Doing.ENDED, at, at
            )
    if stop and stopped_until is not None:
        yield stop._replace(end=stopped_until)
    elif stop and stop.end > stop.start:
        yield stop


def _attempts(
    step: Step, attempts: Sequence[AttemptRecord], stops: Sequence[Span], now: float
) -> Iterator[Span]:
    next_starts: list[float | None] = [attempt.started_at for attempt in attempts[1:]]
    next_starts.append(now if step.status == "PENDING" and step.due_at else None)
    for attempt, next_start in zip(attempts, next_starts, strict=False):
        doing, end = Doing(attempt.outcome or Doing.RUNNING), attempt.finished_at or now
        yield Span(doing, attempt.started_at, end, str(attempt.number))
        if attempt.outcome == Outcome.FAILED and next_start:
            # If the execution ended meanwhile, it was a person who had the step run again.
            ends = (stop.start for stop in stops if stop.doing == Doing.ENDED)
            if not any(end <= at <= next_start for at in ends):
                yield Span(Doing.DELAY, end, next_start)


def _in_line(
    step: Step, attempts: Sequence[AttemptRecord], since: float | None, until: float
) -> Iterator[Span]:
    if since is not None:
        placed = (attempt.started_at for attempt in attempts if attempt.started_at >= since)
        if end := until if step.awaited_pool else next(placed, None):
            yield Span(Doing.POOL, since, end)


def _control(step: Step, planned: PlannedStep, until: float) -> Iterator[Span]:
    """A control step or a group has no attempts on record, so only its last start is known."""
    if step.started_at and step.status != "PENDING" and (step.is_group or not planned.is_process):
        waits = Doing.APPROVAL if step.type == "manual_approval" else Doing.WAIT
        doing = Doing.GROUP if step.is_group or planned.is_flow else waits
        yield Span(doing, step.started_at.timestamp(), _seconds(step.finished_at, until))


def _one_at_a_time(spans: list[Span]) -> list[Span]:
    """Sorts them, and ends each by the time the next begins. None runs backward, as clocks may."""
    spans = sorted(spans, key=lambda span: span.start)
    limits = [*(span.start for span in spans[1:]), float("inf")]
    return [
        span._replace(end=max(span.start, min(span.end, limit)))
        for span, limit in zip(spans, limits, strict=False)
    ]


def _seconds(at: datetime | None, otherwise: float) -> float:
    return at.timestamp() if at else otherwise
