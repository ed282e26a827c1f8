"""Committing the webhooks that arrive together in one transaction."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import NamedTuple

from onward.definitions.workflows.listing import Listed
from onward.engine.triggers.fire import Triggers
from onward.rules.records import TriggerInfo


class _Waiting(NamedTuple):
    listed: Listed
    trigger_info: TriggerInfo
    outcome: "Future[tuple[str, bool]]"


class _RolledBack(Exception):
    """One of a group failed before the commit, so nothing of it was written."""


class Intake:
    """Lets one thread commit for all that wait, so a burst shares its flushes and its locks."""

    def __init__(self, opening: Callable[[], AbstractContextManager[Triggers]]) -> None:
        self._opening = opening
        self._waiting: deque[_Waiting] = deque()
        self._lock = threading.Lock()

    def receive(self, listed: Listed, trigger_info: TriggerInfo) -> tuple[str, bool]:
        """Does what `Triggers.receive` does, from any thread."""
        self._waiting.append(own := _Waiting(listed, trigger_info, Future()))
        with self._lock:
            if not own.outcome.done():
                self._take([self._waiting.popleft() for _ in range(len(self._waiting))])
        return own.outcome.result()

    def _take(self, group: list[_Waiting]) -> None:
        try:
            with self._opening() as triggers:
                if group[1:]:
                    results = _receive_together(triggers, group)
                else:
                    results = [triggers.receive(group[0].listed, group[0].trigger_info)]
        except _RolledBack:
            for one in group:
                self._take([one])
        except Exception as error:
            for one in group:
                one.outcome.set_exception(error)
        else:
            for one, result in zip(group, results, strict=True):
                one.outcome.set_result(result)


def _receive_together(triggers: Triggers, group: list[_Waiting]) -> list[tuple[str, bool]]:
    with triggers.ledger.transaction():
        try:
            return [triggers.receive(one.listed, one.trigger_info) for one in group]
        except Exception as error:
            raise _RolledBack from error
