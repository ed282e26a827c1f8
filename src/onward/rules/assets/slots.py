"""Who goes next: first come, first served, within every limit that its work counts toward."""

import itertools
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from onward.definitions.assets.graph import Asset
from onward.rules.assets.next_action import Work

Limit = Work | tuple[str, str]
"""A kind of work, a pool, or what takes one at a time: a DuckDB file, or batches of one kind."""


class Claim(NamedTuple):
    """What an asset waits for, or holds. All parts of one batch hold a single claim."""

    work: Work
    together: str = ""
    file: str | None = None
    pool: str | None = None

    @classmethod
    def of(cls, asset: Asset, work: Work, together: str = "") -> "Claim":
        """Syncs wait here for their pool too, so that its line does not take up all slots."""
        pool = asset.pool if work is Work.SYNC and not together else None
        return cls(work, together, asset.exclusive_file, pool)


@lru_cache(maxsize=1024)
def _limits_of(claim: Claim) -> tuple[Limit, ...]:
    if claim.work is Work.AWAIT:
        return ()
    named = (claim.work.name, claim.together), ("file", claim.file), ("pool", claim.pool)
    return claim.work, *((kind, name) for kind, name in named if name)


class Slots:
    def __init__(self, sizes: Mapping[Limit, int]) -> None:
        self._sizes = sizes
        self._tickets = itertools.count()
        self._lines: dict[Claim, OrderedDict[Asset, int]] = {}
        self.waiting: dict[Asset, Claim] = {}
        self.holding: dict[Asset, Claim] = {}
        self._holders: Counter[Claim] = Counter()
        self._in_use: Counter[Limit] = Counter()

    @property
    def is_idle(self) -> bool:
        return not (self.waiting or self._holders.total())

    def is_busy(self, asset: Asset) -> bool:
        return asset in self.holding or asset in self.waiting

    def want(self, asset: Asset, claim: Claim | None) -> None:
        """Puts an asset in line, where it keeps its place for as long as it wants the same."""
        if self.waiting.get(asset) == claim:
            return
        if before := self.waiting.pop(asset, None):
            del self._lines[before][asset]
            if not self._lines[before]:
                del self._lines[before]
        if claim:
            self.waiting[asset] = claim
            self._lines.setdefault(claim, OrderedDict())[asset] = next(self._tickets)

    def line(self, claim: Claim) -> list[Asset]:
        return list(self._lines.get(claim, ()))

    def next(self, may_start: Callable[[Claim], bool]) -> tuple[Asset, Claim] | None:
        heads = [
            next(iter(line.items()))
            for claim, line in self._lines.items()
            if all(self._in_use[limit] < self._sizes.get(limit, 1) for limit in _limits_of(claim))
            if may_start(claim)
        ]
        if not heads:
            return None
        asset, _ = min(heads, key=lambda head: head[1])
        return asset, self.waiting[asset]

    def hold(self, asset: Asset, claim: Claim | None) -> None:
        if before := self.holding.pop(asset, None):
            self.release(before)
        if claim:
            self.want(asset, None)
            self.holding[asset] = claim
            self.take(claim)

    def take(self, claim: Claim) -> None:
        if not (claim.together and self._holders[claim]):
            for limit in _limits_of(claim):
                self._in_use[limit] += 1
        self._holders[claim] += 1

    def release(self, claim: Claim) -> None:
        self._holders[claim] -= 1
        if not (claim.together and self._holders[claim]):
            for limit in _limits_of(claim):
                self._in_use[limit] -= 1
