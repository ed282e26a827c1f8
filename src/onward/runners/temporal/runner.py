"""An engine's runner for the steps that have a `queue`."""

import time
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from onward.core.attempts import Attempt, Launch, Receipt
from onward.definitions.settings.model import Settings
from onward.definitions.settings.temporal import why_no_queues
from onward.errors import Refused
from onward.runners.temporal.tickets import with_new_ticket

if TYPE_CHECKING:
    from concurrent.futures import Future

    from onward.runners.temporal.activities import Activities
    from onward.runners.temporal.await_result import ResultWaiter
    from onward.runners.temporal.loop_thread import LoopThread
    from onward.runners.temporal.payloads import Result

_PREFIX = "queue:"
_GLANCE_SECONDS = 2.0  # how long a command that only looks waits for Temporal
_CHECK_SECONDS = 5.0


@dataclass
class _Followed:
    waiter: "ResultWaiter"
    result: "Future[Result]"
    is_awaited: bool  # it is this engine's own launch, and is still wanted


class QueueRunner:
    """Nothing of Temporal's is imported until there is an attempt on a queue."""

    def __init__(
        self, project: str, state: str, settings: Settings, ring: Callable[[], None]
    ) -> None:
        self._project = project
        self._state = state
        self._settings = settings
        self._ring = ring
        self._followed: dict[str, _Followed] = {}
        self._refused: dict[str, Receipt] = {}
        self._background: LoopThread | None = None
        self._may_glance = True

    def has(self, keeper: str) -> bool:
        return keeper.startswith(_PREFIX)

    def assign(self, launch: Launch) -> Launch:
        return launch._replace(keeper=with_new_ticket(f"{_PREFIX}{launch.queue}"))

    def launch(self, launch: Launch) -> None:
        if self._why_not:  # the setting was there when the execution began
            self._refused[launch.attempt] = Receipt.of_no_start(launch.attempt, self._why_not)
        else:
            self._follow(launch.record, launch)

    def receipts(self) -> list[Receipt]:
        """Returns the receipts of its own launches. Only an engine asks, and that never waits."""
        self._may_glance = False
        return self._take(id for id, followed in self._followed.items() if followed.is_awaited)

    def observe(self, attempts: Iterable[Attempt]) -> list[Receipt]:
        attempts = list(attempts)
        if self._why_not:
            return self._refusals(attempts)
        fresh = [self._follow(a) for a in attempts if a.id not in self._followed]
        if self._may_glance:
            self._glance(fresh)
        return self._take(attempt.id for attempt in attempts)

    def stop(self, attempts: Iterable[Attempt]) -> None:
        for attempt in () if self._why_not else attempts:
            followed = self._followed.get(attempt.id) or self._follow(attempt)
            followed.is_awaited = False
            self._running().loop.call_soon_threadsafe(followed.waiter.is_unwanted.set)

    def report_waits(self, held: Container[str], tell: Callable[[Attempt, str], None]) -> None:
        """Tells once of each launch of its own, or of `held`, that no worker has taken."""
        for id, followed in self._followed.items():
            waiter = followed.waiter
            if waiter.waits_on and (followed.is_awaited or id in held):
                tell(waiter.attempt, waiter.waits_on)
                waiter.waits_on = None

    def verify_access(self) -> None:
        """Raises Refused if waiting would not help. An outage is left to the steps to mention."""
        if self._why_not:
            return  # a new execution is refused as it is created
        from onward.runners.temporal.connection import Misconfigured, Trouble

        try:
            self._running().start(self._activities.connection.open()).result(_CHECK_SECONDS)
        except Misconfigured as error:
            raise Refused(str(error)) from None
        except (Trouble, TimeoutError):
            return

    def tidy(self) -> None:
        """Forgets what others have recorded. Temporal can be asked again."""
        followed = self._followed.items()
        self._followed = {id: f for id, f in followed if f.is_awaited or not f.result.done()}

    def close(self) -> None:
        if self._background:
            self._glance([followed for followed in self._followed.values() if followed.is_awaited])
            self._background.close()
            self._background = None

    @cached_property
    def _why_not(self) -> str | None:
        return why_no_queues(self._settings.temporal)

    @cached_property
    def _activities(self) -> "Activities":
        from onward.runners.temporal.activities import Activities
        from onward.runners.temporal.connection import Connection

        assert self._settings.temporal
        return Activities(Connection(self._settings.temporal, self._project))

    def _running(self) -> "LoopThread":
        from onward.runners.temporal.loop_thread import LoopThread

        self._background = self._background or LoopThread()
        return self._background

    def _follow(self, attempt: Attempt, launch: Launch | None = None) -> _Followed:
        from onward.runners.temporal.await_result import ResultWaiter

        waiter = ResultWaiter(self._activities, attempt, self._settings.lease_duration)
        result = self._running().start(waiter.launch(launch) if launch else waiter.follow())
        result.add_done_callback(lambda _: self._ring())
        self._followed[attempt.id] = _Followed(waiter, result, launch is not None)
        return self._followed[attempt.id]

    def _glance(self, followed: list[_Followed]) -> None:
        """Waits until Temporal has said how each of them stands, or is plainly out of reach."""
        until = time.monotonic() + _GLANCE_SECONDS
        while any(not (f.result.done() or f.waiter.is_seen_open) for f in followed):
            if self._activities.connection.is_troubled or time.monotonic() > until:
                return
            time.sleep(0.005)

    def _take(self, ids: Iterable[str]) -> list[Receipt]:
        ended = [self._followed.pop(id) for id in list(ids) if self._followed[id].result.done()]
        return [self._received(followed) for followed in ended]

    def _received(self, followed: _Followed) -> Receipt:
        from onward.runners.temporal.worker_files import bring_home

        result = followed.result.result()
        bring_home(self._state, followed.waiter.attempt, result, warns=followed.is_awaited)
        return result.receipt

    def _refusals(self, attempts: list[Attempt]) -> list[Receipt]:
        from onward.runners.temporal.warning import warn

        if any(attempt.id not in self._refused for attempt in attempts):
            warn(f"A step on a queue is out of sight: {self._why_not}")
        return [self._refused[a.id] for a in attempts if a.id in self._refused]
