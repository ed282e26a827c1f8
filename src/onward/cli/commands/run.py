"""The commands that run executions."""

from pathlib import Path
from typing import Annotated

from onward.cli.following import drive, queue
from onward.cli.next_steps import advice
from onward.cli.options import (
    HERE,
    AnyProject,
    AsJson,
    At,
    Folder,
    Inputs,
    Workflow,
    inputs_in,
    is_remote,
)
from onward.cli.output import print_views, say
from onward.cli.parser import Parameter
from onward.cli.progress.plain import say_event
from onward.project.project import DEFAULT_PORT, Project, lean_project
from onward.project.views import Execution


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
    if not is_remote():
        _warn_if_in_subfolder(project)

    def start(driver: AnyProject) -> Execution:
        return driver.run(workflow, inputs, id=id, at=at, schedule=schedule, detach=detach)

    return (queue if detach else drive)(project, as_json, start)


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


def _warn_if_in_subfolder(folder: Path) -> None:
    if folder == HERE and not Path(".onward").exists() and not Path("workflows").exists():
        for parent in Path.cwd().parents:
            if (parent / ".onward").is_dir():
                say(f"Note: this starts a ledger of its own. Did you mean --project {parent}?")
