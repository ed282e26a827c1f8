"""`onward assets ...`"""

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from onward.cli.options import (
    HERE,
    AsJson,
    Folder,
    command_line,
    is_remote,
    project_at,
    remote_project,
)
from onward.cli.output import (
    local_time,
    one_line,
    print_json,
    print_table,
    print_text,
    print_views,
    say,
)
from onward.cli.parser import Parameter
from onward.cli.progress.plain import say_event
from onward.errors import Unsyncable
from onward.project.asset_reader import AssetReader
from onward.project.asset_views import AssetDetail, AssetStatus, Suspended
from onward.project.project import Project
from onward.project.views import AuditEvent

if TYPE_CHECKING:
    from onward.cli.remote.assets import RemoteAssets

_FORMS = "name, +name, name+, 2+name, name+1 or label:key[=value]"
Select = Annotated[list[str] | None, Parameter(help=f"Only these: {_FORMS}. A comma intersects.")]
Exclude = Annotated[list[str] | None, Parameter(help="Leave these out.")]

_MAX_INDENT_LEVELS = 12
_VERDICTS = {True: "holds", False: "does not hold", None: "gave no answer"}


def status(
    *,
    select: Select = None,
    exclude: Exclude = None,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> int:
    """Show each asset's state, and why it waits."""
    survey = _reader(project).survey(select or (), exclude or ())
    assets = survey.assets
    if survey.error:
        say(f"{survey.error}\nThese are the assets as the files last had them without an error.")
    if as_json:
        _print_json(assets)
    elif assets:
        rows = (
            (label, asset.state, local_time(asset.evaluated_at), one_line(asset.reason or "", 400))
            for label, asset in _tree(assets)
        )
        print_table(("ASSET", "STATE", "EVALUATED", "WHY"), rows)
    _say_halt(survey.halt, project)
    _say_ways_on(assets, project)
    return 2 if survey.error else 0


def show(
    name: Annotated[str, Parameter(help="The asset.")],
    /,
    *,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> int:
    """Show an asset's checks and their output, its last sync, and what holds it back."""
    asset = project_at(project).assets.show(name)
    if asset.problems:
        say(f"{asset.problems}\nThis is the asset as the files last had it without an error.")
    if as_json:
        print_views(asset)
    else:
        for line in _described(asset):
            print_text(line)
    _say_ways_on([asset], project)
    return 2 if asset.problems else 0


def _described(asset: AssetDetail) -> Iterator[str]:
    yield f"{asset.asset} is {asset.state}" + (f": {asset.reason}" if asset.reason else "")
    for cause in asset.root_causes:
        yield f"Root cause: {cause.asset} is {cause.state}: {cause.reason}"
    if sync := asset.last_sync:
        yield f"Last sync: {sync.execution}, {sync.status}, {local_time(sync.at)}"
        if asset.sync_failure:
            yield textwrap.indent(asset.sync_failure, "    ")
    for check in asset.checks:
        verdict = f"{_VERDICTS[check.holds]}, {local_time(check.at)}" if check.at else "has not run"
        yield f"Check '{check.name}' {verdict}" + (f": {check.says}" if check.says else "")
        if check.output:
            yield textwrap.indent(check.output.rstrip(), "    ")


def reconcile(
    *,
    select: Select = None,
    exclude: Exclude = None,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> int:
    """Evaluate and sync until nothing can go on without a timer or a person."""
    began = datetime.now(UTC)
    assets = Project(project).assets.reconcile(select or (), exclude or (), on_event=_say_news)
    if not any(asset.evaluated_at and asset.evaluated_at >= began for asset in assets):
        say("Nothing was due. `onward assets evaluate` checks the conditions now.")
    return _conclude(assets, project, as_json)


def evaluate(
    *,
    select: Select = None,
    exclude: Exclude = None,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> int:
    """Check conditions now, and sync nothing."""
    assets = project_at(project).assets.evaluate(select or (), exclude or (), on_event=_say_news)
    return _conclude(assets, project, as_json)


def sync(
    *,
    select: Select = None,
    exclude: Exclude = None,
    dry_run: Annotated[bool, Parameter(help="Only list what would run.")] = False,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> int:
    """Sync now, whatever the state, cooldown or autoSync."""
    api = project_at(project).assets
    if dry_run:
        previews = api.preview_sync(select or (), exclude or ())
        if as_json:
            print_json({"assets": [preview.to_json() for preview in previews]})
        for preview in () if as_json else previews:
            for line in [*map(shlex.join, preview.commands)] or [
                f"the workflow {preview.workflow}"
            ]:
                print_text(f"{preview.asset}: {line}")
        if not previews:
            say("Nothing would be synced; `onward assets status` says why.")
        return 0
    began = remote_project().assets.now() if is_remote() else datetime.now(UTC)
    try:
        assets = api.sync(select or (), exclude or (), on_event=_say_news)
    except Unsyncable as refusal:
        say(str(refusal))
        _conclude(_reader(project).survey(select or (), exclude or ()).assets, project, as_json)
        return 1
    missed = [why for asset in assets if (why := _why_not_synced(asset, began))]
    for why in missed[:20]:
        say(why)
    return _conclude(assets, project, as_json) or int(bool(missed))


def _why_not_synced(asset: AssetStatus, since: datetime) -> str | None:
    if (last := asset.last_sync) and last.at >= since:
        why = None if last.status == "COMPLETED" else f"execution {last.execution} is {last.status}"
    else:
        why = asset.reason if asset.suspended or asset.blocked_by else None
    return why and f"{asset.asset} was not synced: {why}."


def halt(
    *,
    select: Select = None,
    exclude: Exclude = None,
    reason: Annotated[str | None, Parameter(help="Shown in status and in the audit log.")] = None,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Start no more syncs until `assets resume`."""
    names = project_at(project).assets.halt(select or (), exclude or (), reason=reason)
    _print_changed("halted", names, as_json)


def resume(
    *,
    select: Select = None,
    exclude: Exclude = None,
    project: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Lift halts, suspensions and cooldowns."""
    _print_changed(
        "resumed", project_at(project).assets.resume(select or (), exclude or ()), as_json
    )
    if select or exclude:
        _say_halt(_reader(project).survey().halt, project)


COMMANDS = (status, show, reconcile, evaluate, sync, halt, resume)


def _reader(project: Path) -> "AssetReader | RemoteAssets":
    return remote_project().assets if is_remote() else AssetReader(project)


def _print_changed(verb: str, names: list[str], as_json: bool) -> None:
    if as_json:
        print_json({verb: names})
    more = f" and {len(names) - 10} more" if names[10:] else ""
    say(f"{verb.capitalize()} {', '.join(names[:10])}{more}." if names else "Nothing changed.")


def _print_json(assets: Sequence[AssetStatus]) -> None:
    print_json({"assets": [asset.to_json() for asset in assets]})


def _say_news(event: AuditEvent) -> None:
    if event.asset and event.type not in (
        "execution.created",
        "execution.started",
        "execution.completed",
    ):
        say_event(event)


def _conclude(assets: Sequence[AssetStatus], project: Path, as_json: bool) -> int:
    unready = [asset for asset in assets if asset.state != "READY"]
    if as_json:
        _print_json(assets)
    else:
        # Those that only wait for another come last, since they are seldom the cause.
        for asset in sorted(unready, key=lambda asset: bool(asset.blocked_by))[:20]:
            print_text(f"{asset.asset} is {asset.state}: {one_line(asset.reason or '', 400)}")
        counts = Counter(asset.state for asset in assets)
        print_text(", ".join(f"{count} {state}" for state, count in counts.items()) or "No assets")
    _say_ways_on(assets, project)
    return 1 if unready else 0


def _say_halt(halt: Suspended | None, project: Path) -> None:
    if halt:
        say(f"A halt of everything holds, also for assets added later: {halt.reason}.")
        say(f"  {command_line(project, 'assets', 'resume')}  # lifts it")


def _say_ways_on(assets: Sequence[AssetStatus], project: Path) -> None:
    unfinished = [
        (a.asset, a.last_sync) for a in assets if a.last_sync and a.reason and not a.blocked_by
    ]
    for name, sync in [pair for pair in unfinished if pair[1].status != "COMPLETED"][:3]:
        command = command_line(project, "show", sync.execution)
        say(f"  {command}  # the last sync of {name}, and its ways on")
    if suspended := [asset.asset for asset in assets if asset.suspended]:
        which = (
            [] if suspended[1:] and len(suspended) == len(assets) else ["--select", suspended[0]]
        )
        command = command_line(project, "assets", "resume", *which)
        say(f"  {command}  # allows a new sync, from its beginning")


def _tree(assets: Sequence[AssetStatus]) -> Iterator[tuple[str, AssetStatus]]:
    """Each asset once, under the last of its upstreams."""
    rank = {asset.asset: position for position, asset in enumerate(assets)}
    below: dict[str | None, list[AssetStatus]] = {}
    for asset in assets:
        shown = (name for name in asset.upstreams if name in rank)
        below.setdefault(max(shown, key=rank.__getitem__, default=None), []).append(asset)
    stack = [("", "", asset) for asset in reversed(below.get(None, []))]
    while stack:
        indent, branch, asset = stack.pop()
        others = len(asset.upstreams) - bool(branch)
        yield f"{indent}{branch}{asset.asset}{f' (+{others} above)' if others else ''}", asset
        indent = (indent + {"├ ": "│ ", "└ ": "  ", "": ""}[branch])[: 2 * _MAX_INDENT_LEVELS]
        children = reversed(below.get(asset.asset, []))
        stack += [(indent, "├ " if index else "└ ", child) for index, child in enumerate(children)]
