"""Looking at executions: a list of them by pages, or one with all that is known of it."""

from functools import partial
from typing import Literal

from onward.core.attempts import AttemptNumber, Kind
from onward.core.paths import artifacts_folder
from onward.ledger.ledger import Ledger
from onward.ledger.sql import Page
from onward.project.downloads import Downloads, Log
from onward.project.outline import Outline
from onward.project.reader import ExecutionReader
from onward.project.timeline import Moment, timeline_of
from onward.project.views import Execution, Step, execution_view

Trigger = Literal["manual", "api", "schedule", "webhook", "asset"]


class ExecutionDetail:
    """An execution with its outline and its timeline, all as they were at one moment."""

    def __init__(self, ledger: Ledger, downloads: Downloads, id: str) -> None:
        with ledger.transaction(writes=False):
            reader = ExecutionReader(ledger, id := ledger.full_id(id))
            self.execution = reader.read()
            self.timeline = timeline_of(ledger, id)
            record = ledger.executions.get(id)
        assert record
        self.outline = Outline(reader.plan)
        self.outline_without_items = Outline(ledger.plan(record.definition))
        self._folder = ledger.folder_of(record.uid)
        self._read_log = partial(downloads.read_log, record.uid)

    def artifact_names(self, step: Step) -> list[str]:
        """Returns the paths of a step's artifacts within its own folder."""
        folder = artifacts_folder(self._folder, step.id)
        return [path.removeprefix(f"{folder}/") for path in step.artifacts]

    def latest_log(self, step: Step) -> Log:
        number = AttemptNumber(Kind.ATTEMPT, step.attempts)
        read = partial(self._read_log, step.id, number)
        return Log(self.execution, step.id, number, step.attempts, read)


class Executions:
    """Reads executions, and changes none. An `id` may be a unique prefix."""

    def __init__(self, ledger: Ledger, downloads: Downloads) -> None:
        self._ledger = ledger
        self._downloads = downloads

    def page(
        self,
        limit: int,
        cursor: int | None = None,
        *,
        status: str | None = None,
        workflow: str | None = None,
        trigger: str | None = None,
    ) -> Page[Execution]:
        """Returns executions, newest first and without their steps."""
        newest = self._ledger.executions.newest
        page = newest(limit, cursor, status=status, workflow=workflow, trigger=trigger)
        return page.map(execution_view)

    def full_id(self, id: str) -> str:
        return self._ledger.full_id(id)

    def show(self, id: str) -> Execution:
        return ExecutionReader(self._ledger, self.full_id(id)).read()

    def detail(self, id: str) -> ExecutionDetail:
        return ExecutionDetail(self._ledger, self._downloads, id)

    def timeline(self, id: str) -> list[Moment]:
        return timeline_of(self._ledger, self.full_id(id))

    def outline(self, id: str) -> Outline:
        return Outline(self._ledger.load(self.full_id(id)).plan)
