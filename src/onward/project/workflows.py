"""Looking at a project's workflows as their files are now, the invalid ones too."""

import os
import time
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from onward.definitions.problems import Problem
from onward.definitions.workflows.inputs import Input, bind_inputs
from onward.definitions.workflows.listing import Listed, Listing
from onward.definitions.workflows.triggers import Trigger
from onward.engine.console_address import ConsoleAddress
from onward.engine.triggers.scheduler import next_ticks
from onward.engine.workspace import Workspace
from onward.project.explain import Forecast, explain
from onward.project.outline import Outline
from onward.project.paging import Page, page_of
from onward.project.views import View, moment

_TICKS = 5


@dataclass(frozen=True)
class WorkflowInput(View):
    name: str
    type: str
    required: bool
    default: Any
    description: str | None
    choices: tuple[Any, ...]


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
    timezone: str


class WorkflowDetail(NamedTuple):
    """A workflow with all that its file tells. An invalid one has no outline and no forecasts."""

    workflow: Workflow
    warnings: list[Problem]
    outline: Outline | None
    forecasts: list[Forecast]
    secrets: dict[str, bool]  # by each variable that its webhook names, whether the server has it
    address: str  # of the server, as those who send webhooks reach it


class Workflows:
    """Reads the server's listing of the workflows, which follows edits to their files."""

    def __init__(self, workspace: Workspace, address: ConsoleAddress) -> None:
        self._source = workspace.workflows
        self._address = address

    @cached_property
    def _listing(self) -> Listing:
        """Is read once, so that all the answers to one request agree."""
        return self._source.listing()

    def names(self) -> list[str]:
        return list(self._listing.by_name)

    def problems(self) -> list[Problem]:
        """Returns what is wrong in the workflow files, errors first."""
        return sorted(self._listing.problems, key=lambda problem: problem.severity != "error")

    def page(self, limit: int, cursor: int | None, ticks: int = _TICKS) -> Page[Workflow]:
        """Returns workflows, each with the next `ticks` ticks of its schedules."""
        page = page_of(list(self._listing.by_name.values()), limit, cursor)
        return page.map(lambda listed: workflow_view(listed, time.time(), ticks))

    def show(self, name: str) -> Workflow:
        return workflow_view(self._listing.find(name), time.time(), _TICKS)

    def detail(self, name: str) -> WorkflowDetail:
        listed, problems = self._listing.find(name), self._listing.problems
        return WorkflowDetail(
            workflow=self.show(name),
            warnings=[p for p in problems if p.file == listed.file and p.severity != "error"],
            outline=listed.plan.outline if listed.plan else None,
            forecasts=explain(listed.plan.definition) if listed.plan else [],
            secrets={key: bool(os.environ.get(key)) for key in listed.workflow.credentials},
            address=self._address.read(),
        )


def workflow_view(listed: Listed, now: float, ticks: int) -> Workflow:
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
        timezone=workflow.zone,
    )


def _input_view(name: str, declared: Input) -> WorkflowInput:
    default = None if declared.default is None else bind_inputs({name: declared}, {})[name]
    return WorkflowInput(
        name,
        declared.type,
        declared.must_be_given,
        default,
        declared.description,
        tuple(declared.choice_values),
    )


def _trigger_view(trigger: Trigger) -> WorkflowTrigger:
    zone, catch_up = (trigger.timezone, trigger.catch_up) if trigger.schedule else (None, None)
    return WorkflowTrigger(
        trigger.type, trigger.schedule, zone, catch_up, trigger.on_overlap, trigger.asset
    )
