"""The checks that an engine has launched for its assets, and the batches that they are parts of."""

import os
from collections.abc import Collection, Container, Iterator
from dataclasses import dataclass, field

from onward.core.attempts import Attempt, Launch, Outcome, Receipt
from onward.definitions.assets.graph import Check
from onward.rules.assets.next_action import Start
from onward.rules.assets.reconcile import Reconciliation
from onward.rules.executions.state import ExecutionState
from onward.runners.protocol import Runner


@dataclass
class _Batch:
    syncs: set[str] = field(default_factory=set)
    checks: list[Start] = field(default_factory=list)


class Checks:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._running: dict[str, tuple[Start, Attempt]] = {}  # by attempt
        self._latest: dict[str, str] = {}  # by asset: the attempt that its evaluation waits for
        self._batches: dict[int, _Batch] = {}  # until they are launched

    def __bool__(self) -> bool:
        return bool(self._running)

    def attempts(self) -> Iterator[Attempt]:
        return (attempt for _, attempt in self._running.values())

    def begin(self, start: Start) -> list[Launch]:
        if start.batch is not None:
            self._batches.setdefault(start.batch, _Batch()).checks.append(start)
            return []
        launch = self._launch(start, "")
        self._latest[start.asset] = launch.attempt
        return [launch]

    def add_sync(self, batch: int, execution: str) -> None:
        self._batches.setdefault(batch, _Batch()).syncs.add(execution)

    def launch_batches(
        self,
        starting: Collection[ExecutionState],
        held: Container[str],
        rules: Reconciliation,
        now: float,
    ) -> list[Launch]:
        """Returns the checks of each batch whose syncs all start now, and marks those syncs.

        If only some start, the keeper leaves them out, for a later batch.
        """
        launches: list[Launch] = []
        for number, batch in list(self._batches.items()):
            if batch.syncs and all(id in held for id in batch.syncs):
                continue
            del self._batches[number]
            syncs = [state for state in starting if state.record.id in batch.syncs]
            if len(syncs) < len(batch.syncs):
                for start in batch.checks:
                    rules.take_answer(start, None, now)
                continue
            id = os.urandom(8).hex()
            for state in syncs:
                state.batch = id
            launches += (self._launch(start, id) for start in batch.checks)
        return launches

    def take(self, receipt: Receipt, rules: Reconciliation | None) -> bool:
        """Takes in a receipt if it is a check's, and tells whether it was."""
        if receipt.attempt not in self._running:
            return False
        start, _ = self._running.pop(receipt.attempt)
        answer = None if receipt.at is None or receipt.outcome == Outcome.STOPPED else receipt
        if rules and start.batch is not None:
            rules.take_answer(start, answer, receipt.at or 0)
        elif rules and self._latest.get(start.asset) == receipt.attempt:
            rules.take_receipt(start.asset, answer)
        return True

    def stop(self) -> None:
        self._batches.clear()
        self._runner.stop(self.attempts())

    def _launch(self, start: Start, batch: str) -> Launch:
        check = start.work
        assert isinstance(check, Check)
        mark = os.urandom(12).hex()
        launch = Launch.of_check(mark, check.job, check.timeout_seconds, start.asset)
        launch = self._runner.assign(launch._replace(batch=batch))
        self._running[launch.attempt] = (start, launch.record)
        return launch
