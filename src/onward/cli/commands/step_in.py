"""The commands that change an execution's course."""

import json
from collections import Counter
from typing import Annotated, Any

from onward.cli.bulk import All, IdOrAll, Yes, act_on_all, one_id
from onward.cli.following import drive, queue
from onward.cli.next_steps import advice
from onward.cli.options import (
    HERE,
    AnyProject,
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
    inputs_in,
    project_at,
)
from onward.cli.output import print_table, print_views, say
from onward.cli.parser import Parameter
from onward.cli.progress.loops import MAX_ITEMS_TOLD, stem_of
from onward.errors import Refused
from onward.project.rare_views import RetryPreview
from onward.project.views import Execution

Approval = Annotated[str | None, Parameter(help="The approval, if several are open.")]
Comment = Annotated[str | None, Parameter(help="Kept with the answer.")]


def retry(
    id: IdOrAll = None,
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
    detach: Annotated[bool, Parameter(help="Queue it, and do not follow it.")] = False,
    all: All = False,
    yes: Yes = False,
    status: Status = None,
    workflow: OfWorkflow = None,
    trigger: Trigger = None,
    since: Since = None,
    until: Until = None,
    search: Search = None,
    limit: Limit = None,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> int:
    """Go on with an interrupted, failed or cancelled execution."""
    chosen = Choice(status, workflow, trigger, since, until, search, limit)
    for_one = {"--from": start, "--latest": latest, "--force": force, "--new-key": new_key}
    if (id := one_id(id, all, yes, chosen, for_one)) is None:
        act_on_all("retry", chosen, project, as_json, yes=yes and not dry_run, detach=detach)
        return 0
    preview = project_at(project).preview_retry(id, start=start, latest=latest, new_key=new_key)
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

    def go_on(driver: AnyProject) -> Execution:
        return driver.retry(
            id, start=start, latest=latest, force=force, new_key=new_key, detach=detach
        )

    return (queue if detach else drive)(project, as_json, go_on)


def resolve(
    id: Id,
    step: Annotated[
        str, Parameter(help="The step in doubt, or that failed, or that was resolved.")
    ],
    /,
    *,
    output: Annotated[str | None, Parameter(help="Its output, as JSON.")] = None,
    skip: Annotated[bool, Parameter(help="Give the step up instead.")] = False,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> int:
    """State that a step did have its effect, and go on."""
    value = ... if output is None else _json_in(output, "--output")
    opened = project_at(project)
    if not any(one.id == step and one.resolved_by for one in opened.show(id).steps):
        return drive(project, as_json, lambda p: p.resolve(id, step, output=value, skip=skip))
    execution = opened.resolve(id, step, output=value, skip=skip, detach=True)
    if as_json:
        print_views(execution)
    say("\n".join(advice(execution, project)))
    return 0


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
    return drive(project, as_json, lambda p: p.approve(id, step, comment=comment, fields=fields))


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
    return drive(project, as_json, lambda driver: driver.reject(id, step, comment=comment))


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
    execution = project_at(project).send(id, name, value, key=key)
    if as_json:
        print_views(execution)
    unless = ", unless an event with that key came before" if key else ""
    say(f"Sent '{name}' to execution {execution.id}{unless}.")
    if execution.status == "INTERRUPTED":
        say("That is interrupted, and takes the event only once it is resumed or retried.")


def cancel(
    id: IdOrAll = None,
    /,
    *,
    force: Annotated[
        bool, Parameter(help="Free the places in pools of its steps on lost hosts.")
    ] = False,
    all: All = False,
    yes: Yes = False,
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
    """Stop an execution and all its processes."""
    chosen = Choice(status, workflow, trigger, since, until, search, limit)
    if (id := one_id(id, all, yes, chosen, {"--force": force})) is None:
        act_on_all("cancel", chosen, project, as_json, yes=yes)
        return
    execution = project_at(project).cancel(id, force=force)
    if as_json:
        print_views(execution)
    say("\n".join(advice(execution, project)))


def dismiss(
    id: IdOrAll = None,
    /,
    *,
    comment: Annotated[str | None, Parameter(help="Why, for the audit log.")] = None,
    all: All = False,
    yes: Yes = False,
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
    """Take a failure off the list of what needs a person."""
    chosen = Choice(status, workflow, trigger, since, until, search, limit)
    if (id := one_id(id, all, yes, chosen, {})) is None:
        act_on_all("dismiss", chosen, project, as_json, yes=yes, comment=comment)
        return
    execution = project_at(project).dismiss(id, comment=comment)
    if as_json:
        print_views(execution)
    say(f"Execution {execution.id} is dismissed, and stays {execution.status}.")


def _json_in(text: str, option: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        hint = f"""text needs its own quotes, as in {option} '"text"'"""
        raise Refused(f"{option} is not JSON ({error}); {hint}") from None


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
