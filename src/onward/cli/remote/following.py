"""Following an execution, a backfill or logs on a server, also through its restart."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from onward.cli.output import say
from onward.cli.remote.connection import Connection, looks, path_of
from onward.cli.remote.decoding import view_from
from onward.errors import LedgerUnavailable, NotFound, OnwardError
from onward.project.rare_views import Backfill, LogIndex
from onward.project.views import Execution, LogChunk

_UNDER_WAY = ("QUEUED", "RUNNING")
_UNFINISHED = (*_UNDER_WAY, "AWAITING_APPROVAL", "INTERRUPTED")


def follow_execution(
    server: Connection,
    execution: Execution,
    on_progress: Callable[[Execution], None],
    waits_for_approval: Callable[[], bool],
) -> Execution:
    """Returns it once it has ended or needs a person. Until then it fetches only what changes."""

    def is_at_rest() -> bool:
        is_asked = execution.status == "AWAITING_APPROVAL" and waits_for_approval()
        return not (_goes_on(execution) or is_asked)

    steps = {step.id: step for step in execution.steps}
    for _ in looks():
        if not is_at_rest():
            news = _read(server, execution.id, changedSince=execution.revision)
            steps |= {step.id: step for step in news.steps}
            execution = replace(news, steps=tuple(steps.values()))
        if not is_at_rest():
            on_progress(execution)
        if is_at_rest():
            execution = _read(server, execution.id)  # the changes tell nothing of order
            if is_at_rest():
                break
    return execution


def follow_backfill(
    server: Connection, backfill: Backfill, places: int, on_progress: Callable[[Backfill], None]
) -> Backfill:
    """Returns it once nothing can go on without a person, or at Ctrl-C."""
    ticks = list(backfill.ticks)
    left = [n for n, tick in enumerate(ticks) if tick.status in _UNFINISHED]
    on_progress(backfill)
    try:
        for _ in looks():
            is_busy, is_next_due, asking = False, False, 0
            for n in left[:]:
                execution = _read(server, ticks[n].execution or "", steps=False)
                if execution.status == "QUEUED" and not execution.started_at:
                    is_next_due = True
                    break  # they start in order, so the rest are queued too
                goes_on, asks = _goes_on(execution), execution.status == "AWAITING_APPROVAL"
                ticks[n] = replace(ticks[n], status="RUNNING" if goes_on else execution.status)
                is_busy, asking = is_busy or goes_on, asking + asks
                if not (goes_on or asks):
                    left.remove(n)
            on_progress(backfill := replace(backfill, ticks=tuple(ticks)))
            if not (is_busy or (is_next_due and asking < places)):
                break
    except KeyboardInterrupt:
        say("Stopped following.")
    return backfill


def read_logs(server: Connection, id: str, step: str | None, follow: bool) -> Iterator[LogChunk]:
    offsets, read_out = Counter[tuple[str, int]](), set[tuple[str, int]]()

    def look() -> LogIndex:
        return view_from(
            LogIndex, server.get(path_of("executions", id, "log-index"), {"step": step})
        )

    def news(index: LogIndex) -> Iterator[LogChunk]:
        for log in index.logs:
            if (which := (log.step, log.attempt)) in read_out or log.size == offsets[which]:
                continue
            query = {"step": log.step, "attempt": log.attempt, "offset": offsets[which]}
            try:
                for data in server.download(path_of("executions", id, "logs"), query):
                    offsets[which] += len(data)
                    yield LogChunk(*which, data)
            except NotFound as error:  # a retry has since dropped the step
                say(f"A log of '{log.step}' is left out: {error}")
            if not log.may_grow:
                read_out.add(which)

    index = look()
    id = index.execution
    for note in index.notes:
        say(f"onward: {note}")
    if not follow:
        yield from news(index)
        return
    for _ in looks():
        with server.outlasting_outage():
            yield from news(index := look())
            if not index.may_grow:
                return


def _goes_on(execution: Execution) -> bool:
    is_undecided = execution.status == "INTERRUPTED" and not execution.reason
    return execution.status in _UNDER_WAY or is_undecided


def _read(server: Connection, id: str, **query: object) -> Execution:
    try:
        data = server.patiently(partial(server.get, path_of("executions", id), query))
    except OnwardError as error:  # a refusal too, whose exit code would say that nothing was done
        raise LedgerUnavailable(f"stopped following execution {id}, since {error}") from None
    return view_from(Execution, data)
