"""The routes that describe workflows, as their files are now."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from onward.project.views import View
from onward.project.workflows import Workflow
from onward.web.api.replies import LIMIT, Cursor, Limit, paged, reply
from onward.web.auth import ApiViewer

router = APIRouter(tags=["workflows"])


@dataclass(frozen=True)
class Problem(View):
    file: str
    line: int
    message: str
    severity: str


@router.get("/workflows", response_model=list[Workflow])
def list_workflows(
    request: Request, caller: ApiViewer, limit: Limit = LIMIT, cursor: Cursor = None
) -> Response:
    return paged(request, caller.opened.workflows.page(limit, cursor))


@router.get("/workflows/{name}", response_model=Workflow)
def show_workflow(caller: ApiViewer, name: str) -> Response:
    return reply(caller.opened.workflows.show(name))


@router.get("/problems", response_model=list[Problem])
def list_problems(caller: ApiViewer) -> Response:
    """What `onward validate` reports."""
    return reply([Problem(*problem) for problem in caller.project.validate()])
