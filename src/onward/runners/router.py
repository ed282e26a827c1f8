"""An engine's runner: this host's keepers, and whatever runs attempts elsewhere."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

from onward.core.attempts import Attempt, Launch, Receipt
from onward.runners.keeper.fence import ENDED_TERM, has_lapsed
from onward.runners.local import LocalRunner
from onward.runners.temporal.runner import QueueRunner


class Elsewhere(Protocol):
    def has(self, keeper: str) -> bool:
        """Tells whether the attempts under that name are its to watch and stop."""

    def observe(self, attempts: Iterable[Attempt]) -> list[Receipt]: ...

    def stop(self, attempts: Iterable[Attempt]) -> None: ...


Fence = Callable[[Launch], Sequence[str]]
"""Gives the file and the term of the lease that a launch runs under, or nothing if none."""


def no_fence(launch: Launch) -> Sequence[str]:
    return ()


class Router:
    """The `Runner` of a real engine. It sends each attempt to the place that its keeper names."""

    def __init__(
        self,
        local: LocalRunner,
        queues: QueueRunner,
        elsewhere: Sequence[Elsewhere],
        fence_for: Fence,
        bucket: Mapping[str, Any],
    ) -> None:
        self._local = local
        self._fence_for = fence_for
        self._queues = queues
        self._elsewhere: list[Elsewhere] = [queues, *elsewhere]
        self._bucket = bucket
        self._isolated: list[str] = []
        self.withhold = local.withhold
        self.has_artifacts = local.has_artifacts
        self.tell, self.heard = local.tell, local.heard
        self.stalled, self.withdraw = local.stalled, local.withdraw
        self.report_waits = queues.report_waits

    def isolate(self, secrets: Iterable[str]) -> None:
        self._isolated = sorted(secrets)

    def assign(self, launch: Launch) -> Launch:
        # Each copy of a launch takes time, and most need none of these.
        if self._bucket:
            launch = launch._replace(bucket=self._bucket)
        elif launch.needs:
            launch = launch._replace(needs={})
        if self._isolated and not launch.is_check:
            launch = launch._replace(isolated=self._isolated)
        fence = self._fence_for(launch) if launch.is_recorded else ()  # the others have no effects
        if launch.queue and has_lapsed(fence):
            fence = fence[0], ENDED_TERM  # a keeper here refuses it
        elif launch.queue:
            return self._queues.assign(launch._replace(withheld=self._local.withheld))
        return self._local.assign(launch, fence)

    def launch(self, launches: Collection[Launch]) -> None:
        self._local.launch([launch for launch in launches if not self._queues.has(launch.keeper)])
        for launch in (launch for launch in launches if self._queues.has(launch.keeper)):
            self._queues.launch(launch)

    def wait(self, seconds: float) -> list[Receipt]:
        return self._local.wait(seconds) + self._queues.receipts()

    def observe(self, attempts: Iterable[Attempt], grace_seconds: float = 0) -> list[Receipt]:
        here, away = self._split(attempts)
        receipts = self._local.observe(here, grace_seconds)
        return receipts + [r for place, theirs in away.items() for r in place.observe(theirs)]

    def stop(self, attempts: Iterable[Attempt]) -> None:
        here, away = self._split(attempts)
        self._local.stop(here)
        for place, theirs in away.items():
            place.stop(theirs)

    def tidy(self, keepers_in_use: Callable[[], set[str]]) -> None:
        self._local.tidy(keepers_in_use)
        self._queues.tidy()

    def close(self) -> None:
        self._queues.close()
        self._local.close()

    def _split(
        self, attempts: Iterable[Attempt]
    ) -> tuple[list[Attempt], dict[Elsewhere, list[Attempt]]]:
        here: list[Attempt] = []
        away: dict[Elsewhere, list[Attempt]] = {}
        for attempt in attempts:
            place = next((place for place in self._elsewhere if place.has(attempt.keeper)), None)
            (here if place is None else away.setdefault(place, [])).append(attempt)
        return here, away
