"""Being the engine for as long as one call of the Python API lasts."""

from collections.abc import Callable
from typing import NamedTuple

from onward.engine import run_modes
from onward.engine.bucket_files import check_bucket
from onward.engine.recovery.orphans import AT_ONCE, survey
from onward.engine.services import Services
from onward.engine.signals import noting_signals
from onward.project.reader import ExecutionReader, event_reporter
from onward.project.views import AuditEvent, Execution


class Attendant(NamedTuple):
    actor: str
    on_progress: Callable[[Execution], None] | None
    waits_for_approval: Callable[[], bool]

    def attend(
        self,
        services: Services,
        commit: Callable[[str], str],
        *,
        detach: bool,
        defers_to_server: bool,
    ) -> Execution:
        """`commit` gets the name of this process's engine, and returns the execution to attend."""
        if detach:
            return ExecutionReader(services, commit("")).read()
        check_bucket(services.settings)
        with noting_signals() as signals, services.presence.enter(is_server=False) as owner:
            id = commit(owner)
            reader = ExecutionReader(services, id)

            def on_news() -> None:
                if self.on_progress:
                    self.on_progress(reader.read())

            waits = self.waits_for_approval
            foreground = run_modes.ForegroundRun(
                services, owner, id, self.actor, defers_to_server, waits
            )
            foreground.run(signals, on_news)
            return reader.read()


def recover(services: Services, on_event: Callable[[AuditEvent], None] | None) -> list[Execution]:
    """Of a services that is not surveyed yet, so that what the survey finds is reported too."""
    report = event_reporter(services, on_event)
    has_orphans = survey(services, AT_ONCE)
    executions, ids = services.ledger.executions, []
    if has_orphans or executions.undecided() or executions.queued(1, only_begun=True):
        check_bucket(services.settings)
        with noting_signals() as signals, services.presence.enter(is_server=False) as owner:
            ids = run_modes.recover(services, owner, signals, report)
    report()
    return [ExecutionReader(services, id).read() for id in ids]
