"""Being the engine for as long as one call of the Python API lasts."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress

from onward.definitions.workflows.plan import Plan
from onward.engine import run_modes
from onward.engine.bucket_access import verify_bucket
from onward.engine.recovery.orphans import AT_ONCE
from onward.engine.run_modes import ForegroundRun
from onward.engine.services import Services
from onward.engine.signals import noting_signals
from onward.engine.worker_queues import needs_worker
from onward.errors import LedgerHeld, Refused
from onward.ledger.hold import HELD
from onward.project.reader import Detail, ExecutionReader, event_reporter
from onward.project.views import AuditEvent, Execution

_log = logging.getLogger("onward")


def verify_workers(services: Services, ids: Iterable[str], anew: Plan | None = None) -> None:
    """Refuses before a request is committed, if this process would then wait in vain for a worker.

    With `anew`, any step of that plan may run again. What a server or another engine drives is not
    refused, since that engine may have a Temporal key that this one lacks.
    """
    ledger = services.ledger
    is_needed = (
        bool(anew.step_on_queue)
        if anew
        else any(needs_worker(ledger, id) and not ledger.record_of(id).owner for id in ids)
    )
    services.verify_workers(are_needed=is_needed and not services.engines.servers())


def drive(
    services: Services,
    commit: Callable[[str], str],
    *,
    actor: str,
    detail: Detail,
    on_progress: Callable[[Execution], None] | None,
    waits_for_approval: Callable[[], bool],
    defers_to_server: bool,
) -> Execution:
    """Becomes an engine, commits a request, and drives or follows its execution until that rests.

    `commit` gets the engine's name, and returns the execution's id.
    """
    verify_bucket(services.settings)
    with noting_signals() as signals, services.as_engine(is_server=False) as owner:
        reader = ExecutionReader(services.ledger, id := commit(owner), detail)

        def on_news() -> None:
            if on_progress:
                on_progress(reader.read())

        run = ForegroundRun(services, owner, id, actor, defers_to_server, waits_for_approval)
        run.run(signals, on_news)
        return reader.read()


def recover(
    services: Services, on_event: Callable[[AuditEvent], None] | None, detail: Detail
) -> list[Execution]:
    """Recovers what may be. It records the orphans itself, so those events are reported too."""
    report = event_reporter(services.ledger, on_event)
    has_orphans = services.orphans.record(AT_ONCE)
    if services.ledger.is_behind_or_held():
        raise LedgerHeld(HELD)
    executions, ids = services.ledger.executions, []
    if has_orphans or executions.undecided() or services.queued(1, only_begun=True):
        verify_bucket(services.settings)
        with noting_signals() as signals, services.as_engine(is_server=False) as owner:
            stuck = _without_workers(services)
            ids = stuck + run_modes.recover(services, owner, signals, report, set(stuck))
    report()
    return [ExecutionReader(services.ledger, id, detail).read() for id in ids]


def _without_workers(services: Services) -> list[str]:
    """Returns those of the executions to recover that would wait in vain, and says why."""
    waiting = [
        *services.orphans.find(),
        *services.ledger.executions.undecided(),
        *services.queued(2**31, only_begun=True),
    ]
    ids = []
    for id in dict.fromkeys(waiting) if services.settings.temporal else ():
        with suppress(Exception):  # the engine fails one that cannot be read, and that one alone
            ids += [id] if needs_worker(services.ledger, id) else []
    try:
        services.verify_workers(are_needed=bool(ids))
    except Refused as refusal:
        _log.warning("Executions that need a worker are left as they are: %s.", refusal)
        return ids
    return []


def go_on_with(services: Services, ids: set[str]) -> None:
    """Drives what a person has sent on, unless a server does."""
    if ids and not (services.engines.servers() or services.ledger.is_behind_or_held()):
        verify_bucket(services.settings)
        with noting_signals() as signals, services.as_engine(is_server=False) as owner:
            run_modes.go_on_with(services, owner, ids, signals)
