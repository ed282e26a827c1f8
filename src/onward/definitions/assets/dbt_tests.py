"""Which node each dbt test counts for."""

from collections.abc import Mapping, Sequence

from onward.definitions.toposort import order


class Owners:
    """Gives each test to one of the nodes that it reads, so that no two wait for each other."""

    def __init__(self, parents: Mapping[str, Sequence[str]]) -> None:
        self.tested_with: dict[str, list[str]] = {id: [] for id in parents}
        """For each node, what its tests read besides itself and its ancestors."""
        self._parents = parents
        self._bit = {id: 1 << index for index, id in enumerate(parents)}
        self._lineage: dict[str, int] = {}  # itself and its ancestors, as bits
        for id in order(parents)[0]:
            self._lineage[id] = self._bit[id]
            for parent in parents[id]:
                self._lineage[id] |= self._lineage.get(parent, 0)

    def assign(self, read: Sequence[str], attached: str | None) -> tuple[str, bool]:
        """Returns a test's node, and whether that is built from all else that the test reads."""
        for id in read:
            if all(self._is_from(id, other) for other in read):
                return id, True
        preferred = sorted(read, key=lambda id: (id.startswith("source."), id != attached, id))
        owner = next(id for id in preferred if not any(self._waits(o, id) for o in read if o != id))
        known = self.tested_with[owner]
        known += sorted(o for o in read if not self._is_from(owner, o) and o not in known)
        return owner, False

    def may_follow(self, id: str) -> bool:
        """`dbt build` holds a node back for a test only if the test reads only its ancestors."""
        others = (other for parent in self._parents[id] for other in self.tested_with[parent])
        return all(other != id and self._is_from(id, other) for other in others)

    def _is_from(self, id: str, other: str) -> bool:
        return bool(self._lineage[id] & self._bit[other])

    def _waits(self, id: str, other: str) -> bool:
        above, seen = [id], {id}
        for each in above:
            fresh = {*self._parents[each], *self.tested_with[each]} - seen
            above += fresh
            seen |= fresh
        return other in seen
