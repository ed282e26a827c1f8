"""Looking at a project's workflows as their files are now, the invalid ones too."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from onward.definitions.durations import format_duration
from onward.definitions.inputs import described
from onward.definitions.problems import Problem
from onward.definitions.workflows.listing import Listed, Listing
from onward.definitions.workflows.triggers import Trigger
from onward.engine.console_address import ConsoleAddress
from onward.engine.submission import by_hand
from onward.engine.triggers.ticks import next_ticks
from onward.engine.workspace import Workspace
from onward.ledger.tables import Tables
from onward.project.explain import Forecast, explain
from onward.project.outline import Outline
from onward.project.paging import Page, page_of
from onward.project.rare_views import Pause, pause_view
from onward.project.views import View, WorkflowInput, input_views, moment
from onward.rules import records

_TICKS = 5


@dataclass(frozen=True)
class WorkflowTrigger(View):
    type: str
    schedule: str | None
    timezone: str | None
    catch_up: str | None
    overlap: str
    asset: str | None
    after: str | None = None
    status: tuple[str, ...] = ()
    expect_by: str | None = None


@dataclass(frozen=True)
class LastExecution(View):
    id: str
    status: str
    at: datetime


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
    concurrency: int | None = None
    pause: Pause | None = None
    timeout: str | None = None
    last_execution: LastExecution | None = None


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

    def __init__(self, workspace: Workspace, address: ConsoleAddress, ledger: Tables) -> None:
        self._ledger = ledger
        self._source = workspace.workflows
        self._address = address

    @cached_property
    def _listing(self) -> Listing:
        """The listing is read once, so that all the answers to one request agree."""
        return self._source.listing()

    @cached_property
    def _pauses(self) -> dict[str, records.Pause]:
        return self._ledger.pauses.current(time.time())

    def names(self) -> list[str]:
        return list(self._listing.by_name)

    def problems(self) -> list[Problem]:
        """Returns what is wrong in the workflow files, errors first."""
        return sorted(self._listing.problems, key=lambda problem: problem.severity != "error")

    def page(self, limit: int, cursor: int | None, ticks: int = _TICKS) -> Page[Workflow]:
        """Returns workflows, each with the next `ticks` ticks of its schedules."""
        page = page_of(self._listing.with_unread, limit, cursor)
        return page.map(lambda listed: self._view(listed, ticks))

    def all(self) -> list[Workflow]:
        return [self._view(listed, _TICKS) for listed in self._listing.with_unread]

    def show(self, name: str) -> Workflow:
        return self._view(self._listing.find(name), _TICKS)

    def detail(self, name: str) -> WorkflowDetail:
        listed, problems = self._listing.find(name), self._listing.problems
        return WorkflowDetail(
            workflow=self.show(name),
            warnings=[p for p in problems if p.file == listed.file and p.severity != "error"],
            outline=listed.plan.outline if listed.plan else None,
            forecasts=explain(listed.plan.definition, self._listing) if listed.plan else [],
            secrets={key: bool(os.environ.get(key)) for key in listed.workflow.credentials},
            address=self._address.read(),
        )

    def inputs_for(
        self, name: str, given: Mapping[str, Any], at: str | None, schedule: int | None
    ) -> dict[str, Any]:
        """Returns the inputs that a run would get now. Raises Refused as that run would."""
        plan = self._source.for_name(name).plan(name)
        return by_hand(plan, given, records.TriggerInfo("manual"), at, schedule).inputs

    def _view(self, listed: Listed, ticks: int) -> Workflow:
        view = workflow_view(listed, time.time(), ticks, self._pauses)
        newest = self._ledger.executions.newest(1, workflow=view.name).items
        last = (LastExecution(r.id, r.status.value, moment(r.created_at)) for r in newest)
        return replace(view, last_execution=next(last, None))


def workflow_view(
    listed: Listed, now: float, ticks: int, pauses: Mapping[str, records.Pause]
) -> Workflow:
    workflow, pause = listed.workflow, pauses.get(listed.workflow.name)
    if pause:
        now, ticks = (pause.until - 0.001, ticks) if pause.until else (now, 0)
    inputs = workflow.inputs if listed.plan else {}
    return Workflow(
        name=workflow.name,
        file=listed.file,
        description=workflow.description,
        inputs=input_views(described(inputs)),
        triggers=tuple(map(_trigger_view, workflow.triggers)),
        next_ticks=tuple(map(moment, next_ticks(listed, now, ticks) if listed.plan else ())),
        errors=tuple(map(str, listed.errors)),
        timezone=workflow.zone,
        concurrency=workflow.concurrency,
        pause=pause and pause_view(pause),
        timeout=format_duration(workflow.timeout) if workflow.timeout else None,
    )


def _trigger_view(trigger: Trigger) -> WorkflowTrigger:
    zone, catch_up = (trigger.timezone, trigger.catch_up) if trigger.schedule else (None, None)
    return WorkflowTrigger(
        trigger.type,
        trigger.schedule,
        zone,
        catch_up,
        trigger.on_overlap,
        trigger.asset,
        trigger.after,
        trigger.status if trigger.after else (),
        format_duration(trigger.expect_by) if trigger.expect_by else None,
    )
