"""Serving one workflow's schedules over a span of time: its ticks, and then their deadlines."""

import json
import math
from collections import defaultdict, deque
from itertools import islice

from onward.definitions.durations import format_duration
from onward.definitions.times import in_zone
from onward.definitions.workflows.listing import Listed
from onward.definitions.workflows.model import Workflow
from onward.definitions.workflows.triggers import Trigger
from onward.engine.triggers.fire import Triggers, work_of
from onward.ledger.ledger import Ledger
from onward.rules import schedule_ticks as rules
from onward.rules.records import ONWARD, Event, TriggerInfo


def next_ticks(listed: Listed, after: float, count: int = 1) -> list[float]:
    schedules = listed.workflow.triggers_of("schedule")
    ahead = (islice(rules.ticks_between(one, after, math.inf), count) for one in schedules)
    return sorted({at for ticks in ahead for at in ticks})[:count]


def next_moment(listed: Listed, now: float) -> float:
    """Returns when it next has a tick, or the deadline of one."""
    deadlines = [
        at + one.expect_by
        for one in listed.workflow.triggers
        if one.expect_by
        for at in islice(rules.ticks_between(one, now - one.expect_by, math.inf), 1)
    ]
    return min([*next_ticks(listed, now), *deadlines], default=math.inf)


def executions_at(
    ledger: Ledger, workflow: Workflow, at: float
) -> list[tuple[Trigger, str | None]]:
    """Returns each schedule that has a tick then, with the id of its execution if it has one."""
    due = schedules = workflow.triggers_of("schedule")
    if due[1:]:
        due = [one for one in due if any(rules.ticks_between(one, at - 0.5, at))]
    zones = {workflow.zone, *(one.timezone for one in due)}
    recorded = ledger.ticks.executions(workflow.name, at, zones)
    return list(zip(due, rules.executions_of(due, recorded, schedules), strict=True))


def by_work(ledger: Ledger, fired: list[tuple[Trigger, str | None]]) -> dict[str, str]:
    """Returns a tick's executions by their inputs, if another schedule may yet ask for the same."""
    ids = [id for _, id in fired if id]
    records = filter(None, map(ledger.executions.get, ids if len(ids) < len(fired) else ()))
    return {work_of(json.loads(record.inputs)): record.id for record in records}


def serve_ticks(
    triggers: Triggers, listed: Listed, after: float, now: float, up_since: float
) -> None:
    name, schedules = listed.workflow.name, listed.workflow.triggers_of("schedule")
    pauses = triggers.ledger.pauses.of(name, after)
    due: defaultdict[float, list[tuple[Trigger, bool]]] = defaultdict(list)
    for trigger in schedules:
        ticks = rules.ticks_due(trigger, after, now, up_since, pauses)
        if ticks.missed:
            message = rules.describe_missed(name, trigger, ticks)
            triggers.note(name, "schedule.missed", f"catch_up_{trigger.catch_up}", message)
        if ticks.paused:
            message = (
                f"'{name}' skipped {rules.describe_ticks(trigger, ticks.paused)}: it is paused."
            )
            triggers.note(name, "schedule.skipped", "paused", message)
        for is_late, some in ((True, ticks.caught_up), (False, ticks.on_time)):
            for at in some:
                due[at].append((trigger, is_late))
    for at in sorted(due):
        _fire_tick(triggers, listed, at, due[at])
    for trigger in (one for one in schedules if one.expect_by):
        _tell_of_late(triggers.ledger, listed.workflow, trigger, after, now)


def _fire_tick(
    triggers: Triggers, listed: Listed, at: float, due: list[tuple[Trigger, bool]]
) -> None:
    name = listed.workflow.name
    live = any(not is_late for _, is_late in due) and triggers.ledger.queue.first_live(name)
    fired = executions_at(triggers.ledger, listed.workflow, at)
    made = by_work(triggers.ledger, fired)
    for trigger, is_late in due:
        time = in_zone(at, trigger.timezone)
        if before := next(id for one, id in fired if one is trigger):
            message = f"'{name}' skipped the tick at {time}: it ran as execution {before}."
            triggers.note(name, "schedule.skipped", "already_ran", message)
        elif live and trigger.on_overlap == "skip" and not is_late:
            message = f"'{name}' skipped the tick at {time}: execution {live} has not ended."
            triggers.note(name, "schedule.skipped", "overlap", message)
        else:
            takes_turns = is_late and trigger.on_overlap != "allow"
            trigger_info = TriggerInfo("schedule", time, takes_turns=takes_turns)
            triggers.fire(listed, trigger, trigger_info, made)


def _tell_of_late(
    ledger: Ledger, workflow: Workflow, trigger: Trigger, after: float, now: float
) -> None:
    """Notifies of the ticks whose deadline has come since `after`, all in one."""
    name, span = workflow.name, trigger.expect_by or 0
    served_since = ledger.schedules.served_since(name)
    since = max(after - span, now if served_since is None else served_since)
    pauses, late = ledger.pauses.of(name, since), {}
    for at in deque(rules.ticks_between(trigger, since, now - span), rules.MAX_CAUGHT_UP):
        id = next(id for one, id in executions_at(ledger, workflow, at) if one is trigger)
        record = ledger.executions.get(id) if id else None
        is_spared = rules.is_paused(at, pauses) if id is None else record is None  # or pruned
        if not is_spared and (why := rules.why_late(record, at + span)):
            late[at] = id, why
    if late:
        (id, why), which = late[max(late)], rules.describe_ticks(trigger, [*late])
        message = f"'{name}' did not complete {which} within {format_duration(span)}: {why}."
        reason = "not_completed" if id else "never_started"
        event = Event(now, "schedule.late", id, None, ONWARD, reason, message, workflow=name)
        ledger.audit.add(event, name)
