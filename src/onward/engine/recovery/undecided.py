"""The interrupted executions that an engine has yet to decide on."""

import logging
from collections.abc import Callable

from onward.core.clock import Clock
from onward.engine.containment import blaming
from onward.engine.preparer import Preparer
from onward.engine.recovery.facts import FactFinder, FactsUnavailable
from onward.engine.recovery.orphans import AT_ONCE
from onward.ledger.ledger import Ledger
from onward.rules.executions import recovery
from onward.rules.executions.state import ExecutionState
from onward.runners.protocol import Runner

_OUTAGE_SECONDS = 3

_log = logging.getLogger("onward")


class Decisions:
    """The line of undecided executions. It applies each decision, for the engine to save."""

    def __init__(
        self,
        ledger: Ledger,
        runner: Runner,
        preparer: Preparer,
        find_facts: Callable[[], FactFinder],
        clock: Clock,
    ) -> None:
        self._ledger = ledger
        self._runner = runner
        self._preparer = preparer
        self._find_facts = find_facts
        self._now = clock.now
        self._ids: list[str] = []
        self._facts = find_facts()
        self._asking: dict[str, tuple[int, float]] = {}
        """Those that wait for a `verify` or a fact, with their revision and when to look again."""

    def __bool__(self) -> bool:
        return bool(self._ids)

    def line_up(self, ids: list[str]) -> None:
        self._asking = {id: self._asking[id] for id in ids if id in self._asking}
        self._ids, self._facts = list(filter(self._is_due, ids)), self._find_facts()

    def take(self, owner: str) -> list[ExecutionState]:
        """Decides on the next few, and returns those that this changed, to be saved."""
        ids, self._ids, states = self._ids[:AT_ONCE], self._ids[AT_ONCE:], []
        for id in ids:
            with blaming(id):
                if (state := self._ledger.load(id)).record.is_undecided:
                    states.append(state)
                    try:
                        self._decide(state, owner)
                    except FactsUnavailable as error:
                        self._put_off(state, error)
        return [state for state in states if state.changes]

    def _put_off(self, state: ExecutionState, error: FactsUnavailable) -> None:
        record = state.record
        if record.id not in self._asking:
            _log.warning("The decision on '%s' waits: %s.", record.id, error)
        self._asking[record.id] = record.revision, self._now() + _OUTAGE_SECONDS

    def _is_due(self, id: str) -> bool:
        if id not in self._asking:
            return True
        record, (revision, until) = self._ledger.executions.get(id), self._asking[id]
        return not record or record.revision != revision or self._now() >= until

    def _decide(self, state: ExecutionState, owner: str) -> None:
        record, now = state.record, self._now()
        decision = recovery.decide(state, self._facts.for_decision(state))
        if isinstance(decision, recovery.Skip):
            recovery.skip(state, decision, now)
        elif isinstance(decision, recovery.Ask):
            until = self._preparer.run(recovery.ask_settled(state, decision, now))
            if not state.changes:
                self._asking[record.id] = record.revision, until
        elif recovery.must_stop_first(state):
            self._runner.stop(self._ledger.executions.open_attempts(record.id))
        else:
            recovery.resume(state, owner, now)
