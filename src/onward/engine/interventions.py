"""Committing what a person asks of an execution."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from onward.core.clock import LOOK_SECONDS, Clock
from onward.definitions.settings.model import Settings
from onward.definitions.workflows.plan import Plan
from onward.engine.recovery.orphans import Orphans
from onward.engine.submission import vars_for
from onward.errors import Conflict, LedgerHeld, Overtaken
from onward.ledger.hold import HELD
from onward.ledger.ledger import Ledger
from onward.ledger.sent_events import digest_of
from onward.rules.executions import cancellation, dismissal, events, manual_retry
from onward.rules.executions.state import ExecutionState
from onward.rules.transitions import FINISHED, StepStatus
from onward.runners.protocol import Runner

Rule = Callable[[ExecutionState, str, float], None]

_MAY_STILL_RUN = (
    "may still run, as its host or worker is out of reach; once you know that it has ended"
)


@dataclass(frozen=True)
class Interventions:
    """Commits answers, cancels and retries, from any process. It starts no step: an engine does."""

    ledger: Ledger
    runner: Runner
    orphans: Orphans
    settings: Settings
    clock: Clock

    def decide_step(
        self, id: str, path: str | None, rule: Rule, actor: str, revision: int | None
    ) -> None:
        """Resolves a step, or answers an approval: with no `path`, the one that is open."""
        with self.ledger.editing(id) as state:
            self._refuse_if_outdated(state)
            meant = [path] if path else [node.path for node in state.approvals]
            lost = manual_retry.out_of_reach(state, self.ledger.relays.unconfirmed(id))
            rule(state, actor, self.clock.now())  # first, since its refusals say more
            for due in (one for one in lost if state.steps[one].status == StepStatus.PENDING):
                raise Conflict(f"step '{due}' {_MAY_STILL_RUN}, resolve that step first")
            if revision is not None and (
                changed := self.ledger.steps_of(id).newer(meant, revision)
            ):
                raise Conflict(f"step '{changed[0]}' has changed since you looked; look again")

    def send(self, id: str, name: str, data: str, key: str | None, actor: str) -> None:
        """Commits an event with its data as JSON, unless one with that key has come before."""
        with self.ledger.editing(id) as state:
            sent = key and self.ledger.sent_events.digest_for(id, key)
            if not sent:
                self._refuse_if_outdated(state)
                events.send(state, actor, self.clock.now(), name, data, key or None)
            elif sent != digest_of(name, data):
                raise Conflict("that key came before, with another event")

    def dismiss(self, id: str, comment: str | None, actor: str, revision: int | None) -> None:
        with self.ledger.editing(id) as state:
            dismissal.dismiss(state, actor, self.clock.now(), comment)
            _require_revision(state, revision)

    def commit_cancel(
        self, id: str, actor: str, *, force: bool = False, spare_clean_up: bool = False
    ) -> None:
        """With `force`, its steps on lost hosts give up their places, even if it has ended."""
        with self.ledger.editing(id) as state:
            if spare_clean_up and cancellation.stops_clean_up(state.record):
                raise Conflict(f"execution {id} is cleaning up, and a cancel would stop that")
            if freed := force and self.ledger.places.free_all(id):
                message = f"{actor} freed the places of its steps on lost hosts."
                state.audit(self.clock.now(), "pool.freed", "requested", message, actor=actor)
            if not (freed and state.record.status in FINISHED):
                cancellation.cancel(state, actor, self.clock.now())
            self.ledger.relays.ask_to_stop_unconfirmed(id)

    def cancel(
        self, id: str, actor: str, *, force: bool = False, spare_clean_up: bool = False
    ) -> None:
        """Cancels the execution, and returns once its processes are gone."""
        self.commit_cancel(id, actor, force=force, spare_clean_up=spare_clean_up)
        self.await_stop([id])

    def await_stop(self, ids: list[str]) -> None:
        """Returns once the attempts that these cancelled executions have open now are gone."""
        executions = self.ledger.executions
        doomed = {id: set(executions.open_attempts(id)) for id in ids}
        self.orphans.record()
        for id, attempts in doomed.items():
            while attempts & set(executions.open_attempts(id)):
                self.clock.pause(LOOK_SECONDS)
                self.orphans.record()

    def retry(
        self,
        id: str,
        start: str | None,
        latest: Plan | None,
        actor: str,
        *,
        force: bool,
        revision: int | None,
        new_key: bool = False,
    ) -> None:
        """Queues a retry. A step to reset that still runs is awaited or, with `force`, stopped."""
        retries_seen = self._retries(id)
        while True:
            self._refuse_if_held()
            # Planning takes all items of every loop, so it is done before the ledger is locked.
            with self.ledger.transaction(writes=False):
                state, unconfirmed = self.ledger.load(id), self.ledger.relays.unconfirmed(id)
                if self._retries(id) != retries_seen:
                    raise Conflict(f"execution {id} was retried by somebody else just now")
                _require_revision(state, revision)
                self._refuse_if_replaced(state)
                planned = manual_retry.plan_retry(state, start, latest, new_key=new_key)
            if (running := manual_retry.may_still_run(state, planned, unconfirmed)) and not force:
                raise Conflict(f"step '{running[0]}' {_MAY_STILL_RUN}, add --force")
            if not (planned.waits_for or planned.questions):
                with suppress(Overtaken):
                    for plan in (latest, *latest.newer.values()) if latest else ():
                        state.record.vars = vars_for(plan, self.settings, state.record.vars)
                    manual_retry.retry(state, planned, actor, self.clock.now(), force)
                    with self.ledger.transaction():
                        self._refuse_if_outdated(state)
                        if latest:
                            self.ledger.definitions.add(latest)
                        self.ledger.save(state)
                    return
                continue
            revision = None  # stopping its steps changes it too
            unwanted = planned.questions + (planned.waits_for if force else [])
            attempts = self.ledger.executions.open_attempts(id)
            self.runner.stop(attempt for attempt in attempts if attempt.step in unwanted)
            self.clock.pause(LOOK_SECONDS)
            self.orphans.record()

    def _refuse_if_outdated(self, state: ExecutionState) -> None:
        """Raises if the ledger may have forgotten what came next, or a later sync has come."""
        self._refuse_if_held()
        self._refuse_if_replaced(state)

    def _refuse_if_held(self) -> None:
        if self.ledger.is_behind_or_held():
            raise LedgerHeld(HELD)

    def _refuse_if_replaced(self, state: ExecutionState) -> None:
        record = state.record
        if record.asset and not self.ledger.assets.is_latest_sync(record.id):
            later = f"a later sync of '{record.asset}'"
            raise Conflict(f"execution {record.id} was replaced by {later}")

    def _retries(self, id: str) -> int:
        return len(self.ledger.audit.events(type="execution.retried", execution=id).items)


def _require_revision(state: ExecutionState, seen: int | None) -> None:
    if seen not in (None, state.record.revision):
        raise Conflict(f"execution {state.record.id} has changed since you looked; look again")
