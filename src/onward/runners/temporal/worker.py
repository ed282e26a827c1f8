"""Taking attempts from queues, and seeing each through under a keeper."""

import asyncio
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from onward.core.attempts import Launch, Receipt
from onward.core.bucket import Bucket
from onward.errors import BucketRefused, BucketUnavailable, Refused
from onward.runners.temporal.activities import ATTEMPT, Activities, Task, content_of
from onward.runners.temporal.connection import Misconfigured, Trouble
from onward.runners.temporal.heartbeat import Heartbeat
from onward.runners.temporal.payloads import pack_result, unpack_launch
from onward.runners.temporal.warning import warn
from onward.runners.temporal.worker_files import with_files
from onward.runners.temporal.worker_keeper import WorkerKeeper, ending_of, name_of

_FENCE_SECONDS = 0.005
_LOOK_SECONDS = 0.1
_BUCKET_SECONDS = 5  # for each request that verifies access
_PAUSE_SECONDS = 1


class Worker:
    """Takes attempts from queues while it has room, and delivers a result for each that it took."""

    def __init__(
        self,
        activities: Activities,
        keeper: WorkerKeeper,
        limit: int,
        tell: Callable[[str], None],
    ) -> None:
        self.draining = asyncio.Event()
        self._activities = activities
        self._connection = activities.connection
        self._keeper = keeper
        self._limit = limit
        self._tell = tell
        self._slots = asyncio.Semaphore(limit)
        self._seeing_through: set[asyncio.Task[None]] = set()
        self._taken = 0  # and not yet run to their end
        self._has_room = asyncio.Event()
        self._verified: set[Bucket] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._seeing_through)

    async def work(self, queues: Collection[str]) -> None:
        """Takes steps until it is draining, and all that it took has been delivered."""
        if not await self._connect():
            return
        self._tell(f"Taking steps from {', '.join(queues)}.")
        async with asyncio.TaskGroup() as tasks:
            takers = [tasks.create_task(self._take_from(queue, tasks)) for queue in queues]
            await self.draining.wait()
            for taker in takers:
                taker.cancel()

    async def _connect(self) -> bool:
        while not self.draining.is_set():
            try:
                await self._connection.open()
                return True
            except Misconfigured as error:
                raise Refused(str(error)) from None
            except Trouble as trouble:
                await self._connection.sit_out(trouble)
        return False

    async def _take_from(self, queue: str, attempts: asyncio.TaskGroup) -> None:
        # A poll holds no slot, or an idle queue would starve a busy one. So one may have to wait.
        while True:
            while self._taken >= self._limit:
                self._has_room.clear()
                await self._has_room.wait()
            if task := await self._connection.insist(partial(self._activities.poll, queue)):
                self._taken += 1
                self._seeing_through.add(seeing := attempts.create_task(self._see_through(task)))
                seeing.add_done_callback(self._seeing_through.discard)

    async def _see_through(self, task: Task) -> None:
        try:
            launch = _launch_in(task)
        except ValueError:
            self._make_room()
            message = f"an Onward worker cannot read the activity '{task.activity_type.name}'"
            warn(f"Refused a task: {message}. Give Onward a queue of its own.")
            with suppress(Trouble):
                await self._activities.fail(task, message)
            return
        fence_file = f"{self._keeper.folder}/fence-{os.urandom(8).hex()}"
        heartbeat = Heartbeat(self._activities, task, fence_file)
        holding = asyncio.create_task(heartbeat.hold())
        name = name_of(launch)
        async with self._slots:
            receipt = await self._run(launch, heartbeat, name)
        self._make_room()
        result = await asyncio.to_thread(with_files, self._keeper.state, launch, receipt)
        heartbeat.deliver(await asyncio.to_thread(pack_result, result))
        ending = ending_of(receipt)
        if await holding:
            self._tell(f"{name}: {ending}")
        else:
            warn(f"{name}: {ending}. Its engine had given up on it, and does not know.")
        self._keeper.forget(launch.attempt)
        with suppress(OSError):
            os.unlink(fence_file)

    async def _run(self, launch: Launch, heartbeat: Heartbeat, name: str) -> Receipt:
        try:
            await self._verify_bucket(launch, heartbeat, name)
        except BucketRefused as refusal:
            return Receipt.of_no_start(launch.attempt, f"on its worker, {refusal}")
        while not (fence := heartbeat.fence()) and not heartbeat.has_lapsed:
            await asyncio.sleep(_FENCE_SECONDS)
        if heartbeat.has_lapsed or not fence:
            why = "reached its worker too late, and was not started"
            return Receipt.of_early_stop(launch.attempt, why)
        if heartbeat.is_unwanted:
            return Receipt.of_early_stop(launch.attempt)
        self._tell(f"{name}: started")
        receipt = asyncio.wrap_future(self._keeper.run(launch, fence))
        while not receipt.done():
            await asyncio.wait([receipt], timeout=_LOOK_SECONDS)
            if heartbeat.is_unwanted:
                self._keeper.stop(launch.attempt)
        return receipt.result()

    async def _verify_bucket(self, launch: Launch, heartbeat: Heartbeat, name: str) -> None:
        """Makes sure of the bucket, or a step could have its effect and never upload its log."""
        if not launch.bucket:
            return
        bucket = Bucket(**launch.bucket, timeout_seconds=_BUCKET_SECONDS)
        while not (bucket in self._verified or heartbeat.is_unwanted or heartbeat.has_lapsed):
            try:
                await asyncio.to_thread(bucket.verify_access)
                self._verified.add(bucket)
            except BucketUnavailable as error:
                warn(f"{name} waits to start: {error}.")
                await asyncio.sleep(_PAUSE_SECONDS)

    def _make_room(self) -> None:
        self._taken -= 1
        self._has_room.set()


def _launch_in(task: Task) -> Launch:
    if task.activity_type.name != ATTEMPT:
        raise ValueError(task.activity_type.name)
    return unpack_launch(content_of(task.input))
