"""Who goes next: first come, first served, within every limit that its work counts toward."""

import itertools
from collections import Counter, OrderedDict
from collections.abc import Mapping

from onward.definitions.assets.graph import Asset
from onward.rules.assets.next_action import Work

Limit = Work | tuple[str, str]
"""A kind of work, a DuckDB file, which takes one at a time, or a pool."""


def _limits_of(asset: Asset, work: Work) -> tuple[Limit, ...]:
    """Syncs wait here for their pool too, so that its line does not take up all slots."""
    named = ("file", asset.exclusive_file), ("pool", asset.pool if work is Work.SYNC else None)
    return work, *((kind, name) for kind, name in named if name)


class Slots:
    def __init__(self, sizes: Mapping[Limit, int]) -> None:
        self._sizes = sizes
        self._tickets = itertools.count()
        self._lines: dict[tuple[Limit, ...], OrderedDict[Asset, int]] = {}
        self.waiting: dict[Asset, Work] = {}
        self.holding: dict[Asset, Work] = {}
        self._in_use: Counter[Limit] = Counter()

    def want(self, asset: Asset, work: Work | None) -> None:
        """Puts an asset in line, where it keeps its place for as long as it wants the same work."""
        if self.waiting.get(asset) == work:
            return
        if before := self.waiting.pop(asset, None):
            del self._lines[limits := _limits_of(asset, before)][asset]
            if not self._lines[limits]:
                del self._lines[limits]
        if work:
            self.waiting[asset] = work
            line = self._lines.setdefault(_limits_of(asset, work), OrderedDict())
            line[asset] = next(self._tickets)

    def next(self) -> tuple[Asset, Work] | None:
        heads = [
            next(iter(line.items()))
            for limits, line in self._lines.items()
            if all(self._in_use[limit] < self._sizes.get(limit, 1) for limit in limits)
        ]
        if not heads:
            return None
        asset, _ = min(heads, key=lambda head: head[1])
        return asset, self.waiting[asset]

    def hold(self, asset: Asset, work: Work | None) -> None:
        if before := self.holding.pop(asset, None):
            self._in_use.subtract(_limits_of(asset, before))
        if work:
            self.want(asset, None)
            self.holding[asset] = work
            self._in_use.update(_limits_of(asset, work))
