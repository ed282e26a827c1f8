"""One evaluation: which check runs next, and what their receipts add up to."""

import hashlib
import json
from typing import NamedTuple

from onward.core.attempts import Outcome, Receipt
from onward.definitions.assets.graph import Asks, Asset, Check

_SHELL_COULD_NOT_RUN = (126, 127)


class CheckResult(NamedTuple):
    holds: bool | None  # None if the check could not run
    says: str


def read_answer(check: Check, receipt: Receipt, is_version: bool) -> CheckResult:
    if receipt.outcome == Outcome.COMPLETED:
        if receipt.output is None:
            return (
                CheckResult(None, "it printed over 1 MiB") if is_version else CheckResult(True, "")
            )
        output = json.loads(receipt.output)
        if check.asks != Asks.OUTPUT:
            return CheckResult(True, output)
        return CheckResult(output.get("holds"), output.get("error") or output["says"])
    code = next(iter(receipt.causes), None)
    could_not_run = (*_SHELL_COULD_NOT_RUN, 2 if check.asks == Asks.DBT_EXIT_CODE else None)
    has_answered = check.asks != Asks.OUTPUT and code is not None and code not in could_not_run
    return CheckResult(False if has_answered else None, receipt.error or "")


class Evaluation:
    """Checks every condition, to know how many hold, and then the version if all do."""

    def __init__(self, asset: Asset, passes: str | None, request: str | None, now: float) -> None:
        self.request = request
        """The request that it answers. One that comes later needs an evaluation of its own."""
        self.error: str | None = None
        self.drift: str | None = None
        self.drifted_entry: int | None = None
        self.held = 0
        self.value: str | None = None
        self._now = now
        self._passes: dict[str, float] = json.loads(passes or "{}")
        self._left: list[tuple[int | None, str, Check]] = []
        for index, entry in enumerate(asset.entries):
            for position, check in enumerate(entry.checks):
                key = f"{index}.{position}"
                if 0 <= now - self._passes.get(key, -check.cache_seconds) < check.cache_seconds:
                    self.held += 1
                else:
                    self._passes.pop(key, None)
                    self._left.append((index, key, check))
        if asset.version:
            self._left.append((None, "", asset.version))

    @property
    def next_check(self) -> Check | None:
        if not self._left or self.error or (self.drift and self._left[0][0] is None):
            return None
        return self._left[0][2]

    @property
    def passes(self) -> str | None:
        return json.dumps(self._passes) if self._passes else None

    def take(self, receipt: Receipt) -> None:
        entry, key, check = self._left.pop(0)
        is_version = entry is None
        holds, says = read_answer(check, receipt, is_version)
        if holds is None or (is_version and not holds and check.asks != Asks.OUTPUT):
            self.error = f"'{check.name}' could not be checked: {says}"
        elif not holds:
            if self.drift is None:
                self.drift, self.drifted_entry = f"'{check.name}' does not hold: {says}", entry
            if check.is_prerequisite:
                self._left = [left for left in self._left if left[0] != entry]
        elif is_version:
            self.value = hashlib.sha256(says.encode(errors="replace")).hexdigest()[:32]
        else:
            self.held += 1
            if check.cache_seconds:
                self._passes[key] = self._now
