"""Why an execution stopped short, and the command that takes it on."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from onward.cli.options import command_line, is_remote, project_at
from onward.cli.output import first_few, local_time
from onward.cli.progress.loops import MAX_ITEMS_TOLD
from onward.errors import OnwardError
from onward.project.views import STOPPED_SHORT, UNDOS, Execution, Step, innermost, runs_processes

if TYPE_CHECKING:
    from onward.project.rare_views import RetryPreview

_REPLAYED = re.compile(r"answered 402\b|only a retry with a new key")
_CHANGED_CALL = re.compile("its call '([^']+)' with")


def exit_code(execution: Execution) -> int:
    if execution.status == "INTERRUPTED" and execution.reason:
        return 3
    codes = {"COMPLETED": 0, "FAILED": 1, "AWAITING_APPROVAL": 3, "CANCELLED": 130}
    return codes.get(execution.status, 75)


def advice(execution: Execution, project: Path) -> list[str]:
    reason = f" ({execution.reason})" if execution.reason else ""
    lines = [f"Execution {execution.id} is {execution.status}{reason}."]
    lines += ["It was cancelled, and is cleaning up."] if execution.is_cancelling else []
    lines += [execution.message] if execution.message else []
    if execution.status != "RUNNING":
        lines += map(_unended, innermost(execution.steps, "RUNNING")[:MAX_ITEMS_TOLD])
    for step in innermost(execution.steps, "AWAITING_APPROVAL")[:MAX_ITEMS_TOLD]:
        deadline = f" (until {local_time(step.due_at)})" if step.due_at else ""
        lines.append(f"Step '{step.id}' asks{deadline}: {step.message}")
    for step in [step for step in execution.steps if step.awaited_pool][:MAX_ITEMS_TOLD]:
        lines.append(f"Step '{step.id}' {step.message}; `onward pools` shows who holds it.")
    if is_served := execution.status == "QUEUED" and _has_server(project):
        lines.append("A server runs the queue. It waits for a free slot, its turn, or an unpause.")
    ways = [] if is_served else _ways_on(execution)
    if execution.status in ("INTERRUPTED", "FAILED", "CANCELLED"):
        with suppress(OnwardError):  # it may have been taken on meanwhile
            preview = project_at(project).preview_retry(execution.id)
            lines += [
                f"Step '{path}' may still be running: its host or worker is out of reach."
                for path in preview.unconfirmed[:MAX_ITEMS_TOLD]
            ]
            ways += _ways_past_a_stop(execution, preview)
    commands = [(command_line(project, *words), purpose) for purpose, *words in ways]
    width = max((len(command) for command, _ in commands), default=0)
    return lines + [f"  {command:{width}}  # {purpose}" for command, purpose in commands]


def _has_server(project: Path) -> bool:
    from onward.project.project import has_server

    return is_remote() or has_server(project)


def _unended(step: Step) -> str:
    if step.queue or step.type == "event":
        return f"Step '{step.id}' has not ended: {step.message}."
    how = f"waits until {local_time(step.due_at)}" if step.due_at else "still runs"
    return f"Step '{step.id}' {how}."


def _ways_on(execution: Execution) -> list[tuple[str, ...]]:
    id, status = execution.id, execution.status
    ways: list[tuple[str, ...]] = []
    for step in innermost(execution.steps, "AWAITING_APPROVAL")[:5]:
        fields = [w for one in step.fields if one.required for w in ("--input", f"{one.name}=…")]
        ways += [("go on", "approve", id, step.id, *fields), ("fail it", "reject", id, step.id)]
    for queue in sorted({s.queue for s in innermost(execution.steps, "RUNNING") if s.queue})[:5]:
        ways.append(("start a worker, if that queue has none", "worker", "--queue", queue))
    if status == "QUEUED" and execution.started_at:
        ways.append(("go on with it, unless a server does", "recover"))
    elif status == "QUEUED":
        ways.append(("run the queue, unless a server does", "serve"))
    elif status == "RUNNING":
        ways.append(("follow it", "logs", id, "-f"))
    elif status == "INTERRUPTED" and not execution.reason:
        ways.append(("resume it, if its recovery rules allow", "recover"))
    return ways


def _ways_past_a_stop(execution: Execution, preview: "RetryPreview") -> list[tuple[str, ...]]:
    id, repeats, ways = execution.id, preview.repeats, list[tuple[str, ...]]()
    stopped = [s for status in sorted(STOPPED_SHORT) for s in innermost(execution.steps, status)]
    kept = set(preview.keeps)  # as `continueOnFailure` has made their failure final
    stopped = [step for step in stopped if step.id not in kept]
    ran = [step for step in stopped if step.started_at and runs_processes(step)]
    unsafe = [step.id for step in ran if not step.idempotent and step.idempotency_key is not None]
    ways += [("see what it printed", "logs", id, step.id) for step in ran[:1]]
    ways += [(f"if '{path}' did have its effect", "resolve", id, path) for path in unsafe[:5]]
    ways += (undoing := _ways_to_go_on_undoing(execution, preview))
    asked = [step for step in ran if step.has_verify and not step.idempotent]
    if repeats:
        lead = "start over;" if undoing else "if not:" if unsafe else "go on;"
        purpose = f"{lead} runs {_some(repeats)} again"
    else:
        purpose = "go on; verify is asked first" if asked else "go on; no unmarked step runs twice"
    if preview.unconfirmed:
        purpose += f"; first make sure that {_some(preview.unconfirmed)} has ended"
    retry = ("retry", id, *["--force"] * bool(preview.unconfirmed))
    if execution.reason == "flow_changed" and (
        call := _CHANGED_CALL.search(execution.message or "")
    ):
        ways = [
            ("go on as it is now; runs that call and all later ones", *retry, "--from", call[1])
        ]
        purpose = "go on, once the flow is as it was"
    if final := _final_failure(execution, kept):
        ways.append(("run that call again, and all later ones", *retry, "--from", final))
        purpose = "go on, once the flow catches that failure"
    if missing := preview.missing_artifacts:
        ways.append(
            ("make its lost files again, and run all that follows", *retry, "--from", missing[0])
        )
        purpose += f", but without the files of {_some(missing)}"
    failed = [step for step in stopped if step.status == "FAILED"]
    # A step that failed before it could start has a template that would fail the same way again.
    if execution.reason == "outputs_failed" or (failed and not any(s.attempts for s in failed)):
        ways.append(("go on, once you have mended the workflow's file", *retry, "--latest"))
    else:
        ways.append((purpose, *retry))
        # Any other step that ran would get a new key too, and might then repeat its effect.
        if ran and all(_REPLAYED.search(step.error or "") for step in ran):
            ways.append(("the same, as a new request to the service", *retry, "--new-key"))
        if failed or execution.reason == "definition_changed":
            ways.append(("the same, with the workflow's file as it is now", *retry, "--latest"))
    if silent := preview.unanswered:
        ways.append((f"even with no answer: may repeat {_some(silent)}", "retry", id, "--force"))
    return ways


def _ways_to_go_on_undoing(execution: Execution, preview: "RetryPreview") -> list[tuple[str, ...]]:
    if execution.status == "INTERRUPTED":
        statuses = (step.status for step in execution.steps if step.id == UNDOS)
        if not preview.undos or not {*statuses} & {"RUNNING", "INTERRUPTED"}:
            return []
    elif "Undoing stopped" not in (execution.message or ""):
        return []
    force = [] if preview.undos else ["--force"]
    purpose = "only go on undoing" + (", once you know that is safe" if force else "")
    if again := [undo for undo in preview.undos if undo in preview.repeats]:
        purpose += f"; may run {_some(again)} again, so check first"
    return [(purpose, "retry", execution.id, "--from", UNDOS, *force)]


def _final_failure(execution: Execution, kept: set[str]) -> str | None:
    """Returns the call that failed a flow only after later calls, as those of a `finally`."""
    flows = [step for step in execution.steps if step.call_count and step.status == "FAILED"]
    for step in (step for step in innermost(execution.steps, "FAILED") if step.id in kept):
        if any(f"step '{step.id}' failed" in (flow.error or "") for flow in flows):
            return step.id
    return None


def _some(paths: Sequence[str]) -> str:
    return first_few([f"'{path}'" for path in paths], 3)
