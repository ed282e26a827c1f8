"""The connection to Temporal, and what to say when it fails."""

import asyncio
import math
import os
import re
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from temporalio.api.workflowservice.v1 import (
    DescribeActivityExecutionRequest,
    DescribeNamespaceRequest,
)
from temporalio.service import (
    ConnectConfig,
    PayloadLimitsConfig,
    RPCError,
    RPCStatusCode,
    ServiceClient,
    TLSConfig,
)

from onward.definitions.settings.temporal import Temporal
from onward.errors import OnwardError
from onward.runners.temporal.payloads import MAX_BYTES
from onward.runners.temporal.warning import warn

CALL_SECONDS = 10.0
_RETRY_SECONDS = 0.25
_DENIALS = (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)
_ANSWERS = (
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.ALREADY_EXISTS,
    RPCStatusCode.FAILED_PRECONDITION,
    RPCStatusCode.INVALID_ARGUMENT,
)

T = TypeVar("T")


class Trouble(OnwardError):
    """A request got no answer. It may have been carried out all the same."""


class Misconfigured(Trouble):
    """Waiting alone will not mend it."""


class Unsupported(Misconfigured):
    """The server lacks standalone activities, so the request was certainly not carried out."""


class Connection:
    def __init__(self, settings: Temporal, project: str) -> None:
        self.namespace = settings.namespace
        self.is_troubled = False
        self.troubled_at = -math.inf
        self._settings = settings
        self._project = Path(project)
        self._key = os.environ.get(settings.api_key_env or "", "").strip()
        self._has_connected = False
        self._client: ServiceClient | None = None
        self._opening: asyncio.Task[ServiceClient] | None = None

    async def open(self) -> ServiceClient:
        """Raises Trouble. All who ask at once share one try."""
        if self._client is None:
            if self._opening is None or self._opening.done():
                self._opening = asyncio.create_task(self._connect())
                self._opening.add_done_callback(lambda task: task.cancelled() or task.exception())
            self._client = await asyncio.shield(self._opening)
        return self._client

    async def call(self, method: str, request: Any, seconds: float = CALL_SECONDS) -> Any:
        """One try. Raises RPCError if the answer is no, and Trouble if there is none."""
        send = getattr((await self.open()).workflow_service, method)
        request.namespace = self.namespace
        try:
            return await send(request, timeout=timedelta(seconds=seconds))
        except RPCError as error:
            if error.status in _ANSWERS:
                raise
            if error.status in (RPCStatusCode.UNAVAILABLE, RPCStatusCode.UNIMPLEMENTED):
                self._client = None
            raise self._trouble(error) from None

    async def insist(self, ask: Callable[[], Awaitable[T]]) -> T:
        """Asks until there is an answer."""
        while True:
            try:
                answer = await ask()
            except Trouble as trouble:
                await self.sit_out(trouble)
            else:
                self.is_troubled = False
                return answer

    async def sit_out(self, trouble: Trouble) -> None:
        # One outage has many causes in turn: a broken connection, then a refused one.
        topic = None if isinstance(trouble, Misconfigured) else self._settings.address
        warn(f"{trouble}. Steps on queues wait until that clears.", topic)
        self.is_troubled, self.troubled_at = True, time.monotonic()
        await asyncio.sleep(_RETRY_SECONDS * (4 if isinstance(trouble, Misconfigured) else 1))

    async def _connect(self) -> ServiceClient:
        settings = self._settings
        if settings.api_key_env and not re.fullmatch(r"[!-~]+", self._key):
            fault = "holds characters that no key has" if self._key else "is not set"
            raise Misconfigured(f"temporal.apiKeyEnv: {settings.api_key_env} {fault}")
        config = ConnectConfig(
            settings.address,
            api_key=self._key or None,
            tls=settings.uses_tls and self._tls(),
            rpc_metadata={"temporal-namespace": self.namespace},
            payload_limits=PayloadLimitsConfig(payloads_warn_size=2 * MAX_BYTES),
        )
        try:
            async with asyncio.timeout(CALL_SECONDS):
                client = await ServiceClient.connect(config)
                await self._verify_namespace(client)
        except (RPCError, RuntimeError, ValueError, TimeoutError) as error:
            raise self._trouble(error) from None
        self._has_connected = True
        return client

    async def _verify_namespace(self, client: ServiceClient) -> None:
        """Raises unless it is there, with standalone activities. Then "not found" is about one."""
        service, name = client.workflow_service, self.namespace
        found = await service.describe_namespace(DescribeNamespaceRequest(namespace=name))
        if found.namespace_info.capabilities.standalone_activities:
            return
        try:  # "off" looks the same as "not reported"
            request = DescribeActivityExecutionRequest(namespace=name, activity_id="onward")
            await service.describe_activity_execution(request)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise

    def _tls(self) -> TLSConfig:
        settings = self._settings
        try:
            authority, certificate, key = (
                (self._project / Path(file).expanduser()).read_bytes() if file else None
                for file in (settings.ca_file, settings.cert_file, settings.key_file)
            )
        except OSError as error:
            message = f"temporal: cannot read {error.filename}: {error.strerror}"
            raise Misconfigured(message) from None
        return TLSConfig(authority, settings.server_name, certificate, key)

    def _trouble(self, error: Exception) -> Trouble:
        settings, status = self._settings, getattr(error, "status", None)
        server, cause = f"Temporal at {settings.address}", str(error) or "no answer in time"
        cause = cause.replace(self._key, "***") if self._key else cause
        if status in _DENIALS or re.search("Unauthenticated|PermissionDenied", cause):
            key = f"the key in {settings.api_key_env}" if self._key else "a client with no API key"
            return Misconfigured(f"{server} does not let {key} use '{self.namespace}'")
        if status == RPCStatusCode.NOT_FOUND:
            return Misconfigured(f"{server} has no namespace '{self.namespace}'")
        if status == RPCStatusCode.UNIMPLEMENTED:
            return Unsupported(
                f"{server} does not offer standalone activities in '{self.namespace}' "
                f"({cause[:200]}); it needs version 1.31 or later, with "
                "activity.enableStandalone set to true in its dynamic configuration"
            )
        if "InvalidContentType" in cause:
            return Misconfigured(f"{server} does not answer in TLS; if it has none, set tls: false")
        # The client wraps the cause in many layers, and quotes the innermost last.
        gist = [cause, *re.findall(r'(?:message|error): "([^"]+)"', cause)][-1]
        if invalid := re.search(r"InvalidCertificate\((\w+)", cause):
            gist = f"its certificate does not fit caFile and serverName: {invalid[1]}"
        over = " over TLS" if settings.uses_tls else " without TLS"
        if (self._has_connected and not invalid) or re.search("tcp connect error|dns error", cause):
            over = ""  # TLS is not the cause
        return Trouble(f"{server} cannot be reached{over} ({gist[:300]})")
