"""What engines and workers ask of Temporal.

An attempt is the activity that has its id. An id is never used twice, so whoever takes one first
decides what it means: an engine that gives up on an attempt takes the id with a void.

An outage can make that activity time out under a healthy worker. The worker then goes on under a
sequel, which is the next id and runs nothing anew, unless an engine has voided that id first.
"""

import asyncio
import os
import socket
from datetime import timedelta
from typing import Any

from google.protobuf.duration_pb2 import Duration
from temporalio.api.common.v1 import ActivityType, Header, Payload, Payloads, RetryPolicy
from temporalio.api.enums.v1 import ActivityIdReusePolicy
from temporalio.api.failure.v1 import Failure
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice import v1 as api
from temporalio.service import RPCError, RPCStatusCode

from onward.runners.temporal.connection import Connection, Trouble

ATTEMPT, SEQUEL, VOID = "onward.attempt", "onward.sequel", "onward.void"
_TICKET = "onward-ticket"
_LONG_POLL_SECONDS = 70  # the server answers within 60
_UNLIMITED_SECONDS = 3650 * 86400  # Temporal needs a limit, but timeouts are the keeper's

Task = api.PollActivityTaskQueueResponse
Description = api.DescribeActivityExecutionResponse


class Rejected(Trouble):
    """Temporal will never take that request."""


def activity_id(attempt: str, sequel: int) -> str:
    return f"{attempt}+{sequel}" if sequel else attempt


def ticket_of(found: Description) -> str:
    return str(found.info.header.fields[_TICKET].data.decode())


def content_of(payloads: Payloads) -> bytes:
    return b"".join(payload.data for payload in payloads.payloads)


class Activities:
    """Each method is one try, and may raise Trouble. Each is safe to repeat."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._identity = f"{os.getpid()}@{socket.gethostname()}"

    async def start(
        self, id: str, ticket: str, queue: str, launch: bytes, lease: timedelta
    ) -> None:
        header = Header(fields={_TICKET: _payloads(ticket.encode()).payloads[0]})
        await self._take(
            id, ATTEMPT, queue, input=_payloads(launch), header=header, heartbeat_timeout=lease
        )

    async def start_sequel(self, id: str, lease: timedelta) -> str:
        """Returns its queue, which only its worker knows to ask."""
        queue = f"onward/{id}"
        await self._take(
            id, SEQUEL, queue, heartbeat_timeout=lease, schedule_to_start_timeout=lease
        )
        return queue

    async def void(self, id: str) -> None:
        await self._take(id, VOID, "onward/void", schedule_to_start_timeout=timedelta(seconds=1))

    async def describe(self, id: str) -> Description | None:
        request = api.DescribeActivityExecutionRequest(activity_id=id, include_outcome=True)
        try:
            found: Description = await self.connection.call("describe_activity_execution", request)
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return None
            raise _refusal(error) from None
        return found

    async def await_end(self, id: str) -> None:
        """Waits for an activity to end, but may return sooner."""
        request = api.PollActivityExecutionRequest(activity_id=id)
        try:
            await self._ask("poll_activity_execution", request, _LONG_POLL_SECONDS)
        except Trouble:  # a proxy may cut off a quiet poll; a true outage shows in the next call
            await asyncio.sleep(0.25)

    async def cancel(self, id: str) -> None:
        request = api.RequestCancelActivityExecutionRequest(
            activity_id=id, identity=self._identity, request_id="stop"
        )
        await self._ask("request_cancel_activity_execution", request)

    async def poll(self, queue: str, seconds: float = _LONG_POLL_SECONDS) -> Task | None:
        request = api.PollActivityTaskQueueRequest(
            task_queue=TaskQueue(name=queue), identity=self._identity
        )
        try:
            task: Task = await self.connection.call("poll_activity_task_queue", request, seconds)
        except RPCError as error:
            raise _refusal(error) from None
        return task if task.task_token else None

    async def heartbeat(self, task: Task, seconds: float) -> bool | None:
        """Tells whether it is to be stopped, or None if the activity is over."""
        request = api.RecordActivityTaskHeartbeatRequest(
            task_token=task.task_token, identity=self._identity
        )
        reply = await self._ask("record_activity_task_heartbeat", request, seconds)
        return reply and bool(reply.cancel_requested)

    async def complete(self, task: Task, result: bytes) -> bool:
        """Delivers a result. Returns False if the activity is over."""
        request = api.RespondActivityTaskCompletedRequest(
            task_token=task.task_token, result=_payloads(result), identity=self._identity
        )
        return await self._ask("respond_activity_task_completed", request) is not None

    async def fail(self, task: Task, message: str) -> None:
        request = api.RespondActivityTaskFailedRequest(
            task_token=task.task_token, failure=Failure(message=message), identity=self._identity
        )
        await self._ask("respond_activity_task_failed", request)

    async def _take(self, id: str, type: str, queue: str, **options: Any) -> None:
        request = api.StartActivityExecutionRequest(
            activity_id=id,
            activity_type=ActivityType(name=type),
            task_queue=TaskQueue(name=queue),
            identity=self._identity,
            request_id=os.urandom(16).hex(),
            retry_policy=RetryPolicy(maximum_attempts=1),
            id_reuse_policy=ActivityIdReusePolicy.ACTIVITY_ID_REUSE_POLICY_REJECT_DUPLICATE,
            start_to_close_timeout=Duration(seconds=_UNLIMITED_SECONDS),
            **options,
        )
        try:
            await self.connection.call("start_activity_execution", request)
        except RPCError as error:
            if error.status != RPCStatusCode.ALREADY_EXISTS:
                raise _refusal(error) from None

    async def _ask(self, method: str, request: Any, *seconds: float) -> Any:
        """Makes a request. Returns None if there is no such activity, or it is past that."""
        try:
            return await self.connection.call(method, request, *seconds)
        except RPCError as error:
            if error.status == RPCStatusCode.INVALID_ARGUMENT:
                raise _refusal(error) from None
            return None


def _refusal(error: RPCError) -> Trouble:
    kind = Rejected if error.status == RPCStatusCode.INVALID_ARGUMENT else Trouble
    return kind(f"Temporal refused a request ({error.message[:300]})")


def _payloads(content: bytes) -> Payloads:
    return Payloads(payloads=[Payload(metadata={"encoding": b"binary/plain"}, data=content)])
