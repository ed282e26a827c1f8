"""A backfill: one execution for each past tick in a span of time that has none yet."""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import date, timedelta
from itertools import islice
from typing import NamedTuple

from onward.core.chunks import chunks
from onward.definitions.times import Time, in_zone, parse_time
from onward.definitions.workflows.plan import Plan
from onward.definitions.workflows.triggers import Trigger
from onward.engine import run_modes, submission
from onward.engine.bucket_access import verify_bucket
from onward.engine.services import Services
from onward.engine.signals import noting_signals
from onward.engine.submission import Submission
from onward.engine.triggers.fire import work_of
from onward.engine.triggers.ticks import by_work, executions_at
from onward.errors import Conflict, Refused
from onward.ledger.ledger import Ledger
from onward.project.rare_views import Backfill, Tick
from onward.project.views import moment
from onward.rules.records import Event, TriggerInfo
from onward.rules.schedule_ticks import ticks_between

MAX_TICKS = 10_000
PRUNED = "PRUNED"
"""Stands for the status of a tick's execution that is no longer in the ledger."""

_AT_ONCE = 200  # ticks in one commit, during which no engine can write


class BackfillRequest(NamedTuple):
    plan: Plan
    start: Time | date
    end: Time | date
    concurrency: int
    actor: str


def ticks_of(request: BackfillRequest, now: float) -> list[float]:
    """Returns the ticks that it asks for, or raises Refused."""
    workflow, zone = request.plan.workflow, request.plan.workflow.zone
    if not (schedules := workflow.triggers_of("schedule")):
        raise Refused(f"'{workflow.name}' has no schedule, and so no ticks to backfill")
    if type(request.concurrency) is not int or not 1 <= request.concurrency <= 1024:
        raise Refused(f"the concurrency must be from 1 to 1024, not {request.concurrency!r}")
    start, end = _span(request.start, zone)[0], _span(request.end, zone)[1]
    span = f"from {in_zone(start, zone)} to {in_zone(end, zone)}"
    each = (islice(ticks_between(one, start - 0.5, end), MAX_TICKS + 1) for one in schedules)
    ticks = sorted({at for some in each for at in some if at >= start})
    if not ticks:
        raise Refused(f"'{workflow.name}' has no tick {span}")
    if len(ticks) > MAX_TICKS:
        raise Refused(f"there are over {MAX_TICKS:,} ticks {span}; backfill them in parts")
    if ahead := [at for at in ticks if at > now]:
        raise Refused(f"the tick at {in_zone(ahead[0], zone)} is yet to come; end before that")
    return ticks


def preview(ledger: Ledger, request: BackfillRequest, ticks: list[float], now: float) -> Backfill:
    """Tells what a backfill would start. Raises Refused if any tick's inputs cannot be made."""
    found, unknown, known_since = list[Tick](), 0, ledger.ticks.known_since
    with ledger.transaction(writes=False):
        for at in ticks:
            for wanted in _distinct(*_work_at(ledger, request, at, now)):
                is_new = isinstance(wanted, Submission)
                found.append(_tick(ledger, at, None if is_new else str(wanted), is_new))
                unknown += is_new and at <= known_since
    return Backfill(request.plan.workflow.name, tuple(found), unknown)


def queue(services: Services, request: BackfillRequest, ticks: list[float], yes: bool) -> Backfill:
    """Queues what is missing. Each commit also notes its ticks, so it is safe to begin again."""
    ledger, now, workflow = services.ledger, services.clock.now(), request.plan.workflow
    services.submitter.require_runnable(request.plan)
    before = preview(ledger, request, ticks, now)
    if before.unknown and not yes:
        since = in_zone(ledger.ticks.known_since, workflow.zone)
        raise Conflict(
            f"{before.unknown:,} of these ticks may have run already, as the ledger has a whole "
            f"record only since {since}; once you know that they may run, add --yes"
        )
    first, last = (in_zone(at, workflow.zone) for at in (ticks[0], ticks[-1]))
    message = f"{request.actor} asked to backfill '{workflow.name}' from {first} to {last}."
    event = Event(
        now,
        "workflow.backfilled",
        None,
        None,
        request.actor,
        "requested",
        message,
        workflow=workflow.name,
    )
    found = list[Tick]()
    for some in chunks(ticks, _AT_ONCE):
        with ledger.transaction():
            ledger.audit.add_all([] if found else [(event, workflow.name, None)])
            fresh = [tick for at in some for tick in _queue_tick(services, request, at, now)]
            old = [tick.execution for tick in fresh if tick.execution and not tick.is_new]
            ledger.queue.set_backfill_limit(old, request.concurrency)
        found += fresh
    return replace(before, ticks=tuple(found))


def drive(
    services: Services, backfill: Backfill, on_progress: Callable[[Backfill], None] | None
) -> Backfill:
    """Runs a backfill's executions, beside any server, until each has ended or needs a person."""
    ledger, seen = services.ledger, 0
    records = (ledger.executions.get(tick.execution or "") for tick in backfill.ticks)
    ids = [*{record.id: None for record in records if record and record.backfill_limit}]

    def catch_up() -> None:
        nonlocal backfill, seen
        events, is_first = ledger.audit.events_after(seen) if seen else {}, not seen
        seen = max(events, default=seen) if seen else ledger.audit.latest()
        moved = {event.execution for event in events.values()}.intersection(ids)
        if moved or is_first:
            ticks = (
                _tick(ledger, t.at.timestamp(), t.execution, t.is_new)
                if is_first or t.execution in moved
                else t
                for t in backfill.ticks
            )
            backfill = replace(backfill, ticks=tuple(ticks))
            if on_progress:
                on_progress(backfill)

    catch_up()
    if ids:
        verify_bucket(services.settings)
        with noting_signals() as signals, services.as_engine(is_server=False) as owner:
            run_modes.backfill(services, owner, ids, signals, catch_up)
    catch_up()
    return backfill


def _span(time: Time | date, zone: str) -> tuple[float, float]:
    """Returns the first and last moments that it stands for. A date is that whole day."""
    text = time.isoformat() if isinstance(time, date) else time
    start = parse_time(text, zone)
    if not re.fullmatch(r"\d{4}-?\d\d-?\d\d", text := text.strip()):
        return start, start
    return start, parse_time(str(date.fromisoformat(text) + timedelta(1)), zone) - 1


def _work_at(
    ledger: Ledger, request: BackfillRequest, at: float, now: float
) -> tuple[list[Submission | str], dict[str, str]]:
    """Returns, for each schedule with that tick, the id of its execution or else what to submit.

    With that come the tick's executions by their inputs, which other schedules may share.
    """
    fired, name = executions_at(ledger, request.plan.workflow, at), request.plan.workflow.name

    def work_for(trigger: Trigger) -> Submission | str:
        key = (wanted := _wanted(request, trigger, at, now)).key
        keyed = key and (
            ledger.executions.with_key(name, key) or ledger.pruning.with_key(name, key)
        )
        return keyed.id if keyed else wanted

    return [id or work_for(trigger) for trigger, id in fired], by_work(ledger, fired)


def _wanted(request: BackfillRequest, trigger: Trigger, at: float, now: float) -> Submission:
    time = in_zone(at, trigger.timezone)
    info = TriggerInfo("backfill", time, backfill_limit=request.concurrency)
    try:
        return submission.bind(request.plan, {}, info, now, trigger)
    except Refused as error:
        raise Refused(f"the tick at {time} cannot start: {error}") from None


def _distinct(work: list[Submission | str], made: dict[str, str]) -> list[Submission | str]:
    """Leaves one of those with the same inputs, as a live tick does."""
    work = [one if isinstance(one, str) else made.get(work_of(one.inputs), one) for one in work]
    return [*{one if isinstance(one, str) else work_of(one.inputs): one for one in work}.values()]


def _queue_tick(services: Services, request: BackfillRequest, at: float, now: float) -> list[Tick]:
    work, made = _work_at(services.ledger, request, at, now)
    are_new = dict[str, bool]()
    for one in work:
        if isinstance(one, str):
            are_new.setdefault(one, False)
        else:
            are_new.setdefault(*services.triggers.submit_or_share(one, made, request.actor))
    return [_tick(services.ledger, at, id, is_new) for id, is_new in are_new.items()]


def _tick(ledger: Ledger, at: float, id: str | None, is_new: bool) -> Tick:
    record = ledger.executions.get(id) if id else None
    return Tick(moment(at), id, record.status.value if record else id and PRUNED, is_new)
