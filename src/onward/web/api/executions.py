"""Executions."""

from datetime import UTC
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from onward.project.bulk import Action
from onward.project.filters import Trigger, filters_of
from onward.project.rare_views import Bulk, LogIndex, RetryPreview
from onward.project.retry import retry_at_once
from onward.project.start import MAX_BATCH, StartRequest, batch_of
from onward.project.text import Scalar
from onward.project.timeline import Moment
from onward.project.views import Execution, Status, Step, StepStatus, moment_or_none
from onward.web.api.replies import (
    BYTES,
    LIMIT,
    Body,
    Cursor,
    Key,
    Limit,
    download,
    paged,
    reply,
    with_plus,
)
from onward.web.auth import ApiOperator, ApiViewer

router = APIRouter(prefix="/executions", tags=["executions"])

Revision = Annotated[int, Field(ge=0)]
AttemptNumber = Annotated[
    int | None, Query(description="By default, the latest. -1 is the first question to `verify`.")
]
WithSteps = Annotated[bool, Query(description="If false, the reply leaves out the steps.")]
NewKey = Annotated[bool, Query(alias="newKey")]
Force = Annotated[bool, Query(description="Also free the places of its steps on lost hosts.")]
Spare = Annotated[bool, Query(alias="spareCleanUp", description="Refuse to stop a clean-up.")]
ChangedSince = Annotated[
    int | None,
    Query(alias="changedSince", ge=0, le=2**53, description="Only steps changed since a revision."),
]
AsText = Annotated[bool, Field(description="Read each string as the command reads `--input`.")]
When = Annotated[str | None, Query(description="A time, a whole day, or a duration before now.")]


class Run(Body):
    workflow: str = Field(max_length=1000)
    inputs: dict[str, Any] = Field(default_factory=dict)
    id: str | None = None
    at: str | None = None
    schedule: int | None = None


class SingleRun(Run):
    as_text: AsText = False


class Batch(Body):
    executions: list[Run] = Field(max_length=MAX_BATCH)


class Retry(Body):
    start: str | None = Field(None, alias="from")
    latest: bool = False
    force: bool = False
    new_key: bool = False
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


class Approval(Answer):
    fields: dict[str, Any] | None = None
    as_text: AsText = False


class Dismissal(Body):
    comment: str | None = Field(None, max_length=2000)
    revision: Revision | None = None


class BulkRequest(Body):
    action: Action
    status: str | None = None
    workflow: str | None = None
    trigger: Trigger | None = None
    since: str | None = None
    until: str | None = None
    search: str | None = None
    limit: int = Field(MAX_BATCH, ge=1, le=MAX_BATCH)
    revisions: dict[str, Revision] | None = Field(None, max_length=MAX_BATCH)
    comment: str | None = Field(None, max_length=2000)
    yes: bool = False


class Event(Body):
    name: str
    data: Any = None
    key: str | None = Field(None, description="In place of an Idempotency-Key.")


@router.get("", response_model=list[Execution])
def list_executions(
    request: Request,
    caller: ApiViewer,
    status: Status | None = None,
    workflow: str | None = None,
    trigger: Trigger | None = None,
    since: When = None,
    until: When = None,
    search: Annotated[str | None, Query(description="Words of its id, key or inputs.")] = None,
    limit: Limit = LIMIT,
    cursor: Cursor = None,
) -> Response:
    """Newest first, without their steps. Times are in UTC unless they have an offset."""
    filters = filters_of(status, workflow, trigger, with_plus(since), with_plus(until), search, UTC)
    return paged(request, caller.opened.executions.page(limit, cursor, **filters._asdict()))


@router.post(
    "",
    status_code=202,
    response_model=Execution,
    responses={200: {"model": Execution, "description": "Its id or key exists"}},
)
def run_workflow(caller: ApiOperator, run: SingleRun, idempotency_key: Key = None) -> Response:
    """Queues an execution."""
    wanted = StartRequest(**_arguments(run, "inputs"), trigger="api", delivery=idempotency_key)
    execution, is_new = caller.start(wanted)
    return reply(execution, 202 if is_new else 200)


@router.post(
    "/batch",
    status_code=202,
    response_model=list[Execution],
    responses={200: {"model": list[Execution], "description": "None of them is new"}},
)
def run_workflows(caller: ApiOperator, batch: Batch, idempotency_key: Key = None) -> Response:
    """Queues many executions in one commit, or none if one is refused."""
    like = StartRequest("", {}, trigger="api", delivery=idempotency_key)
    started = caller.start_many(batch_of(map(dict, batch.executions), like))
    status = 202 if any(one.is_new for one in started) else 200
    return reply([one.execution for one in started], status)


@router.post("/bulk", response_model=Bulk)
def act_on_many(caller: ApiOperator, wanted: BulkRequest) -> Response:
    """Says what the action would do to all that match, and does it with `yes`."""
    span = filters_of(since=wanted.since, until=wanted.until, zone=UTC)
    given: dict[str, Any] = dict(wanted)
    given |= {"since": moment_or_none(span.since), "until": moment_or_none(span.until)}
    return reply(caller.project.bulk(**given, detach=True))


@router.get("/{id}", response_model=Execution)
def show_execution(
    caller: ApiViewer, id: str, steps: WithSteps = True, changed_since: ChangedSince = None
) -> Response:
    executions = caller.opened.executions
    if steps and changed_since is not None:
        return reply(executions.changes(id, changed_since))
    return reply(executions.show(id) if steps else executions.without_steps(id))


@router.get("/{id}/steps", response_model=list[Step])
def list_steps(
    request: Request,
    caller: ApiViewer,
    id: str,
    parent: Annotated[str | None, Query(description="A loop, a module or a flow.")] = None,
    status: StepStatus | None = None,
    limit: Limit = LIMIT,
    cursor: Cursor = None,
) -> Response:
    """The workflow's own steps or, with `parent`, those directly inside that step, in order."""
    return paged(request, caller.opened.executions.steps(id, parent, status, limit, cursor))


@router.get("/{id}/timeline", response_model=list[Moment])
def show_timeline(
    request: Request, caller: ApiViewer, id: str, limit: Limit = LIMIT, cursor: Cursor = None
) -> Response:
    """Its attempts and events, oldest first."""
    return paged(request, caller.opened.executions.timeline(id, limit, cursor))


@router.get("/{id}/logs", response_class=Response, responses=BYTES)
def download_log(
    caller: ApiViewer,
    id: str,
    step: str,
    attempt: AttemptNumber = None,
    offset: Annotated[int, Query(ge=0, description="In bytes, to follow a log.")] = 0,
) -> Response:
    log = caller.opened.downloads.log(id, step, attempt)
    return download(log.open(), log.file_name, offset)


@router.get("/{id}/log-index", response_model=LogIndex)
def list_logs(caller: ApiViewer, id: str, step: str | None = None) -> Response:
    """The logs that it has so far, oldest first. With `step`, those of that step or inside it."""
    return reply(caller.opened.log_index(id, step))


@router.get("/{id}/artifacts", response_class=Response, responses=BYTES)
def download_artifact(
    request: Request,
    caller: ApiViewer,
    id: str,
    step: str,
    file: Annotated[str, Query(description="As the step lists it, or within its folder.")],
) -> Response:
    query = request.scope["query_string"].decode("latin-1")
    file = dict(parse_qsl(query, errors="surrogateescape")).get("file", file)  # it may be any bytes
    return download(caller.opened.downloads.artifact(id, step, file), file.rpartition("/")[2])


@router.get("/{id}/retry", response_model=RetryPreview)
def preview_retry(
    caller: ApiViewer,
    id: str,
    start: Annotated[str | None, Query(alias="from")] = None,
    latest: bool = False,
    new_key: NewKey = False,
) -> Response:
    """What a retry would keep and run."""
    return reply(caller.project.preview_retry(id, start=start, latest=latest, new_key=new_key))


@router.post("/{id}/retry", status_code=202, response_model=Execution)
def retry_execution(
    caller: ApiOperator, id: str, retry: Retry | None = None, steps: WithSteps = True
) -> Response:
    """With the `revision` of a preview, it is refused if the execution has changed since."""
    wanted = (retry or Retry.model_validate({})).model_dump()
    return reply(retry_at_once(caller.acting(with_steps=steps), id, **wanted), 202)


@router.post("/{id}/resolve", status_code=202, response_model=Execution)
def resolve_step(
    caller: ApiOperator, id: str, resolve: Resolve, steps: WithSteps = True
) -> Response:
    """States that a step did have its effect, or gives it up, or corrects what a person gave."""
    return reply(
        caller.acting(with_steps=steps).resolve(
            id, **resolve.model_dump(exclude_unset=True), detach=True
        ),
        202,
    )


@router.post("/{id}/approve", status_code=202, response_model=Execution)
def approve_step(
    caller: ApiOperator, id: str, answer: Approval | None = None, steps: WithSteps = True
) -> Response:
    given = _arguments(answer, "fields") if answer else {}
    return reply(caller.acting(with_steps=steps).approve(id, **given, detach=True), 202)


@router.post("/{id}/reject", status_code=202, response_model=Execution)
def reject_step(
    caller: ApiOperator, id: str, answer: Answer | None = None, steps: WithSteps = True
) -> Response:
    return reply(caller.acting(with_steps=steps).reject(id, **dict(answer or {}), detach=True), 202)


@router.post("/{id}/events", status_code=202, response_model=Execution)
def send_event(
    caller: ApiOperator, id: str, event: Event, idempotency_key: Key = None, steps: WithSteps = True
) -> Response:
    """Sends an event, for a step to take now or later. A repeated key counts once."""
    project, key = caller.acting(with_steps=steps), event.key or idempotency_key
    return reply(project.send(id, event.name, event.data, key=key), 202)


@router.post("/{id}/cancel", response_model=Execution)
def cancel_execution(
    caller: ApiOperator,
    id: str,
    force: Force = False,
    spare: Spare = False,
    steps: WithSteps = True,
) -> Response:
    """Replies once its processes are gone. Its undos and `finally` steps run after that."""
    project = caller.acting(with_steps=steps)
    return reply(project.cancel(id, force=force, spare_clean_up=spare, detach=True))


@router.post("/{id}/dismiss", response_model=Execution)
def dismiss_execution(
    caller: ApiOperator, id: str, dismissal: Dismissal | None = None, steps: WithSteps = True
) -> Response:
    """Takes it off the list of what needs a person. Its status stays."""
    return reply(caller.acting(with_steps=steps).dismiss(id, **dict(dismissal or {})))


def _arguments(body: SingleRun | Approval, values: str) -> dict[str, Any]:
    """With `asText`, each string among the values is left for its declaration to read."""
    given = dict(body)
    if given.pop("as_text") and (typed := given[values]):
        given[values] = {k: Scalar(v) if isinstance(v, str) else v for k, v in typed.items()}
    return given
