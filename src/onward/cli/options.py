"""The options that several commands share, and the project that a command acts on."""

import os
import shlex
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeAlias

from onward.cli.parser import Parameter
from onward.errors import Refused
from onward.project.text import Scalar

if TYPE_CHECKING:  # a command loads only the one that it uses
    from onward.cli.remote.connection import Connection
    from onward.cli.remote.project import RemoteProject
    from onward.project.project import Project
    from onward.project.viewer import Viewer

AnyProject: TypeAlias = "Project | RemoteProject"

HERE = Path()

Folder = Annotated[Path, Parameter(names=("--project",), help="The project's folder.")]
AsJson = Annotated[bool, Parameter(names=("--json",), help="Print JSON.")]
Id = Annotated[str, Parameter(help="An execution's id, or a unique start of it.")]
Workflow = Annotated[str, Parameter(help="A workflow's name, or its file.")]
Inputs = Annotated[list[str] | None, Parameter(help="NAME=VALUE. Repeat it for each input.")]
At = Annotated[str | None, Parameter(help="Stand in for a tick at this time.")]
Status = Annotated[str | None, Parameter(help="Only those with this status.")]
OfWorkflow = Annotated[str | None, Parameter(help="Only those of this workflow.")]
Trigger = Annotated[str | None, Parameter(help="Only those started so, such as by a schedule.")]
Since = Annotated[str | None, Parameter(help="Only those created since a time, or this long ago.")]
Until = Annotated[str | None, Parameter(help="Only those created before a time, or by a date.")]
Search = Annotated[str | None, Parameter(help="Words to find in the id, the key or the inputs.")]
Limit = Annotated[int | None, Parameter(help="At most this many.")]


class Choice(NamedTuple):
    """The options by which `list`, and a command with `--all`, choose executions."""

    status: str | None
    workflow: str | None
    trigger: str | None
    since: str | None
    until: str | None
    search: str | None
    limit: int | None


def is_remote() -> bool:
    """An empty address beside a token is a mistake, and no wish for the ledger that is here."""
    address = os.environ.get("ONWARD_SERVER")
    return address is not None and bool(address or os.environ.get("ONWARD_TOKEN"))


def project_at(folder: Path, **options: Any) -> AnyProject:
    """Returns the project of the server that ONWARD_SERVER names, or else that in the folder."""
    if is_remote():
        return remote_project(**options)
    from onward.project.project import lean_project

    return lean_project(folder, **options)


def viewer_at(folder: Path) -> "Viewer | RemoteProject":
    """Returns as much of that project as it takes to look, which loads no engine."""
    from onward.project.viewer import Viewer

    return remote_project() if is_remote() else Viewer(folder)


def remote_project(**options: Any) -> "RemoteProject":
    from onward.cli.remote.project import RemoteProject

    return RemoteProject(_connection(), **options)


@cache
def _connection() -> "Connection":
    from onward.cli.remote.connection import Connection

    return Connection(os.environ["ONWARD_SERVER"], os.environ.get("ONWARD_TOKEN", ""))


def command_line(project: Path, *words: str) -> str:
    """Returns a command that a person can paste into a shell."""
    where = [] if project == HERE else ["--project", str(project)]
    return shlex.join(["onward", *words, *where])


def inputs_in(pairs: list[str] | None) -> dict[str, Scalar]:
    return {name: Scalar(text) for name, text in by_name(pairs, "--input", "VALUE").items()}


def by_name(pairs: list[str] | None, option: str, value: str) -> dict[str, str]:
    texts = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise Refused(f"{option} takes NAME={value}, not {pair!r}")
        if name in texts:
            raise Refused(f"{option} '{name}' is given twice")
        texts[name] = text
    return texts
