"""The commands that run executions or change their course."""

import json
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from onward.cli.next_steps import advice, exit_code
from onward.cli.options import HERE, AsJson, At, Folder, Id, Inputs, Workflow, inputs_in
from onward.cli.output import print_table, print_text, print_views, say
from onward.cli.parser import Parameter
from onward.cli.progress.loops import MAX_ITEMS_TOLD, stem_of
from onward.cli.progress.plain import Progress, say_event
from onward.cli.prompt import Prompt
from onward.errors import Refused
from onward.project.project import DEFAULT_PORT, Project, lean_project
from onward.project.text import as_text
from onward.project.views import Execution, RetryPreview

Approval = Annotated[str | None, Parameter(help="The approval, if several are open.")]
Comment = Annotated[str | None, Parameter(help="Kept with the answer.")]


def run(
    workflow: Workflow,
    /,
    *,
    input: Inputs = None,
    id: Annotated[str | None, Parameter(help="If it exists, go on with that execution.")] = None,
    at: At = None,
    schedule: Annotated[
        int | None, Parameter(help="Whose tick --at is: 1 for its first schedule, and so on.")
    ] = None,
    detach: Annotated[bool, Parameter(help="Queue it for `onward serve`.")] = False,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> int:
    """Run a workflow."""
    inputs = inputs_in(input)
    _warn_if_in_subfolder(project)

    def start(driver: Project) -> Execution:
        return driver.run(workflow, inputs, id=id, at=at, schedule=schedule, detach=detach)

    if not detach:
        return _drive(project, as_json, start)
    execution = start(lean_project(project))
    print_views(execution) if as_json else print_text(execution.id)
    say("\n".join(advice(execution, project)))
    return 0


def retry(
    id: Id,
    /,
    *,
    start: Annotated[
        str | None,
        Parameter(
            names=("--from",),
            help="Also reset this step and all that depends on it; @undo only goes on undoing.",
        ),
    ] = None,
    latest: Annotated[bool, Parameter(help="Use the workflow's file as it is now.")] = False,
    force: Annotated[
        bool,
        Parameter(
            help="Go on if a verify gives no answer, or a step may still run on a lost host; "
            "stop a step that --from resets; undo past a step that may have had its effect."
        ),
    ] = False,
    new_key: Annotated[
        bool,
        Parameter(help="Give the steps that run again new idempotency keys."),
    ] = False,
    dry_run: Annotated[bool, Parameter(help="Only list what would be kept and run.")] = False,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> int:
    """Go on with an interrupted, failed or cancelled execution."""
    preview = Project(project).preview_retry(id, start=start, latest=latest, new_key=new_key)
    if preview.definition_changed and not latest:
        say("The workflow has changed. This uses the stored definition; --latest uses the file.")
    for step in preview.missing_artifacts[:MAX_ITEMS_TOLD]:
        say(f"Files of step '{step}' are missing; --from {step} would make them again.")
    if handled := preview.handled:
        say(f"Handlers have run since the steps that it keeps ({', '.join(handled)}).")
        say("If they took any of that work back, add --from, or use compensate for that.")
    if dry_run:
        for step in preview.unconfirmed[:MAX_ITEMS_TOLD]:
            say(f"Step '{step}' may still run on a host that is out of reach; that takes --force.")
        print_views(preview) if as_json else _print_preview(preview)
        return 0
    for step in preview.new_keys[:MAX_ITEMS_TOLD]:
        say(f"Step '{step}' gets a new idempotency key, if it runs again.")
    for step in preview.waits_for:
        say(f"Step '{step}' has not ended; waiting for it to {'stop' if force else 'end'}.")
    return _drive(
        project,
        as_json,
        lambda p: p.retry(id, start=start, latest=latest, force=force, new_key=new_key),
    )


def resolve(
    id: Id,
    step: Annotated[str, Parameter(help="The step in doubt, or that failed.")],
    /,
    *,
    output: Annotated[str | None, Parameter(help="Its output, as JSON.")] = None,
    skip: Annotated[bool, Parameter(help="Give the step up instead.")] = False,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> int:
    """State that a step did have its effect, and go on."""
    value = ... if output is None else _json_in(output, "--output")
    return _drive(project, as_json, lambda p: p.resolve(id, step, output=value, skip=skip))


def approve(
    id: Id,
    step: Approval = None,
    /,
    *,
    comment: Comment = None,
    input: Annotated[
        list[str] | None, Parameter(help="NAME=VALUE, for each of its fields.")
    ] = None,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> int:
    """Approve, and go on."""
    fields = inputs_in(input)
    return _drive(project, as_json, lambda p: p.approve(id, step, comment=comment, fields=fields))


def reject(
    id: Id,
    step: Approval = None,
    /,
    *,
    comment: Comment = None,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> int:
    """Reject, which fails the step."""
    return _drive(project, as_json, lambda driver: driver.reject(id, step, comment=comment))


def send(
    id: Id,
    name: Annotated[str, Parameter(help="The event's name.")],
    /,
    *,
    data: Annotated[str | None, Parameter(help="JSON, which becomes the step's output.")] = None,
    key: Annotated[str | None, Parameter(help="If it has come before, send nothing.")] = None,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Send an event to an execution."""
    value = None if data is None else _json_in(data, "--data")
    execution = lean_project(project).send(id, name, value, key=key)
    if as_json:
        print_views(execution)
    unless = ", unless an event with that key came before" if key else ""
    say(f"Sent '{name}' to execution {execution.id}{unless}.")
    if execution.status == "INTERRUPTED":
        say("That is interrupted, and takes the event only once it is resumed or retried.")


def cancel(
    id: Id,
    /,
    *,
    force: Annotated[
        bool, Parameter(help="Free the places in pools of its steps on lost hosts.")
    ] = False,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Stop an execution and all its processes."""
    execution = lean_project(project).cancel(id, force=force)
    if as_json:
        print_views(execution)
    say("\n".join(advice(execution, project)))


def recover(*, project: Folder = HERE, as_json: AsJson = False) -> None:
    """Resume each interrupted execution that may be, and say why the others may not."""
    executions = lean_project(project).recover(say_event)
    if as_json:
        print_views(executions)
    for execution in executions:
        say("\n".join(advice(execution, project)))
    if not executions:
        say("Nothing to recover.")


def serve(
    *,
    host: Annotated[
        str, Parameter(help="The address to listen on.", show_default=True)
    ] = "127.0.0.1",
    port: Annotated[int, Parameter(help="0 takes any free one.", show_default=True)] = DEFAULT_PORT,
    project: Folder = HERE,
) -> None:
    """Run the console, API, triggers, queue and assets, and recover executions, until stopped."""
    served = Project(project)

    def on_start(address: str, link: str | None) -> None:
        say(f"Serving {served.folder} at {address}")
        if link:
            say(f"This link signs in once, as administrator: {link}")

    served.serve(host=host, port=port, on_event=say_event, on_start=on_start)
    say("Stopped.")


def worker(
    *,
    queue: Annotated[list[str], Parameter(help="A queue to take steps from. May be repeated.")],
    project: Folder = HERE,
) -> None:
    """Run the steps that engines put on a queue, until stopped."""
    Project(project).work(*queue, on_news=say)
    say("Stopped.")


def _json_in(text: str, option: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        hint = f"""text needs its own quotes, as in {option} '"text"'"""
        raise Refused(f"{option} is not JSON ({error}); {hint}") from None


def _warn_if_in_subfolder(folder: Path) -> None:
    if folder == HERE and not Path(".onward").exists() and not Path("workflows").exists():
        for parent in Path.cwd().parents:
            if (parent / ".onward").is_dir():
                say(f"Note: this starts a ledger of its own. Did you mean --project {parent}?")


def _print_preview(preview: RetryPreview) -> None:
    notes = dict.fromkeys(preview.repeats, "ran before, and may repeat its effect")
    notes |= dict.fromkeys(preview.verifies, "only if its verify says false")
    notes |= {step: f"{notes[step]}; with a new key" for step in preview.new_keys}
    notes |= {undo: f"first; {notes.get(undo, 'it is unfinished')}" for undo in preview.undos}
    rows = [(step, "keep", "") for step in preview.keeps]
    rows += [(step, "run", notes.get(step, "")) for step in preview.runs]
    alike = Counter((stem_of(step), *rest) for step, *rest in rows)
    brief: dict[tuple[str, str, str], None] = {}
    for step, would, note in rows:
        loop = stem_of(step)
        is_one_of_many = loop and (count := alike[loop, would, note]) > MAX_ITEMS_TOLD
        brief[f"{count:,} in {loop}" if is_one_of_many else step, would, note] = None
    print_table(("STEP", "WOULD", ""), brief)


def _drive(folder: Path, as_json: bool, start: Callable[[Project], Execution]) -> int:
    progress = _progress()
    prompt = Prompt(folder) if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() else None

    waits = prompt.is_wanted if prompt else None

    def on_progress(execution: Execution) -> None:
        progress.update(execution)
        if prompt:
            prompt.poll(execution)

    try:
        execution = start(lean_project(folder, on_progress=on_progress, wait_for_approval=waits))
        progress.update(execution)
    except KeyboardInterrupt:
        progress.pause()
        say("Stopped following. `onward list` shows how it goes on.")
        return 130
    finally:
        progress.pause()
    if as_json:
        print_views(execution)
    else:
        for name, value in execution.outputs.items():
            print_text(f"{name}: {as_text(value)}")
    sys.stdout.flush()
    say("\n".join(advice(execution, folder)))
    return exit_code(execution)


def _progress() -> Progress:
    if not sys.stderr.isatty():
        return Progress()
    from onward.cli.progress.terminal import LiveProgress

    return LiveProgress()
