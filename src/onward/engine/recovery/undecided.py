"""The interrupted executions that an engine has yet to decide on."""

import logging

from onward.engine.recovery.facts import FactFinder
from onward.engine.recovery.orphans import AT_ONCE
from onward.engine.services import Services
from onward.errors import BucketError
from onward.rules.executions import recovery
from onward.rules.executions.state import ExecutionState

_OUTAGE_SECONDS = 3

_log = logging.getLogger("onward")


class Decisions:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._ids: list[str] = []
        self._facts = FactFinder(services)
        self._asking: dict[str, tuple[int, float]] = {}
        """They wait for a `verify` or the bucket: no use looking at that revision until then."""

    def __bool__(self) -> bool:
        return bool(self._ids)

    def line_up(self, ids: list[str]) -> None:
        self._asking = {id: self._asking[id] for id in ids if id in self._asking}
        self._ids, self._facts = list(filter(self._is_due, ids)), FactFinder(self._services)

    def take(self, owner: str) -> list[ExecutionState]:
        """Decides on the next few, and returns those that this changed, to be saved."""
        ids, self._ids = self._ids[:AT_ONCE], self._ids[AT_ONCE:]
        states = [
            state for state in map(self._services.ledger.load, ids) if state.record.is_undecided
        ]
        for state in states:
            try:
                self._decide(state, owner)
            except BucketError as error:
                self._put_off(state, error)
        return [state for state in states if state.changes]

    def _put_off(self, state: ExecutionState, error: BucketError) -> None:
        """An outage says nothing about whether its artifacts are missing."""
        record = state.record
        if record.id not in self._asking:
            _log.warning("The decision on '%s' waits: %s.", record.id, error)
        self._asking[record.id] = record.revision, self._services.now() + _OUTAGE_SECONDS

    def _is_due(self, id: str) -> bool:
        if id not in self._asking:
            return True
        record, (revision, until) = self._services.ledger.executions.get(id), self._asking[id]
        return not record or record.revision != revision or self._services.now() >= until

    def _decide(self, state: ExecutionState, owner: str) -> None:
        services, record, now = self._services, state.record, self._services.now()
        decision = recovery.decide(state, self._facts.for_decision(state))
        if isinstance(decision, recovery.Skip):
            recovery.skip(state, decision, now)
        elif isinstance(decision, recovery.Ask):
            until = services.preparer.run(recovery.ask_settled(state, decision, now))
            if not state.changes:
                self._asking[record.id] = record.revision, until
        elif recovery.must_stop_first(state):
            services.runner.stop(services.ledger.executions.open_attempts(record.id))
        else:
            recovery.resume(state, owner, now)
