"""When each of many names is next due."""

import heapq
import math


class Timetable:
    """A heap, so that finding what is due costs the same however many are not."""

    def __init__(self) -> None:
        self._times: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # with entries that have been replaced since

    @property
    def first(self) -> float:
        while self._heap and self._times.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def put(self, name: str, at: float) -> None:
        self._times[name] = at
        heapq.heappush(self._heap, (at, name))
        if len(self._heap) > 2 * len(self._times):
            self._heap = sorted((at, name) for name, at in self._times.items())

    def remove(self, name: str) -> None:
        self._times.pop(name, None)

    def take_due(self, now: float, limit: int) -> list[str]:
        """Removes and returns the names that are due, the longest due first."""
        due: list[str] = []
        while len(due) < limit and self.first <= now:
            due.append(name := heapq.heappop(self._heap)[1])
            del self._times[name]
        return due
