"""Seeing an asset's check through. It only reads, so it leaves nothing on disk."""

import time

from onward.core.attempts import Launch, Outcome, Receipt
from onward.core.variables import conceal
from onward.runners.keeper.attempt import AttemptRun
from onward.runners.keeper.log import Log
from onward.runners.keeper.loop import Waiting
from onward.runners.keeper.processes import process_mark
from onward.runners.keeper.shared import KeeperState
from onward.runners.keeper.spawn import MARK

_TAIL_CHARACTERS = 2000


class _Tail(Log):
    """Keeps the end of both streams."""

    def __init__(self) -> None:
        super().__init__(None, "")
        self.tail = b""

    def _write(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-4 * _TAIL_CHARACTERS :]


class CheckRun(AttemptRun):
    _may_have_effects = False

    def __init__(self, launch: Launch, shared: KeeperState) -> None:
        super().__init__(launch, shared)
        self._log = self._printed = _Tail()

    def run(self) -> Waiting[Receipt]:
        """The output of one that fails is the end of what it printed, since it has no log."""
        receipt = (yield from self._run())._replace(at=time.time(), killed=self._killed)
        if receipt.outcome == Outcome.COMPLETED:
            return receipt
        printed = self._setup.masked(self._printed.tail.decode(errors="replace"))
        printed = conceal(printed, self._launch.job.env.values(), self._shared.project.env)
        return receipt._replace(output=printed[-_TAIL_CHARACTERS:])

    def _is_unwanted(self) -> bool:
        return not self._shared.has_engine or super()._is_unwanted()

    def _prepare(self) -> Waiting[bool]:
        yield from ()
        return True

    def _variables(self) -> dict[str, str]:
        mark = process_mark(self._id, self._shared.state_identity)
        return {"ONWARD_ASSET": self._launch.asset or "", MARK: mark}

    def _completed(self, output: str | None) -> Receipt:
        return Receipt(self._id, Outcome.COMPLETED, output=output)
