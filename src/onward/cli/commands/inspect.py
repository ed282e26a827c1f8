"""The commands that only look."""

import sys
from collections.abc import Sequence
from typing import Annotated

from onward.cli.next_steps import advice
from onward.cli.options import (
    HERE,
    AsJson,
    Choice,
    Folder,
    Id,
    Limit,
    OfWorkflow,
    Search,
    Since,
    Status,
    Trigger,
    Until,
    project_at,
    viewer_at,
)
from onward.cli.output import (
    local_time,
    one_line,
    print_table,
    print_text,
    print_views,
    say,
    took,
)
from onward.cli.parser import Parameter
from onward.cli.progress.loops import abridged, tallies
from onward.project.text import as_text, attempt_name
from onward.project.views import AuditEvent, Execution, Notification, Step


def list_executions(
    *,
    status: Status = None,
    workflow: OfWorkflow = None,
    trigger: Trigger = None,
    since: Since = None,
    until: Until = None,
    search: Search = None,
    limit: Limit = None,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """List executions, newest first."""
    chosen = Choice(status, workflow, trigger, since, until, search, limit)
    executions = viewer_at(project).list(**chosen._asdict())
    if _needs_table(executions, as_json, "No executions."):
        print_table(
            ("ID", "WORKFLOW", "STATUS", "STARTED", "TOOK", "REASON"),
            (
                (e.id, e.workflow, e.status, local_time(e.started_at), _took(e), e.reason or "")
                for e in executions
            ),
        )


def show(
    id: Id,
    /,
    *,
    all: Annotated[bool, Parameter(help="List every item of a long loop.")] = False,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Show an execution and its steps."""
    execution = viewer_at(project).show(id)
    if as_json:
        print_views(execution)
        return
    facts = [
        ("workflow", execution.workflow),
        ("trigger", execution.trigger),
        ("scheduled", local_time(execution.scheduled_at)),
        ("started", local_time(execution.started_at)),
        ("took", _took(execution)),
        ("dismissed", local_time(execution.dismissed_at)),
        ("resumes", str(execution.auto_resumes or "")),
        *(("input", f"{name} = {as_text(value)}") for name, value in execution.inputs.items()),
        *(("output", f"{name} = {as_text(value)}") for name, value in execution.outputs.items()),
    ]
    print_table(("id", execution.id), ((name, one_line(text, 200)) for name, text in facts if text))
    print()
    steps, tally = execution.steps if all else abridged(execution.steps), tallies(execution.steps)
    print_table(
        ("STEP", "STATUS", "ATTEMPTS", "TOOK", "RESULT"),
        (
            (step.id, step.status, step.attempts, _took(step), tally.get(step.id) or _result(step))
            for step in steps
        ),
    )
    if left_out := len(execution.steps) - len(steps):
        groups = "loops and flows" if any(step.call_count for step in steps) else "loops"
        print_text(f"and {left_out:,} more in {groups} (--all lists them)")
    if files := [file for step in execution.steps for file in step.artifacts]:
        more = [f"and {len(files) - 20} more (--json lists all)"] if len(files) > 20 else []
        print_text("\n  ".join(["\nArtifacts:", *files[:20], *more]))
    print_text("\n".join(["", *advice(execution, project)]))


def logs(
    id: Id,
    step: Annotated[str | None, Parameter(help="Only this step, or this module's steps.")] = None,
    /,
    *,
    follow: Annotated[bool, Parameter(names=("--follow", "-f"), help="Keep printing.")] = False,
    project: Folder = HERE,
) -> None:
    """Print what an execution's steps printed."""
    source, last = (step, 1), b"\n"
    for chunk in project_at(project).logs(id, step, follow=follow):
        if (chunk.step, chunk.attempt) != source:
            source = (chunk.step, chunk.attempt)
            heading = f"==> {chunk.step}, {attempt_name(chunk.attempt)} <==\n".encode()
            sys.stdout.buffer.write(heading if last == b"\n" else b"\n" + heading)
        sys.stdout.buffer.write(chunk.data)
        sys.stdout.buffer.flush()
        last = chunk.data[-1:]


def audit(
    *,
    type: Annotated[str | None, Parameter(help="Only events of this type.")] = None,
    execution: Annotated[str | None, Parameter(help="Only events of this execution.")] = None,
    asset: Annotated[str | None, Parameter(help="Only events of this asset and its syncs.")] = None,
    workflow: Annotated[str | None, Parameter(help="Only events of this workflow.")] = None,
    actor: Annotated[str | None, Parameter(help="Only what this user or token did.")] = None,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Print the audit log, oldest first."""
    events = viewer_at(project).audit(
        type=type, execution=execution, asset=asset, workflow=workflow, actor=actor
    )
    hint = " A type is written whole, as in execution.interrupted." if type else ""
    if _needs_table(events, as_json, f"No events.{hint}"):
        print_table(
            ("AT", "ABOUT", "TYPE", "WORKFLOW", "ACTOR", "REASON", "MESSAGE"),
            (
                (
                    *_heading(e),
                    e.workflow or "",
                    e.actor,
                    one_line(e.reason, 30),
                    one_line(e.message, 300),
                )
                for e in events
            ),
        )


def inbox(*, project: Folder = HERE, as_json: AsJson = False) -> None:
    """Print the notifications, oldest first."""
    notes = viewer_at(project).inbox()
    if _needs_table(notes, as_json, "The inbox is empty."):
        rows = ((*_heading(note), one_line(note.message, 300)) for note in notes)
        print_table(("AT", "ABOUT", "TYPE", "MESSAGE"), rows)


def _needs_table(
    items: Sequence[Execution | AuditEvent | Notification], as_json: bool, if_none: str
) -> bool:
    if as_json:
        print_views(items)
    elif not items:
        say(if_none)
    return bool(items) and not as_json


def _heading(event: AuditEvent | Notification) -> tuple[str, str, str]:
    return local_time(event.at), event.execution or event.asset or "", event.type


def _took(item: Execution | Step) -> str:
    return took(item.started_at, item.finished_at, item.status)


def _result(step: Step) -> str:
    output = None if (value := step.output) in (None, {}) else as_text(value)
    waits = step.awaited_pool and step.message
    result = waits or step.error or output or step.message
    resolved = step.resolved_by and f"resolved by {step.resolved_by}"
    return one_line("; ".join(filter(None, ["undone" * bool(step.undone_at), resolved, result])))
