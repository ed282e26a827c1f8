"""One evaluation: which check runs next, and what their receipts add up to."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from onward.core.attempts import Outcome, Receipt
from onward.definitions.assets.graph import Asks, Asset, Check
from onward.rules.assets.records import AssetRecord, SyncEnd

_SHELL_COULD_NOT_RUN = (126, 127)
_KEPT_CHARACTERS = 2000
_BUILT = "its sync has just made it"


class CheckResult(NamedTuple):
    holds: bool | None  # None if the check could not run
    says: str
    output: str = ""
    version: str | None = None  # where it is not just what the check says


def _read_answer(check: Check, receipt: Receipt, is_version: bool) -> CheckResult:
    if receipt.outcome == Outcome.COMPLETED:
        if receipt.output is None:
            return (
                CheckResult(None, "it printed over 1 MiB") if is_version else CheckResult(True, "")
            )
        output = json.loads(receipt.output)
        if check.asks != Asks.OUTPUT:
            return CheckResult(True, output if is_version else "", str(output))
        says = output.get("error") or output["says"]
        return CheckResult(
            output.get("holds"), says, output.get("output", ""), output.get("version")
        )
    code = next(iter(receipt.causes), None)
    has_answered = check.asks != Asks.OUTPUT and code not in (None, *_SHELL_COULD_NOT_RUN)
    return CheckResult(False if has_answered else None, receipt.error or "", receipt.output or "")


class Evaluation:
    """Checks every condition, to know how many hold, and then the version if all do."""

    def __init__(self, asset: Asset, record: AssetRecord, now: float, *, is_fresh: bool) -> None:
        """If it `is_fresh`, no condition counts as holding because it did a while ago."""
        self.request = record.request
        """The request that it answers. One that comes later needs an evaluation of its own."""
        self.error = asset.flaw
        self.drift: str | None = None
        self.drifted_entry: int | None = None
        self.held = 0
        self.value: str | None = None
        self._now = now
        self._passes: dict[str, float] = {} if is_fresh else json.loads(record.passes or "{}")
        self._results: dict[str, Any] = {r["key"]: r for r in json.loads(record.checks or "[]")}
        self._left: list[tuple[int | None, str, Check]] = []
        self._keys = [key for _, key, _ in asset.checks()]
        is_built = record.batch is not None and record.sync_end == SyncEnd.COMPLETED
        for entry, key, check in asset.checks():
            if is_built and check.is_prerequisite:
                self.held += 1
                self._keep(key, check, CheckResult(True, _BUILT))
            elif 0 <= now - self._passes.get(key, -check.cache_seconds) < check.cache_seconds:
                self.held += 1
            else:
                self._passes.pop(key, None)
                self._left.append((entry, key, check))

    @property
    def next_check(self) -> tuple[str, Check] | None:
        if not self._left or self.error or (self.drift and self._left[0][0] is None):
            return None
        return self._left[0][1:]

    def checks_left(self) -> Iterator[tuple[int | None, str, Check]]:
        return iter(self._left)

    @property
    def passes(self) -> str | None:
        return json.dumps(self._passes) if self._passes else None

    @property
    def checks(self) -> str | None:
        results = [self._results[key] for key in self._keys if key in self._results]
        return json.dumps(results) if results else None

    def take(self, receipt: Receipt) -> None:
        entry, key, check = self._left.pop(0)
        is_version = entry is None
        holds, says, _, version = result = _read_answer(check, receipt, is_version)
        self._keep(key, check, result)
        if holds is None or (is_version and not holds and check.asks != Asks.OUTPUT):
            self.error = f"'{check.name}' could not be checked: {says}"
        elif not holds:
            if self.drift is None:
                self.drift, self.drifted_entry = f"'{check.name}' does not hold: {says}", entry
            if check.is_prerequisite:
                self._left = [left for left in self._left if left[0] != entry]
        elif is_version:
            self.value = hashlib.sha256((version or says).encode(errors="replace")).hexdigest()[:32]
        else:
            self.held += 1
            if check.cache_seconds:
                self._passes[key] = self._now

    def _keep(self, key: str, check: Check, result: CheckResult) -> None:
        self._results[key] = {
            "key": key,
            "name": check.name,
            "holds": result.holds,
            "says": result.says[:_KEPT_CHARACTERS],
            "output": result.output[-_KEPT_CHARACTERS:],
            "at": self._now,
        }
