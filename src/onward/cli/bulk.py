"""`retry`, `cancel` and `dismiss` with `--all`."""

from pathlib import Path
from typing import Annotated, Any

from onward.cli.options import Choice, project_at
from onward.cli.output import first_few, one_line, print_table, print_views, say
from onward.cli.parser import Parameter
from onward.errors import Refused
from onward.project.bulk import Action
from onward.project.rare_views import Bulk, BulkItem

IdOrAll = Annotated[str | None, Parameter(help="An execution's id, or a unique start of it.")]
All = Annotated[bool, Parameter(help="In place of an id: all that match the filters below.")]
Yes = Annotated[bool, Parameter(help="With --all: do it, instead of saying what it would do.")]

_DONE = {"retry": "Retried", "cancel": "Cancelled", "dismiss": "Dismissed"}


def one_id(
    id: str | None, all: bool, yes: bool, chosen: Choice, only_for_one: dict[str, Any]
) -> str | None:
    """Returns the id, or None for `--all`. Refuses options that belong to the other form."""
    if all == (id is not None):
        raise Refused("give either an ID or --all" if all else "ID is missing; give one, or --all")
    for_all = {f"--{name}": value for name, value in chosen._asdict().items()} | {"--yes": yes}
    for option, value in (only_for_one if all else for_all).items():
        if value is not None and value is not False:
            raise Refused(f"{option} {'does not go' if all else 'goes only'} with --all")
    return id


def act_on_all(action: Action, chosen: Choice, project: Path, as_json: bool, **how: Any) -> None:
    bulk = project_at(project).bulk(action, **chosen._asdict(), **how)
    if as_json:
        print_views(bulk)
    elif items := (*bulk.taken, *bulk.left_out):
        print_table(
            ("ID", "WORKFLOW", "WAS" if bulk.is_done else "STATUS", ""),
            ((item.execution, item.workflow, item.status, _note(item)) for item in items),
        )
    say(_summary(bulk))


def _note(item: BulkItem) -> str:
    if item.why_not:
        return one_line(f"left out: {item.why_not}", 300)
    warnings = {
        "runs again, though not idempotent": item.repeats,
        "handlers have run since the steps that it keeps": item.handled,
    }
    return "; ".join(f"{what}: {first_few(paths, 5)}" for what, paths in warnings.items() if paths)


def _summary(bulk: Bulk) -> str:
    if not (bulk.taken or bulk.left_out):
        return f"Nothing to {bulk.action}."
    verb = _DONE[bulk.action] if bulk.is_done else f"Would {bulk.action}"
    left_out = f", leaving out {len(bulk.left_out):,}" if bulk.left_out else ""
    more = " More match than the limit." if bulk.has_more else ""
    then = " Add --yes to do it." if bulk.taken and not bulk.is_done else ""
    if bulk.taken and bulk.is_done and bulk.action == "retry":
        then = " `onward list` shows what has come of them."
    return f"{verb} {len(bulk.taken):,}{left_out}.{more}{then}"
