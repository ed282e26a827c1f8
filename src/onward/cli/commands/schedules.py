"""The commands that control when workflows run."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from onward.cli.options import HERE, AsJson, Folder, command_line, project_at
from onward.cli.output import (
    local_time,
    one_line,
    print_table,
    print_text,
    print_views,
    say,
)
from onward.cli.parser import Parameter
from onward.project.rare_views import Backfill, Tick
from onward.project.workflows import Workflow, WorkflowTrigger

Name = Annotated[str, Parameter(help="A workflow's name.")]

_EXIT_CODES = {"FAILED": 1, "CANCELLED": 1, "INTERRUPTED": 3, "AWAITING_APPROVAL": 3}
_UNDER_WAY = ("QUEUED", "RUNNING")
_MAX_WAYS_ON = 5


def workflows(*, project: Folder = HERE, as_json: AsJson = False) -> None:
    """List the workflows, each with its schedule, pause, last result and next tick."""
    found = project_at(project).workflows()
    if as_json:
        print_views(found)
    elif found:
        print_table(("NAME", "STARTS", "LAST", "AT", "NEXT", ""), map(_workflow_row, found))
    else:
        say("No workflows.")


def backfill(
    workflow: Name,
    /,
    *,
    start: Annotated[str, Parameter("The first tick, or its day.", ("--from",))],
    end: Annotated[str, Parameter("The last tick, or its day.", ("--to",))],
    concurrency: Annotated[int, Parameter("How many run at once.", show_default=True)] = 1,
    dry_run: Annotated[bool, Parameter(help="Only list the ticks.")] = False,
    yes: Annotated[bool, Parameter(help="Also run ticks older than the ledger's record.")] = False,
    detach: Annotated[bool, Parameter(help="Queue them for `onward serve`.")] = False,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> int:
    """Run each past tick that has had no execution."""
    done = project_at(project).backfill(
        workflow,
        start,
        end,
        concurrency=concurrency,
        dry_run=dry_run,
        yes=yes,
        detach=detach,
        on_progress=_Progress().update,
    )
    if as_json:
        print_views(done)
    elif dry_run:
        rows = ((_time_of(t), t.execution or "", t.status or "would run") for t in done.ticks)
        print_table(("TICK", "EXECUTION", "STATUS"), rows)
    if dry_run or detach:
        say(_what_is_new(done, "Would run" if dry_run else "Queued"))
        if dry_run and done.unknown:
            say(f"{done.unknown:,} are older than the ledger's record of ticks, and need --yes.")
        return 0
    return _conclude(done, project)


def pause(
    workflow: Name,
    /,
    *,
    reason: Annotated[str | None, Parameter(help="Shown in the console and the audit log.")] = None,
    until: Annotated[str | None, Parameter(help="A time, or a duration such as 2h.")] = None,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Skip a workflow's ticks, and hold what its other triggers start."""
    paused = project_at(project).pause(workflow, reason=reason, until=until)
    if as_json:
        print_views(paused)
    end = local_time(paused.until) or f"`{command_line(project, 'unpause', workflow)}`"
    say(f"Paused '{workflow}' until {end}. What has started goes on.")


def unpause(workflow: Name, /, *, project: Folder = HERE) -> None:
    """End a workflow's pause. The ticks that it skipped are not caught up."""
    project_at(project).unpause(workflow)
    say(f"Unpaused '{workflow}'.")


def pools(*, project: Folder = HERE, as_json: AsJson = False) -> None:
    """List the pools, with the steps that hold their places."""
    found = project_at(project).pools()
    if as_json:
        print_views(found)
        return
    for pool in found:
        print_text(
            f"{pool.name}: {len(pool.holders)} of {pool.size} taken, {pool.waiting:,} waiting"
        )
        for held in pool.holders:
            lost = "  (on a lost host; resolve it, or retry or cancel with --force)"
            print_text(f"  {held.execution}  {held.step}{lost * held.unconfirmed}")
    if not found:
        say("No pools. They are declared under `pools` in onward.yaml.")


def _workflow_row(workflow: Workflow) -> tuple[str, ...]:
    last, pause = workflow.last_execution, workflow.pause
    notes = list(workflow.errors[:1])
    if pause:
        until = f" until {local_time(pause.until)}" if pause.until else ""
        notes.append(f"paused by {pause.by}{until}" + (f": {pause.reason}" if pause.reason else ""))
    return (
        workflow.name,
        ", ".join(map(_trigger_text, workflow.triggers)) or ("" if workflow.errors else "by hand"),
        last.status if last else "",
        local_time(last.at if last else None),
        local_time(next(iter(workflow.next_ticks), None)),
        one_line("; ".join(notes), 200),
    )


def _trigger_text(trigger: WorkflowTrigger) -> str:
    if trigger.schedule:
        return f"{trigger.schedule} ({trigger.timezone})"
    return f"{trigger.type} {trigger.after or trigger.asset or ''}".rstrip()


def _time_of(tick: Tick) -> str:
    """Writes a tick with its offset, without which `--at` would read it in the workflow's zone."""
    return tick.at.astimezone().isoformat()


class _Progress:
    def __init__(self) -> None:
        self._ended: set[Tick] | None = None

    def update(self, backfill: Backfill) -> None:
        ended = [tick for tick in backfill.ticks if tick.status not in _UNDER_WAY]
        if self._ended is None:
            say(_what_is_new(backfill, "Queued"))
        else:
            news = [tick for tick in ended if tick not in self._ended]
            for count, tick in enumerate(news, len(ended) - len(news) + 1):
                so_far = f"{count:,}/{len(backfill.ticks):,}"
                say(f"{so_far}  {_time_of(tick)}  {tick.execution}  {tick.status}")
        self._ended = set(ended)


def _what_is_new(backfill: Backfill, verb: str) -> str:
    new, all = sum(tick.is_new for tick in backfill.ticks), len(backfill.ticks)
    others = "; the others have an execution already" if new < all else ""
    return f"{verb} {new:,} of {all:,} tick{'s' * (all > 1)} of '{backfill.workflow}'{others}."


def _conclude(backfill: Backfill, project: Path) -> int:
    counts = Counter(tick.status or "" for tick in backfill.ticks)
    say(", ".join(f"{count:,} {status}" for status, count in counts.items()))
    for tick in [tick for tick in backfill.ticks if tick.status in _EXIT_CODES][:_MAX_WAYS_ON]:
        command = command_line(project, "show", tick.execution or "")
        say(f"  {command}  # {_time_of(tick)} is {tick.status}")
    if is_left := any(counts[status] for status in _UNDER_WAY):
        say("The same command goes on with the rest, and so does a server.")
    return min((_EXIT_CODES[s] for s in counts if s in _EXIT_CODES), default=75 * is_left)
