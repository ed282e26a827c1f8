"""The `after` trigger: starting workflows in the commit that ends another's execution."""

import json
from functools import cache
from pathlib import Path

from onward.core.clock import Clock
from onward.definitions.problems import InvalidDefinition
from onward.definitions.settings.model import Settings
from onward.definitions.workflows.listing import Listed
from onward.definitions.workflows.live_catalog import workflows_of
from onward.definitions.workflows.triggers import Followed
from onward.engine.submission import Submitter
from onward.engine.triggers.fire import Triggers
from onward.ledger.hold import HELD
from onward.ledger.ledger import Ledger
from onward.ledger.sql import Paging
from onward.rules.executions.went_back import REASON, doubt_unfinished
from onward.rules.records import ONWARD, Event, ExecutionRecord, TriggerInfo
from onward.rules.transitions import Status

_FOLLOWED = "execution.followed"


def start_followers(
    project: Path, settings: Settings, ledger: Ledger, clock: Clock, finished: list[ExecutionRecord]
) -> None:
    """Queues the workflows that follow these executions."""
    followers_of = cache(workflows_of(project).followers)  # each call looks at the files
    triggers = Triggers(ledger, Submitter(ledger, settings, clock), clock)
    for record in finished:
        if not record.is_command_sync and (followers := followers_of(record.workflow)):
            _follow(triggers, record, followers)


def _follow(triggers: Triggers, finished: ExecutionRecord, followers: list[Listed]) -> None:
    """Queues each follower, unless it has followed this execution's end in this status before."""
    ledger, clock = triggers.ledger, triggers.clock
    before = {e.reason for e in ledger.audit.events(type=_FOLLOWED, execution=finished.id).items}
    may_have_finished_before = _has_gone_back(ledger, finished)
    for listed in followers:
        name = listed.workflow.name
        if (occasion := f"{finished.status} {name}") not in before:
            for id in _fire(triggers, listed, finished):
                message = f"Started '{name}', as execution {id}."
                event = Event(clock.now(), _FOLLOWED, finished.id, None, ONWARD, occasion, message)
                ledger.audit.add(event._replace(workflow=finished.workflow))
                if may_have_finished_before:
                    _doubt(ledger, id, clock.now())


def _doubt(ledger: Ledger, follower: str, now: float) -> None:
    """Puts a new follower in doubt, since the ledger may have forgotten one like it."""
    with ledger.editing(follower) as state:
        if state.record.started_at is None and state.record.status == Status.QUEUED:
            doubt_unfinished(state, ONWARD, now)


def _has_gone_back(ledger: Ledger, finished: ExecutionRecord) -> bool:
    """Tells whether it is from before a restore, or is itself a follower that began in doubt."""
    confirms = ledger.audit.events(Paging(1, newest_first=True), type="ledger.confirmed").items
    if not confirms:
        return False
    stops = ledger.audit.events(type="execution.interrupted", execution=finished.id).items
    return confirms[0].at >= finished.created_at or any(stop.reason == REASON for stop in stops)


def _fire(triggers: Triggers, listed: Listed, finished: ExecutionRecord) -> list[str]:
    own = [one for one in listed.workflow.triggers if one.after == finished.workflow]
    due = [one for one in own if finished.status in one.status]
    if listed.plan is None and (due or not own):
        triggers.note_failure(listed, "after", InvalidDefinition(listed.errors))
    elif due and triggers.ledger.is_behind_or_held():
        triggers.note_failure(listed, "after", HELD)
    elif due:
        info, made = _info_for(finished), dict[str, str]()
        return [*dict.fromkeys(filter(None, (triggers.fire(listed, t, info, made) for t in due)))]
    return []


def _info_for(finished: ExecutionRecord) -> TriggerInfo:
    inputs, outputs = json.loads(finished.inputs), json.loads(finished.outputs or "{}")
    followed = Followed(finished.id, finished.workflow, finished.status, inputs, outputs)
    payload = json.dumps({"execution": followed._asdict()})
    return TriggerInfo("after", payload=payload, origin=finished.origin or finished.trigger)
