"""All of a project's assets in memory, and what each one's upstreams mean for it."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from onward.core.earliest import earliest
from onward.definitions.assets.graph import Graph, Sync
from onward.definitions.settings.model import Settings
from onward.rules.assets.answers import Answers
from onward.rules.assets.records import AssetRecord
from onward.rules.records import Event

_OUTDATED = "outdated"  # no definition has this hash


class _Shown(NamedTuple):
    """How an asset looks from below."""

    is_usable: bool = True
    owing: int | None = None
    has_request: bool = False
    erring: str | None = None  # the asset whose ERROR keeps it from being usable


class AssetsState:
    """Holds the records, notes which have changed, and tells each asset of changes above it."""

    def __init__(self, graph: Graph, stored: Mapping[str, AssetRecord], settings: Settings) -> None:
        self.graph = graph
        self.settings = settings
        self.records = {name: stored.get(name) or AssetRecord(name) for name in graph.assets}
        self.changed: dict[str, AssetRecord] = {}
        self.events: list[Event] = []
        self.held_ready: dict[str, int] = {}
        """Assets that turned Ready and at once owed again, with the change in their version.

        They count as Ready for those below them, until those have had their turn.
        """
        self.blockers: dict[str, dict[str, str | None]] = {name: {} for name in graph.assets}
        """Each asset's upstreams that are not Ready, with the asset whose ERROR is the cause."""
        self.must_evaluate: set[str] = set()
        self.answers = Answers()
        self.behind: dict[str, int | None] = {}
        """The earliest change that any of an asset's ancestors still owes for."""
        self.requests_above: Counter[str] = Counter()
        self._owing_above: dict[str, dict[int, int]] = {name: {} for name in graph.assets}
        changes = (max(r.version, r.debt or 0, r.batch or 0, r.covered) for r in stored.values())
        self.last_change = max(changes, default=0)
        self._rank = {name: rank for rank, name in enumerate(graph.assets)}
        self._names = list(graph.assets)
        self._stale = list(range(len(self._names)))
        self._is_stale = set(self._names)
        self._shown: dict[str, _Shown] = {}

    def edit(self, name: str) -> AssetRecord:
        record = self.changed[name] = self.records[name]
        self.mark_stale(name)
        return record

    def mark_stale(self, name: str) -> None:
        if name not in self._is_stale:
            self._is_stale.add(name)
            heapq.heappush(self._stale, self._rank[name])

    def stale(self) -> Iterator[str]:
        """Yields each asset that something has happened to or above, upstreams first."""
        while self._stale:
            name = self._names[heapq.heappop(self._stale)]
            self._is_stale.discard(name)
            self.behind[name] = min(self._owing_above[name], default=None)
            yield name
            self._show_below(name)

    def _show_below(self, name: str) -> None:
        """Updates the tallies of the assets below, so that a wide join never reads all above."""
        has_request = bool(self.requests_above[name] or self.records[name].request)
        is_usable = self.is_usable(name)
        erring = (
            None if is_usable else name if self.records[name].error else self.erring_above(name)
        )
        now = _Shown(is_usable, self.owing_at_or_above(name), has_request, erring)
        before, self._shown[name] = self._shown.get(name, _Shown()), now
        for below in self.graph.downstreams[name] if now != before else ():
            self.mark_stale(below)
            self.requests_above[below] += now.has_request - before.has_request
            if now.is_usable:
                self.blockers[below].pop(name, None)
            else:
                self.blockers[below][name] = erring
            owing = self._owing_above[below]
            for change, step in ((before.owing, -1), (now.owing, 1)):
                if change is not None and (count := owing.pop(change, 0) + step):
                    owing[change] = count

    def is_usable(self, name: str) -> bool:
        record = self.records[name]
        if record.error or (self.graph.assets[name].passes_through and self.blockers[name]):
            return False
        return record.ready or name in self.held_ready

    def erring_above(self, name: str) -> str | None:
        return next(iter(self.blockers[name].values()), None)

    def owing_at_or_above(self, name: str) -> int | None:
        return earliest(self.behind[name], self.records[name].debt)

    def waits_for_ancestors(self, name: str) -> bool:
        debt, behind = self.records[name].debt, self.behind[name]
        return debt is not None and behind is not None and behind <= debt

    def waiting_on(self, name: str, change: int) -> list[str]:
        """Returns its upstreams that are not Ready, or that wait for that change or an earlier."""
        owing = ((up, self.owing_at_or_above(up)) for up in self.graph.assets[name].upstreams)
        return [
            upstream
            for upstream, debt in owing
            if not self.is_usable(upstream) or (debt is not None and debt <= change)
        ]

    def entry_of(self, name: str) -> int | None:
        """Returns the entry whose sync the asset would run now.

        A change is taken in by building, unless that has just failed and another entry has drifted.
        """
        record, asset = self.records[name], self.graph.assets[name]
        if asset.pays_by_sync and record.owed is not None and record.paying is None:
            return asset.entry_for(None)
        if record.drifted_entry is None and record.half_done:
            return asset.entry_for(next(iter(record.unfinished_entries), None))
        return asset.entry_for(record.drifted_entry)

    def sync_of(self, name: str) -> Sync | None:
        entry = self.entry_of(name)
        return None if entry is None else self.graph.assets[name].entries[entry].sync

    def next_change(self) -> int:
        self.last_change += 1
        return self.last_change

    def owe(self, name: str, change: int) -> None:
        record = self.edit(name)
        record.owed, record.ready = earliest(record.owed, change), False
        if record.batch is None or not self.graph.assets[name].pays_by_sync:
            self.answers.drop(name)
        if not self.graph.assets[name].has_sync:
            record.batch = None  # what it passes on is no longer just the work of that batch

    def evaluate_again(self, name: str) -> None:
        """Has it evaluated, even after a restart, since something that its tests read is new."""
        if self.records[name].owed is not None and self.graph.assets[name].pays_by_sync:
            return
        record = self.edit(name)
        record.definition, record.passes = _OUTDATED if record.ready else record.definition, None
        self.answers.drop(name)
        self.must_evaluate.add(name)
