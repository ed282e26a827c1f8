"""An engine's side of one attempt: handing it to Temporal, and learning how it ended."""

import asyncio
import time
from datetime import timedelta
from functools import partial

from temporalio.api.enums.v1 import PendingActivityState

from onward.core.attempts import Attempt, Kind, Launch, Outcome, Receipt
from onward.runners.temporal.activities import (
    VOID,
    Activities,
    Description,
    Rejected,
    activity_id,
    content_of,
    ticket_of,
)
from onward.runners.temporal.connection import CALL_SECONDS, Trouble, Unsupported
from onward.runners.temporal.payloads import MAX_BYTES, Result, pack_launch, unpack_result
from onward.runners.temporal.tickets import ticket_in

_PATIENCE_SECONDS = 3.0  # with a queue, before its want of a worker is mentioned
_GRACE_SECONDS = 3.0  # for whoever should take an id, before it is voided
_LATE_SECONDS = 4.0  # news of a timeout that comes later than this shows an outage
_COMEBACK_SECONDS = 2 * CALL_SECONDS  # for a worker to find that an outage is over


class ResultWaiter:
    def __init__(self, activities: Activities, attempt: Attempt, lease_seconds: float) -> None:
        self.attempt = attempt
        self._ticket = ticket_in(attempt.keeper)
        self._gives_way = False  # to an activity with its id, and another ticket
        self.is_unwanted = asyncio.Event()
        self.is_seen_open = False
        self.waits_on: str | None = None
        """Its queue, if no worker took it for a while. Whoever tells of that clears this."""
        self._activities = activities
        self._began_at = time.monotonic()
        self._insist = activities.connection.insist
        self._lease_seconds = lease_seconds

    async def launch(self, launch: Launch) -> Result:
        payload, lease = pack_launch(launch), timedelta(seconds=self._lease_seconds)
        if len(payload) > MAX_BYTES:
            why = (
                f"its values are {len(payload):,} bytes when compressed, over "
                "the limit of 2 MiB for a queue; pass large data as an artifact"
            )
            return Result(Receipt.of_no_start(launch.attempt, why))
        connection, may_have_arrived = self._activities.connection, False
        while not self.is_unwanted.is_set():
            is_sent = False
            try:
                await connection.open()
                is_sent = True
                queue = launch.queue or ""
                await self._activities.start(launch.attempt, self._ticket, queue, payload, lease)
                return await self.follow(is_known=True)
            except Rejected as error:
                if may_have_arrived:
                    break
                return Result(Receipt.of_no_start(launch.attempt, str(error)))
            except Trouble as trouble:
                may_have_arrived |= is_sent and not isinstance(trouble, Unsupported)
                await connection.sit_out(trouble)
        if may_have_arrived:
            return await self.follow()
        return Result(Receipt.of_early_stop(launch.attempt))

    async def follow(self, *, is_known: bool = False) -> Result:
        result = await self._follow(is_known)
        if not self._gives_way or result.receipt.is_unconfirmed:
            return result
        why = "was not started, as an attempt that the ledger has forgotten had the same number"
        return Result(Receipt.of_early_stop(self.attempt.id, why))

    async def _follow(self, is_known: bool) -> Result:
        # No engine owns a question's execution, so the one that asks may be alive and about to.
        void_at = time.time() + (_GRACE_SECONDS if self.attempt.number.kind is Kind.VERIFY else 0)
        lost = self._ended(Outcome.IN_DOUBT, "is not known to Temporal, and can no longer start")
        sequel = 0
        while True:
            id = activity_id(self.attempt.id, sequel)
            found = await self._find(id, None if is_known and not sequel else void_at)
            if found and found.info.activity_type.name == VOID:
                if sequel:
                    return lost
                sequel = 1  # Temporal may have forgotten the first, while a worker goes on
                continue
            if found and not sequel and self._ticket not in ("", ticket_of(found)):
                self._gives_way = True
                self.is_unwanted.set()  # or it might run beside the next attempt
            if found and not found.HasField("outcome"):
                found = await self._await_end(id, found)
            if found is None:  # Temporal has lost its data, and the worker may not have
                cause = "Temporal has forgotten it"
                void_at = time.time() + max(self._lease_seconds, _COMEBACK_SECONDS)
            elif result := _result_in(found):
                return result
            elif found.outcome.failure.HasField("canceled_failure_info") and not sequel:
                # A worker answers a cancel with a receipt, so hardly any has been started.
                if found.info.HasField("last_started_time"):
                    return self._ended(Outcome.STOPPED, "was stopped")
                return Result(Receipt.of_early_stop(self.attempt.id))
            else:
                cause, void_at = _cause(found), _void_at(found, self._has_waited)
            if not lost.receipt.is_unconfirmed:
                lost = self._ended(Outcome.IN_DOUBT, f"lost its worker ({cause})", unconfirmed=True)
            sequel += 1

    @property
    def _has_waited(self) -> bool:
        return self.is_seen_open or self._activities.connection.troubled_at >= self._began_at

    async def _find(self, id: str, void_at: float | None) -> Description | None:
        while (found := await self._describe(id)) is None and void_at is not None:
            if time.time() >= void_at:
                await self._insist(partial(self._activities.void, id))
            else:
                self.is_seen_open = True
                await asyncio.sleep(0.25)
        return found

    async def _await_end(self, id: str, found: Description | None) -> Description | None:
        is_asked_to_stop = False
        while found and not found.HasField("outcome"):
            if self.is_unwanted.is_set() and not is_asked_to_stop:
                await self._insist(partial(self._activities.cancel, id))
                is_asked_to_stop = True
            else:
                seconds = self._note_wait(found)
                self.is_seen_open = True
                await self._rest(id, seconds, is_asked_to_stop)
            found = await self._describe(id)
        return found

    def _note_wait(self, found: Description) -> float | None:
        """Returns when to look again, if it waits for a worker."""
        info = found.info
        is_scheduled = info.run_state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
        if not is_scheduled or info.activity_id != self.attempt.id:
            return None
        if time.time() - info.schedule_time.ToMilliseconds() / 1000 < _PATIENCE_SECONDS:
            return _PATIENCE_SECONDS
        self.waits_on = info.task_queue
        return None

    async def _rest(self, id: str, seconds: float | None, is_asked_to_stop: bool) -> None:
        waits = [asyncio.create_task(self._activities.await_end(id))]
        if not is_asked_to_stop:
            waits.append(asyncio.create_task(self._until_unwanted()))
        try:
            await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()

    async def _until_unwanted(self) -> None:
        await self.is_unwanted.wait()

    async def _describe(self, id: str) -> Description | None:
        return await self._insist(partial(self._activities.describe, id))

    def _ended(self, outcome: Outcome, error: str, *, unconfirmed: bool = False) -> Result:
        return Result(Receipt(self.attempt.id, outcome, error=error, is_unconfirmed=unconfirmed))


def _result_in(found: Description) -> Result | None:
    try:
        return unpack_result(content_of(found.outcome.result))
    except ValueError:
        return None


def _cause(found: Description) -> str:
    if found.outcome.failure.HasField("timeout_failure_info"):
        return f"{found.info.last_worker_identity} fell silent"
    return found.outcome.failure.message[:300] or "its activity was completed by hand"


def _void_at(found: Description, has_waited: bool) -> float:
    """Returns when to give up on a worker, which is later if Temporal itself may have been down."""
    info, now = found.info, time.time()
    heard = max(info.last_heartbeat_time.ToSeconds(), info.last_started_time.ToSeconds())
    lease, closed = info.heartbeat_timeout.ToSeconds(), info.close_time.ToMilliseconds() / 1000
    # One that waited hears of a timeout at once, unless it was cut off from Temporal too.
    known_at = now if has_waited else min(closed, now)
    is_timeout = found.outcome.failure.HasField("timeout_failure_info")
    is_silence = is_timeout and known_at <= heard + lease + _LATE_SECONDS
    return known_at + (_GRACE_SECONDS if is_silence else max(lease, _COMEBACK_SECONDS))
