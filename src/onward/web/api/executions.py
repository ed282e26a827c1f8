"""Executions."""

import json
from typing import Annotated, Any, Literal, get_args

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from onward.core.attempts import attempt_name, step_folder
from onward.core.paths import artifacts_folder, execution_folder
from onward.engine.interventions import full_id
from onward.errors import Conflict, NotFound
from onward.project.reader import ExecutionReader
from onward.project.timeline import Moment, timeline_of
from onward.project.views import Execution, RetryPreview, execution_view
from onward.rules.executions.state import ExecutionState
from onward.rules.transitions import Status
from onward.rules.triggers import TriggerInfo
from onward.web.api.replies import BYTES, LIMIT, Body, Cursor, Key, Limit, page_of, paged, reply
from onward.web.auth import ApiOperator, ApiViewer, Caller
from onward.web.downloads import artifact_of, download, log_of

router = APIRouter(prefix="/executions", tags=["executions"])

Revision = Annotated[int, Field(ge=0)]
AttemptNumber = Annotated[
    int | None, Query(description="By default, the latest. -1 is the first question to `verify`.")
]
Trigger = Literal["manual", "api", "schedule", "webhook", "asset"]

TRIGGERS = get_args(Trigger)


class Run(Body):
    workflow: str = Field(max_length=1000)
    inputs: dict[str, Any] = Field(default_factory=dict)
    id: str | None = None
    at: str | None = None


class Retry(Body):
    start: str | None = Field(None, alias="from")
    latest: bool = False
    force: bool = False
    revision: Revision | None = None


class Resolve(Body):
    step: str
    output: Any = None
    skip: bool = False
    revision: Revision | None = None


class Answer(Body):
    step: str | None = None
    comment: str | None = Field(None, max_length=2000)
    revision: Revision | None = None


@router.get("", response_model=list[Execution])
def list_executions(
    request: Request,
    caller: ApiViewer,
    status: Status | None = None,
    workflow: str | None = None,
    trigger: Trigger | None = None,
    limit: Limit = LIMIT,
    cursor: Cursor = None,
) -> Response:
    """Newest first, without their steps."""
    newest = caller.services.ledger.executions.newest
    page = newest(limit, cursor, status=status, workflow=workflow, trigger=trigger)
    return paged(request, page.map(execution_view))


@router.post(
    "",
    status_code=202,
    response_model=Execution,
    responses={200: {"model": Execution, "description": "Its id or key exists"}},
)
def run_workflow(caller: ApiOperator, run: Run, idempotency_key: Key = None) -> Response:
    """Queues an execution."""
    cause = TriggerInfo("api", delivery=idempotency_key and f"api:{idempotency_key}")
    id, is_new = caller.start(run.workflow, run.inputs, cause, run.id, run.at)
    return reply(ExecutionReader(caller.services, id).read(), 202 if is_new else 200)


@router.get("/{id}", response_model=Execution)
def show_execution(caller: ApiViewer, id: str) -> Response:
    return reply(ExecutionReader(caller.services, full_id(caller.services, id)).read())


@router.get("/{id}/timeline", response_model=list[Moment])
def show_timeline(
    request: Request, caller: ApiViewer, id: str, limit: Limit = LIMIT, cursor: Cursor = None
) -> Response:
    """Its attempts and events, oldest first."""
    moments = timeline_of(caller.services, full_id(caller.services, id))
    return paged(request, page_of(moments, limit, cursor))


@router.get("/{id}/logs", response_class=Response, responses=BYTES)
def download_log(
    caller: ApiViewer,
    id: str,
    step: str,
    attempt: AttemptNumber = None,
    offset: Annotated[int, Query(ge=0, description="In bytes, to follow a log.")] = 0,
) -> Response:
    state = caller.services.ledger.load(id := full_id(caller.services, id))
    number = find_attempt(state, step, attempt)
    log = log_of(caller.services, state.record.uid, step, number)
    return download(log, f"{step_folder(step).replace('/', '-')}-{number}.log", offset)


def find_attempt(state: ExecutionState, path: str, wanted: int | None) -> int:
    step = state.step(state.plan.find(path))
    number = step.attempts if wanted is None else wanted
    if not (number and -step.questions <= number <= step.attempts):
        raise NotFound(f"step '{path}' has had no {attempt_name(1 if wanted is None else wanted)}")
    return number


@router.get("/{id}/artifacts", response_class=Response, responses=BYTES)
def download_artifact(
    caller: ApiViewer,
    id: str,
    step: str,
    file: Annotated[str, Query(description="As the step lists it, or within its folder.")],
) -> Response:
    state = caller.services.ledger.load(id := full_id(caller.services, id))
    for folder in (state.folder, execution_folder(caller.services.state_dir, state.record.uid)):
        file = file.removeprefix(f"{artifacts_folder(folder, step)}/")
    if file not in json.loads(state.step(node := state.plan.find(step)).artifacts):
        raise NotFound(f"step '{step}' has no artifact '{file}'")
    return download(artifact_of(caller.services, state, node, file), file.rpartition("/")[2])


@router.get("/{id}/retry", response_model=RetryPreview)
def preview_retry(
    caller: ApiViewer,
    id: str,
    start: Annotated[str | None, Query(alias="from")] = None,
    latest: bool = False,
) -> Response:
    """What a retry would keep and run."""
    return reply(caller.project.preview_retry(id, start=start, latest=latest))


@router.post("/{id}/retry", status_code=202, response_model=Execution)
def retry_execution(caller: ApiOperator, id: str, retry: Retry | None = None) -> Response:
    """With the `revision` of a preview, it is refused if the execution has changed since."""
    return reply(retry_at_once(caller, id, retry or Retry.model_validate({})), 202)


def retry_at_once(caller: Caller, id: str, retry: Retry) -> Execution:
    """A request cannot wait for a step to end, as the command does."""
    preview = caller.project.preview_retry(id, start=retry.start, latest=retry.latest)
    if preview.waits_for and not retry.force:
        raise Conflict(f"step '{preview.waits_for[0]}' still runs; wait for it, or force a stop")
    return caller.project.retry(id, **retry.model_dump(), detach=True)


@router.post("/{id}/resolve", status_code=202, response_model=Execution)
def resolve_step(caller: ApiOperator, id: str, resolve: Resolve) -> Response:
    """States that a step did have its effect or, with `skip`, gives it up."""
    return reply(
        caller.project.resolve(id, **resolve.model_dump(exclude_unset=True), detach=True), 202
    )


@router.post("/{id}/approve", status_code=202, response_model=Execution)
def approve_step(caller: ApiOperator, id: str, answer: Answer | None = None) -> Response:
    return reply(caller.project.approve(id, **dict(answer or {}), detach=True), 202)


@router.post("/{id}/reject", status_code=202, response_model=Execution)
def reject_step(caller: ApiOperator, id: str, answer: Answer | None = None) -> Response:
    return reply(caller.project.reject(id, **dict(answer or {}), detach=True), 202)


@router.post("/{id}/cancel", response_model=Execution)
def cancel_execution(caller: ApiOperator, id: str) -> Response:
    """Replies once its processes are gone. Its `finally` steps run after that."""
    return reply(caller.project.cancel(id, detach=True))
