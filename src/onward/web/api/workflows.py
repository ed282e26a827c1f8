"""Workflows, as their files are now."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fastapi import APIRouter, Request, Response

from onward.definitions.workflows.inputs import Input, bind_inputs
from onward.definitions.workflows.listing import Listed
from onward.definitions.workflows.triggers import Trigger
from onward.engine.triggers.scheduler import next_ticks
from onward.project.views import View, moment
from onward.web.api.replies import LIMIT, Cursor, Limit, page_of, paged, reply
from onward.web.auth import ApiViewer

router = APIRouter(tags=["workflows"])


@dataclass(frozen=True)
class WorkflowInput(View):
    name: str
    type: str
    required: bool
    default: Any
    description: str | None


@dataclass(frozen=True)
class WorkflowTrigger(View):
    type: str
    schedule: str | None
    timezone: str | None
    catch_up: str | None
    overlap: str
    asset: str | None


@dataclass(frozen=True)
class Workflow(View):
    name: str
    file: str
    description: str | None
    inputs: tuple[WorkflowInput, ...]
    triggers: tuple[WorkflowTrigger, ...]
    next_ticks: tuple[datetime, ...]
    errors: tuple[str, ...]


@dataclass(frozen=True)
class Problem(View):
    file: str
    line: int
    message: str
    severity: str


def workflow_view(listed: Listed, now: float, ticks: int = 5) -> Workflow:
    workflow = listed.workflow
    inputs = workflow.inputs if listed.plan else {}
    return Workflow(
        name=workflow.name,
        file=listed.file,
        description=workflow.description,
        inputs=tuple(_input_view(name, declared) for name, declared in inputs.items()),
        triggers=tuple(map(_trigger_view, workflow.triggers)),
        next_ticks=tuple(map(moment, next_ticks(listed, now, ticks) if listed.plan else ())),
        errors=tuple(map(str, listed.errors)),
    )


def _input_view(name: str, declared: Input) -> WorkflowInput:
    default = None if declared.default is None else bind_inputs({name: declared}, {})[name]
    return WorkflowInput(name, declared.type, declared.must_be_given, default, declared.description)


def _trigger_view(trigger: Trigger) -> WorkflowTrigger:
    zone, catch_up = (trigger.timezone, trigger.catch_up) if trigger.schedule else (None, None)
    return WorkflowTrigger(
        trigger.type, trigger.schedule, zone, catch_up, trigger.on_overlap, trigger.asset
    )


@router.get("/workflows", response_model=list[Workflow])
def list_workflows(
    request: Request, caller: ApiViewer, limit: Limit = LIMIT, cursor: Cursor = None
) -> Response:
    page = page_of(list(caller.workspace.workflows.get().by_name.values()), limit, cursor)
    return paged(request, page.map(lambda listed: workflow_view(listed, caller.services.now())))


@router.get("/workflows/{name}", response_model=Workflow)
def show_workflow(caller: ApiViewer, name: str) -> Response:
    return reply(workflow_view(caller.workspace.workflows.get().find(name), caller.services.now()))


@router.get("/problems", response_model=list[Problem])
def list_problems(caller: ApiViewer) -> Response:
    """What `onward validate` reports."""
    return reply([Problem(*problem) for problem in caller.project.validate()])
