"""Keeping what goes wrong with one execution from stopping the others."""

import logging
from collections.abc import Mapping
from types import TracebackType

from onward.core.attempts import Receipt
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.plan import Plan
from onward.errors import LedgerUnavailable, LedgerUnusable, Overtaken, in_words
from onward.ledger.ledger import Ledger
from onward.rules.executions.breakdown import break_down
from onward.rules.executions.state import ExecutionState

PASSING = (Overtaken, LedgerUnavailable, OSError)
"""The errors that say nothing of an execution, so that the same work is tried again."""

_log = logging.getLogger("onward")


class Broken(Exception):
    """Work on an execution has raised what nothing expects. Its transaction must be rolled back.

    The `id` is None for work on the assets, and empty for a save of several executions.
    """

    def __init__(self, id: str | None, error: Exception) -> None:
        self.id, self.error = id, error


class blaming:
    """Turns an unexpected error in its block into Broken."""

    def __init__(self, id: str | None) -> None:
        self._id = id

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if isinstance(error, Exception) and not isinstance(
            error, (*PASSING, LedgerUnusable, Broken)
        ):
            raise Broken(self._id, error) from error


def fail_broken(
    ledger: Ledger, broken: Broken, owner: str | None, receipts: Mapping[str, Receipt], now: float
) -> None:
    """Fails the execution, unless an engine other than `owner` has it by now."""
    id, why = broken.id or "", in_words(broken.error)
    with ledger.transaction():
        record = ledger.executions.get(id)
        if record is None or record.owner not in (None, owner):
            return
        _log.error("Execution %s cannot go on: %s", id, why, exc_info=broken.error)
        no_steps = Plan(Definition.from_trees("none", {"none": {"name": "none"}}))
        state = ExecutionState(record, no_steps, {}, "", steps := ledger.steps_of(id))
        break_down(
            state, steps.within(None), ledger.executions.open_attempts(id), receipts, why, now
        )
        ledger.save(state)
