"""The project of a server, as commands use it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from onward.cli.remote.connection import Connection, looks, path_of
from onward.cli.remote.decoding import view_from
from onward.cli.remote.following import follow_backfill, follow_execution, read_logs
from onward.errors import Conflict
from onward.project.filters import filters_of, require_limit
from onward.project.rare_views import Backfill, Bulk, Pause, Pool, RetryPreview
from onward.project.text import Scalar
from onward.project.views import AuditEvent, Execution, LogChunk, Notification, moment

if TYPE_CHECKING:  # these load the engine
    from onward.cli.remote.assets import RemoteAssets
    from onward.project.workflows import Workflow

_LAST_SECOND = 2**37  # a time can be written up to here, and no execution is later


class RemoteProject:
    """Has the methods of `Project` that commands call, and returns the same views.

    Where that would drive an execution, this leaves it to the server, and follows it.
    """

    def __init__(
        self,
        server: Connection,
        on_progress: Callable[[Execution], None] | None = None,
        wait_for_approval: Callable[[], bool] | None = None,
    ) -> None:
        self._server = server
        self._on_progress = on_progress or (lambda _: None)
        self._waits_for_approval = wait_for_approval or (lambda: False)

    @property
    def assets(self) -> "RemoteAssets":
        from onward.cli.remote.assets import RemoteAssets

        return RemoteAssets(self._server)

    def show(self, id: str) -> Execution:
        return view_from(Execution, self._server.get(path_of("executions", id)))

    def list(self, *, limit: int | None = None, **filters: Any) -> Sequence[Execution]:
        query = _as_meant_here(filters, limit)
        return [view_from(Execution, one) for one in self._server.all("executions", query, limit)]

    def audit(self, **filters: str | None) -> Sequence[AuditEvent]:
        return [view_from(AuditEvent, one) for one in self._server.all("audit", filters)]

    def inbox(self) -> Sequence[Notification]:
        return [view_from(Notification, one) for one in self._server.all("inbox")]

    def logs(self, id: str, step: str | None = None, *, follow: bool = False) -> Iterator[LogChunk]:
        return read_logs(self._server, id, step, follow)

    def workflows(self) -> "Sequence[Workflow]":
        from onward.project.workflows import Workflow

        return [view_from(Workflow, one) for one in self._server.all("workflows")]

    def pools(self) -> Sequence[Pool]:
        return [view_from(Pool, one) for one in self._server.all("pools")]

    def run(
        self, workflow: str, inputs: Mapping[str, Scalar], *, detach: bool = False, **how: Any
    ) -> Execution:
        body = {"workflow": workflow, "inputs": _texts(inputs), "asText": True, **how}
        return self._taken_on(self._server.post("executions", body, key=_new_key()), detach)

    def backfill(
        self,
        workflow: str,
        start: str,
        end: str,
        *,
        concurrency: int,
        dry_run: bool,
        yes: bool,
        detach: bool,
        on_progress: Callable[[Backfill], None],
    ) -> Backfill:
        body = {"from": start, "to": end, "concurrency": concurrency, "dryRun": dry_run, "yes": yes}
        path = path_of("workflows", workflow)
        backfill = view_from(Backfill, self._server.post(f"{path}/backfill", body))
        if dry_run or detach:
            return backfill
        its_own = self._server.patiently(lambda: self._server.get(path))["concurrency"]
        places = min(concurrency, its_own or concurrency)
        return follow_backfill(self._server, backfill, places, on_progress)

    def pause(self, workflow: str, **how: str | None) -> Pause:
        return view_from(Pause, self._server.post(path_of("workflows", workflow, "pause"), how))

    def unpause(self, workflow: str) -> None:
        self._server.post(path_of("workflows", workflow, "unpause"))

    def preview_retry(
        self, id: str, *, start: str | None = None, latest: bool = False, new_key: bool = False
    ) -> RetryPreview:
        query = {"from": start, "latest": latest, "newKey": new_key}
        return view_from(RetryPreview, self._server.get(path_of("executions", id, "retry"), query))

    def retry(
        self, id: str, *, start: str | None, latest: bool, force: bool, new_key: bool, detach: bool
    ) -> Execution:
        retries = None
        for _ in looks():  # the route does not wait for a step that still runs
            if force or not self.preview_retry(id, start=start, latest=latest).waits_for:
                break
            retries = self._retries(id) if retries is None else retries
        if retries is not None and retries != self._retries(id):
            raise Conflict(f"execution {id} was retried by somebody else just now")
        body = {"from": start, "latest": latest, "force": force, "newKey": new_key}
        return self._request(id, "retry", body, detach)

    def _retries(self, id: str) -> int:
        return len(self.audit(execution=id, type="execution.retried"))

    def resolve(
        self, id: str, step: str, *, output: Any = ..., skip: bool = False, detach: bool = False
    ) -> Execution:
        body = {"step": step, "skip": skip} | ({} if output is ... else {"output": output})
        return self._request(id, "resolve", body, detach)

    def approve(
        self,
        id: str,
        step: str | None = None,
        *,
        comment: str | None = None,
        fields: Mapping[str, Scalar] | None = None,
        detach: bool = False,
    ) -> Execution:
        body = {"step": step, "comment": comment, "fields": _texts(fields or {}), "asText": True}
        return self._request(id, "approve", body, detach)

    def reject(
        self, id: str, step: str | None = None, *, comment: str | None = None, detach: bool = False
    ) -> Execution:
        return self._request(id, "reject", {"step": step, "comment": comment}, detach)

    def send(self, id: str, name: str, data: Any = None, *, key: str | None = None) -> Execution:
        body = {"name": name, "data": data, "key": key or _new_key()}
        path = path_of("executions", id, "events")
        return view_from(Execution, self._server.post(path, body, counts_once=True))

    def cancel(self, id: str, *, force: bool = False) -> Execution:
        path = path_of("executions", id, "cancel")
        return self._taken_on(self._server.post(path, query={"force": force}), detach=False)

    def dismiss(self, id: str, *, comment: str | None = None) -> Execution:
        return self._request(id, "dismiss", {"comment": comment}, detach=True)

    def bulk(
        self,
        action: str,
        *,
        limit: int | None = None,
        comment: str | None = None,
        yes: bool = False,
        detach: bool = False,
        **filters: Any,
    ) -> Bulk:
        """Ignores `detach`, since a bulk action is never followed where a server runs."""
        body = {"action": action, "comment": comment, "yes": yes, **_as_meant_here(filters, limit)}
        body |= {"limit": limit} if limit else {}
        return view_from(Bulk, self._server.post("executions/bulk", body))

    def _request(self, id: str, verb: str, body: Mapping[str, Any], detach: bool) -> Execution:
        return self._taken_on(self._server.post(path_of("executions", id, verb), body), detach)

    def _taken_on(self, reply: Any, detach: bool) -> Execution:
        execution = view_from(Execution, reply)
        if detach:
            return execution
        self._on_progress(execution)
        return follow_execution(
            self._server, execution, self._on_progress, self._waits_for_approval
        )


def _as_meant_here(given: Mapping[str, Any], limit: int | None) -> dict[str, Any]:
    """Gives each time an offset, since the API would take one without for UTC."""
    filters = filters_of(**given)
    require_limit(limit)
    span = {"since": _moment(filters.since, 0), "until": _moment(filters.until, 1)}
    times = {name: at and at.isoformat() for name, at in span.items()}
    return {**given, "status": filters.status, **times}


def _moment(seconds: float | None, margin: int) -> datetime | None:
    return None if seconds is None else moment(min(max(seconds, margin), _LAST_SECOND + margin))


def _texts(given: Mapping[str, Scalar]) -> dict[str, str]:
    return {name: value.text for name, value in given.items()}


def _new_key() -> str:
    return os.urandom(16).hex()
