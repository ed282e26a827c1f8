"""Committing what a person asks of an execution."""

from collections.abc import Callable

from onward.definitions.workflows.plan import Plan
from onward.engine.recovery.orphans import survey
from onward.engine.services import LOOK_SECONDS, Services
from onward.errors import Conflict, NotFound, Refused
from onward.rules.executions import cancellation, manual_retry
from onward.rules.executions.state import ExecutionState

Rule = Callable[[ExecutionState, str, float], None]


def decide_step(
    services: Services, id: str, path: str | None, rule: Rule, actor: str, revision: int | None
) -> None:
    """Resolves a step, or answers an approval: with no `path`, the one that is open."""
    with services.editing(id) as state:
        _refuse_if_replaced(services, state)
        meant = {path} if path else {node.path for node in state.approvals}
        rule(state, actor, services.now())  # first, since its refusals say more
        if revision is not None:
            for step in services.ledger.executions.steps(id, min(revision, state.record.revision)):
                if step.path in meant:
                    raise Conflict(f"step '{step.path}' has changed since you looked; look again")


def commit_cancel(services: Services, id: str, actor: str) -> None:
    with services.editing(id) as state:
        cancellation.cancel(state, actor, services.now())
        services.ledger.relays.ask_to_stop_unconfirmed(id)


def cancel(services: Services, id: str, actor: str) -> None:
    """Returns once its processes are gone."""
    commit_cancel(services, id, actor)
    executions = services.ledger.executions
    doomed = set(executions.open_attempts(id))
    survey(services)
    while doomed & set(executions.open_attempts(id)):
        services.pause(LOOK_SECONDS)
        survey(services)


def retry(
    services: Services,
    id: str,
    start: str | None,
    latest: Plan | None,
    actor: str,
    *,
    force: bool,
    revision: int | None,
) -> None:
    """A step that must start over but still runs is waited for or, with `force`, stopped."""
    retries_seen = _retries(services, id)
    while True:
        with services.editing(id) as state:
            if _retries(services, id) != retries_seen:
                raise Conflict(f"execution {id} was retried by somebody else just now")
            if revision not in (None, state.record.revision):
                raise Conflict(f"execution {id} has changed since you looked; look again")
            revision = None  # stopping its steps changes it too
            _refuse_if_replaced(services, state)
            planned = manual_retry.plan_retry(state, start, latest)
            unconfirmed = manual_retry.may_still_run(
                state, planned, services.ledger.relays.unconfirmed(id)
            )
            if unconfirmed and not force:
                raise Conflict(
                    f"step '{unconfirmed[0]}' may still run, as its host or worker is out of "
                    "reach; once you know that it has ended, add --force"
                )
            if not (planned.waits_for or planned.questions):
                if latest:
                    services.ledger.remember(latest)
                manual_retry.retry(state, planned, actor, services.now(), force)
                return
        unwanted = planned.questions + (planned.waits_for if force else [])
        attempts = services.ledger.executions.open_attempts(id)
        services.runner.stop(attempt for attempt in attempts if attempt.step in unwanted)
        services.pause(LOOK_SECONDS)
        survey(services)


def _refuse_if_replaced(services: Services, state: ExecutionState) -> None:
    record = state.record
    if record.asset and not services.ledger.assets.is_latest_sync(record.id):
        raise Conflict(f"execution {record.id} was replaced by a later sync of '{record.asset}'")


def _retries(services: Services, id: str) -> int:
    return len(services.ledger.audit.events(type="execution.retried", execution=id).items)


def full_id(services: Services, prefix: str) -> str:
    if not isinstance(prefix, str):
        raise Refused(f"an id is text, not {type(prefix).__name__}")
    ids = services.ledger.executions.ids_starting(prefix, 6) if prefix else []
    if ids[:1] == [prefix]:
        return prefix
    if pruned := services.ledger.pruning.with_id(prefix):
        raise NotFound(f"execution {prefix} was {pruned.status}, and has been pruned")
    if not ids:
        raise NotFound(f"no execution has the id '{prefix}'; `onward list` shows them")
    if len(ids) > 1:
        raise Refused(f"'{prefix}' is the start of several ids: {', '.join(ids)}")
    return ids[0]
