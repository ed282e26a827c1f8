"""`Project` is the Python API. The command line and the server act through it."""

import getpass
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from onward.core.outputs import encode_output
from onward.definitions.problems import Problem
from onward.definitions.times import Time
from onward.definitions.workflows.live_catalog import workflows_of
from onward.engine import submission
from onward.engine.console_address import DEFAULT_PORT
from onward.engine.interventions import Rule
from onward.engine.ledger_setup import copy_to_postgres, require_sqlite
from onward.engine.services import Services
from onward.engine.workspace import Workspace
from onward.errors import Refused, did_you_mean
from onward.ledger.tables import Tables
from onward.project.filters import Filters, When, filters_of, require_limit
from onward.project.foreground import drive, recover, verify_workers
from onward.project.reader import Detail, ExecutionReader
from onward.project.start import StartRequest, batch_of, drive_execution, queue_executions
from onward.project.viewer import Viewer
from onward.project.views import AuditEvent, Execution, LogChunk
from onward.rules.executions import answers, resolution
from onward.rules.executions.template_scope import MAX_KEY_CHARACTERS
from onward.rules.records import TriggerInfo
from onward.rules.transitions import FINISHED
from onward.runners.keeper_process import EarlyKeeper

if TYPE_CHECKING:  # what `run` does not need is imported where it is used
    from onward.project.assets import Assets
    from onward.project.explain import Forecast
    from onward.project.rare_views import Backfill, Bulk, Pause, Pool, Rehearsal, RetryPreview
    from onward.project.workflows import Workflow

__all__ = ["DEFAULT_PORT", "Project", "has_server", "lean_project", "login_name"]


class Project(Viewer):
    """A project is a folder of workflows and assets, with the ledger that records their executions.

    It keeps its connection and its parsed files between calls, and each call sees every edit.
    Threads may share it. It needs no closing, unless the ledger's files are to be copied by hand.

    Methods that drive an execution return when it ends or waits for a person, however it ends; with
    `detach` they return once the request is committed. An `id` may be a unique prefix.
    With the `revision` that was read, a request is refused if what it is about has changed since.

    `on_progress` gets the execution about ten times a second while it is driven or followed.
    While `wait_for_approval` returns true, an execution that awaits approval is waited for.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] = ".",
        *,
        actor: str | None = None,
        on_progress: Callable[[Execution], None] | None = None,
        wait_for_approval: Callable[[], bool] | None = None,
        _detail: Detail = Detail.WHOLE,
    ) -> None:
        super().__init__(folder, _detail)
        self._workspace = folder if isinstance(folder, Workspace) else Workspace(folder)
        self._open = self._workspace.open
        self._actor = actor or login_name()
        self._drive = partial(
            drive,
            actor=self._actor,
            detail=_detail,
            on_progress=on_progress,
            waits_for_approval=wait_for_approval or (lambda: False),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes its connections to the ledger. A later call opens one again."""
        self._workspace.close()

    @cached_property
    def assets(self) -> "Assets":
        from onward.project.assets import Assets

        return Assets(self._workspace, self._actor)

    def validate(self, files: Iterable[str | os.PathLike[str]] = ()) -> Sequence[Problem]:
        """Returns every error and warning in these files and their modules, or in the project."""
        from onward.project.validate import find_problems

        paths = [submission.find_file(self.folder, os.fspath(file)) for file in files]
        return find_problems(self._workspace, paths)

    def explain(self, workflow: str | os.PathLike[str]) -> "Sequence[Forecast]":
        """Tells what a crash in each step would lead to. Nothing runs."""
        from onward.project.explain import explain

        plan, _ = submission.find_plan(self.folder, os.fspath(workflow))
        return explain(plan.definition, workflows_of(self.folder).now().listing)

    def drill(
        self,
        workflow: str | os.PathLike[str],
        inputs: Mapping[str, Any] | None = None,
        *,
        at: Time | None = None,
        allow: Collection[str] = (),
        stubs: Mapping[str, Any] | None = None,
    ) -> "Iterator[Rehearsal]":
        """Really runs the workflow and kills it, again and again, as the result is iterated."""
        from onward.project.drill.drill import Drill

        target, given = os.fspath(workflow), inputs or {}
        wanted = submission.prepare(self.folder, target, given, TriggerInfo("manual"), at)
        outputs = {step: _output_text(output) for step, output in (stubs or {}).items()}
        return Drill(self.folder, wanted, allow, outputs).rehearsals()

    def run(
        self,
        workflow: str | os.PathLike[str] | Callable[..., Any],
        inputs: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        at: Time | None = None,
        schedule: int | None = None,
        detach: bool = False,
    ) -> Execution:
        """Runs a workflow, by name or file, or a flow. An id or key that exists starts nothing new.

        With `at`, it stands in for that tick of its first schedule, or of the one with that number.
        """
        request = StartRequest("", inputs or {}, id, at, may_name_file=True, schedule=schedule)
        if callable(workflow):
            from onward.project.functions import flow_run

            flow = flow_run(workflow, request.inputs, self.folder)
            name = flow.plan.workflow.name
            request = request._replace(workflow=name, inputs=flow.inputs, flow=flow)
        else:
            request = request._replace(workflow=os.fspath(workflow))
        if detach:
            return self._queue([request])[0]
        driver = partial(self._drive, defers_to_server=False)
        with EarlyKeeper(self.folder):
            return drive_execution(self._workspace, request, self._actor, driver)

    def run_many(self, runs: Iterable[Mapping[str, Any]]) -> Sequence[Execution]:
        """Queues up to 1,000 executions for a server in one commit, or none if one is refused.

        Each mapping has a `workflow`, and may have `inputs`, `id`, `at` and `schedule`.
        """
        return self._queue(batch_of(runs, StartRequest("", {}, may_name_file=True)))

    def backfill(
        self,
        workflow: str,
        start: Time | date,
        end: Time | date,
        *,
        concurrency: int = 1,
        dry_run: bool = False,
        yes: bool = False,
        detach: bool = False,
        on_progress: "Callable[[Backfill], None] | None" = None,
    ) -> "Backfill":
        """Runs each tick from `start` to `end`, both included, that has had no execution.

        A date is that whole day. Ticks from before the ledger's record of them need `yes`.
        """
        from onward.project import backfill

        plan = self._workspace.workflows.plan(workflow)
        request = backfill.BackfillRequest(plan, start, end, concurrency, self._actor)
        ticks = backfill.ticks_of(request, time.time())
        with self._open(create=not dry_run) as services:
            if dry_run:
                return backfill.preview(services.ledger, request, ticks, services.clock.now())
            if not detach:
                services.verify_workers(are_needed=bool(plan.step_on_queue))
            queued = backfill.queue(services, request, ticks, yes)
            return queued if detach else backfill.drive(services, queued, on_progress)

    def pause(
        self, workflow: str, *, reason: str | None = None, until: Time | None = None
    ) -> "Pause":
        """Skips its ticks and holds what its other triggers start. `until` may be a duration."""
        from onward.project import pausing
        from onward.project.rare_views import pause_view

        named = self._workspace.workflows.for_name(workflow).listed(workflow).workflow
        with self._open(create=True) as services:
            now = services.clock.now()
            return pause_view(
                pausing.pause(services.ledger, named, reason, until, self._actor, now)
            )

    def unpause(self, workflow: str) -> None:
        from onward.project import pausing

        with self._open() as services:
            if workflow not in services.ledger.pauses.current(now := services.clock.now()):
                self._workspace.workflows.for_name(workflow).listed(workflow)  # it may be misspelt
            pausing.unpause(services.ledger, workflow, self._actor, now)

    def workflows(self) -> "Sequence[Workflow]":
        """Returns each workflow, with its triggers, pause, latest execution and next ticks."""
        from onward.project.workflows import Workflows

        with self._open() as services:
            return Workflows(self._workspace, services.address, services.ledger).all()

    def pools(self) -> "Sequence[Pool]":
        from onward.project.pools import read_pools

        with self._open() as services:
            return read_pools(services.ledger, services.settings.pools)

    def recover(self, on_event: Callable[[AuditEvent], None] | None = None) -> Sequence[Execution]:
        """Decides on each interrupted execution, and drives those that resume."""
        with self._open(record_orphans=False) as services:
            return recover(services, on_event, self._detail)

    def serve(
        self,
        *,
        host: str = "127.0.0.1",
        port: int = DEFAULT_PORT,
        on_event: Callable[[AuditEvent], None] | None = None,
        on_start: Callable[[str, str | None], None] | None = None,
    ) -> None:
        """Recovers, runs the queue, triggers and assets, and serves the console, until a signal.

        `on_start` gets the console's address, and a link that signs in if no administrator can.
        """
        from onward.project.server import serve
        from onward.web.listener import listening

        settings = self._workspace.settings
        pinned = settings.location.pinned(self.folder)._asdict()
        workspace = Workspace(self.folder, settings.model_copy(update=pinned))
        serve(workspace, listening(host, port), on_event, on_start)

    def work(self, *queues: str, on_news: Callable[[str], None] | None = None) -> None:
        """Runs the steps that engines put on these queues, until a signal."""
        from onward.engine.worker import work

        tell = on_news or (lambda _: None)
        work(self.folder, self._workspace.settings, dict.fromkeys(queues), tell)

    def retry(
        self,
        id: str,
        *,
        start: str | None = None,
        latest: bool = False,
        force: bool = False,
        new_key: bool = False,
        revision: int | None = None,
        detach: bool = False,
    ) -> Execution:
        """Runs again the steps that stopped short, idempotent or not, and all from `start` on."""
        with self._open() as services:
            id = services.ledger.full_id(id)
            state = services.ledger.load(id)
            plan = services.fact_finder().latest_plan(state) if latest else None
            if not detach:
                verify_workers(services, [id], plan or (state.plan if start else None))
            services.interventions.retry(
                id, start, plan, self._actor, force=force, revision=revision, new_key=new_key
            )
            return self._take_on(services, lambda _: id, detach)

    def preview_retry(
        self, id: str, *, start: str | None = None, latest: bool = False, new_key: bool = False
    ) -> "RetryPreview":
        from onward.project.retry_preview import preview_retry

        with self._open() as services:
            id = services.ledger.full_id(id)
            return preview_retry(services, id, start=start, latest=latest, new_key=new_key)

    def resolve(
        self,
        id: str,
        step: str,
        *,
        output: Any = ...,
        skip: bool = False,
        revision: int | None = None,
        detach: bool = False,
    ) -> Execution:
        """States that a step's effect did happen or, with `skip`, gives it up; then goes on.

        Of a step that a person has resolved, it only corrects the output.
        """
        if skip and output is not ...:
            raise Refused("a step that is skipped has no output; give one or the other")
        text = None if output is ... else _output_text(output)
        rule = partial(resolution.resolve, path=step, output=text, skip=skip)
        return self._decide_step(id, step, rule, revision, detach)

    def approve(
        self,
        id: str,
        step: str | None = None,
        *,
        comment: str | None = None,
        fields: Mapping[str, Any] | None = None,
        revision: int | None = None,
        detach: bool = False,
    ) -> Execution:
        rule = partial(answers.answer, path=step, approved=True, comment=comment, fields=fields)
        return self._decide_step(id, step, rule, revision, detach)

    def reject(
        self,
        id: str,
        step: str | None = None,
        *,
        comment: str | None = None,
        revision: int | None = None,
        detach: bool = False,
    ) -> Execution:
        rule = partial(answers.answer, path=step, approved=False, comment=comment)
        return self._decide_step(id, step, rule, revision, detach, goes_on=False)

    def send(self, id: str, name: str, data: Any = None, *, key: str | None = None) -> Execution:
        """Sends an event, for a step to take now or later. A `key` that came before sends none."""
        from onward.definitions.steps.event import validate_event_name

        text = _output_text(data, "data")
        if key is not None and len(key) > MAX_KEY_CHARACTERS:
            raise Refused(f"the key is over the limit of {MAX_KEY_CHARACTERS} characters")
        with self._open() as services:
            id = services.ledger.full_id(id)
            services.interventions.send(id, validate_event_name(name), text, key, self._actor)
            return ExecutionReader(services.ledger, id, self._detail).read()

    def cancel(
        self, id: str, *, force: bool = False, spare_clean_up: bool = False, detach: bool = False
    ) -> Execution:
        """Stops the execution, waits for its processes, and runs its undos and `finally` steps.

        With `force`, its steps that may still run on a lost host give up their places in pools.
        Once those have begun, a cancel stops them or, with `spare_clean_up`, is refused.
        """
        with self._open() as services:
            id = services.ledger.full_id(id)
            services.interventions.cancel(
                id, self._actor, force=force, spare_clean_up=spare_clean_up
            )
            execution = ExecutionReader(services.ledger, id, self._detail).read()
            if execution.status in FINISHED or services.ledger.is_behind_or_held():
                return execution
            return self._take_on(services, lambda _: id, detach)

    def dismiss(
        self, id: str, *, comment: str | None = None, revision: int | None = None
    ) -> Execution:
        """Takes an execution that stopped short off the list of what needs a person."""
        with self._open() as services:
            id = services.ledger.full_id(id)
            services.interventions.dismiss(id, comment, self._actor, revision)
            return ExecutionReader(services.ledger, id, self._detail).read()

    def bulk(
        self,
        action: Literal["retry", "cancel", "dismiss"],
        *,
        status: str | None = None,
        workflow: str | None = None,
        trigger: str | None = None,
        since: When | None = None,
        until: When | None = None,
        search: str | None = None,
        limit: int | None = None,
        revisions: Mapping[str, int] | None = None,
        comment: str | None = None,
        yes: bool = False,
        detach: bool = False,
    ) -> "Bulk":
        """Says what the action would do to all that match `list`'s filters, and with `yes` does it.

        In place of filters, `revisions` names the executions, each as a preview showed it.
        A retry leaves out every execution in which it would repeat a step in doubt.
        """
        from onward.project import bulk

        if action not in bulk.STATUSES:
            raise Refused(f"unknown action '{action}'{did_you_mean(action, bulk.STATUSES)}")
        filters = filters_of(status, workflow, trigger, since, until, search)
        require_limit(limit)
        if revisions is not None and filters != Filters():
            raise Refused("give either filters or revisions")
        with self._open() as services:
            found = (
                bulk.preview(services, action, filters, limit)
                if revisions is None
                else bulk.preview_of(services, action, revisions)
            )
            return bulk.act(services, found, comment, self._actor, detach=detach) if yes else found

    def logs(self, id: str, step: str | None = None, *, follow: bool = False) -> Iterator[LogChunk]:
        """Yields what each attempt printed, oldest first. A module's path gives all its steps."""
        from onward.project.logs import read_logs

        with self._open() as services:
            yield from read_logs(services, services.ledger.full_id(id), step, follow)

    def prune(self, *, older_than: str | None = None, dry_run: bool = False) -> Sequence[str]:
        """Removes executions that ended longer ago than that, or than the setting `retention`."""
        from onward.project import ledger_care

        return ledger_care.prune(self._workspace, older_than, self._actor, dry_run=dry_run)

    def backup(self, file: str | os.PathLike[str]) -> None:
        """Copies the ledger, which may be in use, to a new file."""
        from onward.engine.backup import back_up

        with self._open() as services:
            target = Path(os.path.abspath(file))
            back_up(services.ledger, self.folder, target, self._actor, services.clock.now())

    def restore(self, file: str | os.PathLike[str]) -> Path | None:
        """Puts a backup in the ledger's place, and returns where the ledger before it is kept.

        Nothing starts after that until `confirm_ledger`.
        """
        from onward.project import ledger_care

        return ledger_care.restore(self._workspace, Path(os.path.abspath(file)), self._actor)

    def confirm_ledger(self) -> Sequence[str]:
        """Accepts a ledger that has gone back in time. Returns the executions now in doubt."""
        from onward.project import ledger_care

        return ledger_care.confirm(self._workspace, self._actor)

    def reset_clock(self) -> None:
        """Lets schedules and assets go on from now, after the clock was ahead and was set back."""
        from onward.engine import time_repairs

        with self._open() as services:
            time_repairs.reset_clock(services.ledger, self._actor, services.clock.now())

    def create_ledger(self) -> str:
        """Makes any missing ledger, even under `requireExistingLedger`, and returns its name."""
        settings = self._workspace.settings.model_copy(update={"require_existing_ledger": False})
        with Workspace(self.folder, settings).open(create=True, record_orphans=False) as services:
            return services.ledger.database.name

    def copy_ledger(self, url: str) -> str:
        """Copies the SQLite ledger into PostgreSQL. Returns the name of the copy."""
        require_sqlite(self._workspace.settings)
        with self._open() as services:
            return copy_to_postgres(
                services.ledger,
                services.engines,
                self.folder,
                url,
                services.settings.lease_duration,
            )

    @contextmanager
    def _reading(self) -> Iterator[Tables]:
        with self._workspace.reading() as ledger:
            yield ledger

    def _queue(self, requests: Sequence[StartRequest]) -> Sequence[Execution]:
        started = queue_executions(self._workspace, requests, self._actor, self._detail)
        return [one.execution for one in started]

    def _decide_step(
        self,
        id: str,
        step: str | None,
        rule: Rule,
        revision: int | None,
        detach: bool,
        *,
        goes_on: bool = True,
    ) -> Execution:
        def commit(_: str) -> str:
            services.interventions.decide_step(id, step, rule, self._actor, revision)
            return id

        with self._open() as services:
            id = services.ledger.full_id(id)
            if goes_on and not detach:
                verify_workers(services, [id])
            return self._take_on(services, commit, detach)

    def _take_on(self, services: Services, commit: Callable[[str], str], detach: bool) -> Execution:
        """Commits a person's request, and drives the execution unless a server does."""
        if detach:
            return ExecutionReader(services.ledger, commit(""), self._detail).read()
        return self._drive(services, commit, defers_to_server=True)


def has_server(folder: Path) -> bool:
    with Workspace(folder).open(record_orphans=False) as services:
        return bool(services.engines.servers())


def lean_project(folder: str | os.PathLike[str], **options: Any) -> Project:
    """Returns a project for a front end, whose memory must not grow with an execution's outputs."""
    return Project(folder, _detail=Detail.LEAN, **options)


def _output_text(output: Any, noun: str = "output") -> str:
    try:
        text = encode_output(output)
    except (TypeError, ValueError) as error:
        raise Refused(f"the {noun} is not JSON: {error}") from None
    if text is None:
        raise Refused(f"the {noun} is over the limit of 1 MiB")
    return text


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run under a uid that has no name
        return f"uid {os.getuid()}"
