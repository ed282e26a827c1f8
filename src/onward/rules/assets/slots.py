"""Who goes next: first come, first served, within the limits and one at a time on a DuckDB file."""

import itertools
from collections import Counter, OrderedDict

from onward.definitions.assets.graph import Asset
from onward.rules.assets.next_action import Work


class Slots:
    def __init__(self, limits: dict[Work, int]) -> None:
        self._limits = limits
        self._tickets = itertools.count()
        self._lines: dict[tuple[Work, str | None], OrderedDict[Asset, int]] = {}
        self.waiting: dict[Asset, Work] = {}
        self.holding: dict[Asset, Work] = {}
        self._in_use: Counter[Work | str | None] = Counter()

    def want(self, asset: Asset, action: Work | None) -> None:
        """Puts an asset in line, where it keeps its place for as long as it wants the same work."""
        if self.waiting.get(asset) == action:
            return
        if before := self.waiting.pop(asset, None):
            line = self._lines[before, asset.exclusive_file]
            del line[asset]
            if not line:
                del self._lines[before, asset.exclusive_file]
        if action:
            self.waiting[asset] = action
            self._lines.setdefault((action, asset.exclusive_file), OrderedDict())[asset] = next(
                self._tickets
            )

    def next(self) -> tuple[Asset, Work] | None:
        heads = [
            (next(iter(line.items())), action)
            for (action, file), line in self._lines.items()
            if self._in_use[action] < self._limits[action] and not (file and self._in_use[file])
        ]
        if not heads:
            return None
        (asset, _), action = min(heads, key=lambda head: head[0][1])
        return asset, action

    def hold(self, asset: Asset, action: Work | None) -> None:
        if before := self.holding.pop(asset, None):
            self._in_use.subtract([before, asset.exclusive_file])
        if action:
            self.want(asset, None)
            self.holding[asset] = action
            self._in_use.update([action, asset.exclusive_file])
