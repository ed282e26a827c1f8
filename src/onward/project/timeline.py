"""An execution's history: its attempts and its audit events, in the order of their times."""

from dataclasses import dataclass
from datetime import datetime

from onward.ledger.ledger import Ledger
from onward.project.views import View, moment, moment_or_none
from onward.rules.records import ONWARD, AttemptRecord


@dataclass(frozen=True)
class Moment(View):
    at: datetime
    type: str  # that of an audit event, or `attempt`
    actor: str
    message: str | None
    step: str | None
    attempt: int | None = None
    outcome: str | None = None
    finished_at: datetime | None = None


def timeline_of(ledger: Ledger, id: str) -> list[Moment]:
    events = ledger.audit.events(execution=id).items
    moments = [Moment(moment(e.at), e.type, e.actor, e.message, e.step) for e in events]
    moments += map(_attempt, ledger.executions.attempts(id))
    return sorted(moments, key=lambda item: item.at)


def _attempt(attempt: AttemptRecord) -> Moment:
    step, number, started_at, finished_at, outcome, error = attempt
    at, until = moment(started_at), moment_or_none(finished_at)
    return Moment(at, "attempt", ONWARD, error, step, number.stored, outcome or "running", until)
