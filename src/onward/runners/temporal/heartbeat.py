"""A worker's hold on one attempt: the heartbeats that keep it, and the result that ends it."""

import asyncio
from functools import partial

from temporalio.api.enums.v1 import ActivityExecutionStatus

from onward.runners.liveness.fence_writer import FenceWriter
from onward.runners.temporal.activities import (
    SEQUEL,
    VOID,
    Activities,
    Task,
    activity_id,
    content_of,
)
from onward.runners.temporal.connection import CALL_SECONDS, Trouble
from onward.runners.temporal.warning import warn


class _Over(Exception):
    """Temporal has closed the activity."""


class Heartbeat:
    """Keeps one attempt alive in Temporal. Its fence holds only while heartbeats are accepted."""

    def __init__(self, activities: Activities, task: Task, fence_file: str) -> None:
        self.is_unwanted = False
        self.has_lapsed = False
        """Its own activity is over, so an engine may have moved on."""
        self._activities = activities
        self._insist = activities.connection.insist
        self._first = task
        self._seconds = task.heartbeat_timeout.ToMilliseconds() / 1000
        self._lease = FenceWriter(fence_file, self._seconds)
        self._result = b""
        self._has_result = asyncio.Event()

    def fence(self) -> tuple[str, str] | None:
        """Returns the attempt's fence, or None unless Temporal has lately accepted a heartbeat."""
        return self._lease.fence()

    def deliver(self, result: bytes) -> None:
        self._result = result
        self._has_result.set()

    async def hold(self) -> bool:
        """Beats until the result is delivered. Returns False if an engine gave up first."""
        task, sequel = self._first, 0
        while True:
            try:
                await self._beat_until_result(task)
                if await self._insist(partial(self._activities.complete, task, self._result)):
                    return True
            except _Over:
                pass
            self.has_lapsed = True
            ended = await self._insist(partial(self._activities.describe, task.activity_id))
            status = ended and ended.info.status
            if ended and self._result and content_of(ended.outcome.result) == self._result:
                return True  # it was the reply that was lost
            if ended and ended.info.activity_type.name == VOID:
                return False
            if status == ActivityExecutionStatus.ACTIVITY_EXECUTION_STATUS_TERMINATED:
                self.is_unwanted = True
            following = None
            while following is None:
                sequel += 1
                try:
                    following = await self._insist(partial(self._take_sequel, sequel))
                except _Over:
                    return False
            task = following

    async def _beat_until_result(self, task: Task) -> None:
        while not self._has_result.is_set():
            try:
                await self._insist(partial(self._beat, task))
            except OSError as error:
                warn(f"Cannot write {error.filename}: {error.strerror}. No step starts meanwhile.")
            try:
                await asyncio.wait_for(self._has_result.wait(), self._lease.renewal_seconds)
            except TimeoutError:
                continue

    async def _beat(self, task: Task) -> None:
        with self._lease.renewing():
            seconds = min(self._seconds / 2, CALL_SECONDS)
            if (is_unwanted := await self._activities.heartbeat(task, seconds)) is None:
                raise _Over
            self.is_unwanted |= is_unwanted

    async def _take_sequel(self, sequel: int) -> Task | None:
        """Takes the next sequel, or returns None if that one has ended too."""
        id = activity_id(self._first.activity_id, sequel)
        queue = await self._activities.start_sequel(id, self._first.heartbeat_timeout.ToTimedelta())
        while found := await self._activities.describe(id):
            if found.info.activity_type.name != SEQUEL:
                raise _Over
            if found.HasField("outcome"):
                self.is_unwanted |= found.outcome.failure.HasField("canceled_failure_info")
                return None
            if task := await self._activities.poll(queue, CALL_SECONDS):
                return task
        raise Trouble("Temporal has forgotten an activity")
