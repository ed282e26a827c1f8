"""The options that several commands share."""

import shlex
from pathlib import Path
from typing import Annotated, NamedTuple

from onward.cli.parser import Parameter
from onward.errors import Refused
from onward.project.text import Scalar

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
