"""The commands that help to write workflows."""

from pathlib import Path
from typing import Annotated, Literal

from onward.cli.options import HERE, AsJson, Folder, command_line
from onward.cli.output import print_json, print_text, say
from onward.cli.parser import Parameter
from onward.cli.registry import whole_parser
from onward.project.project import Project
from onward.project.scaffolding import workflow_schema, write_starter
from onward.project.validate import errors_among


def validate(
    *files: Annotated[Path, Parameter(help="Workflow files; by default, the whole project.")],
    project: Folder = HERE,
    as_json: AsJson = False,
) -> int:
    """Report every error and warning in the definitions."""
    checked = Project(project)
    problems = checked.validate(files)
    errors = len(errors_among(problems))
    if as_json:
        print_json([problem._asdict() for problem in problems])
    else:
        for problem in problems:
            print_text(str(problem))
    if problems:
        say(f"{_count(errors, 'error')}, {_count(len(problems) - errors, 'warning')}.")
    elif files or any((checked.folder / name).is_dir() for name in ("workflows", "resources")):
        say("No problems.")
    else:
        say(f"Nothing to check: {checked.folder} has no workflows or resources folder.")
    return 2 if errors else 0


def schema(*, project: Folder = HERE) -> None:
    """Print the JSON Schema of a workflow file, for editors."""
    print_json(workflow_schema())


def init(*, project: Folder = HERE) -> None:
    """Make a starter project."""
    for file, is_written in write_starter(project):
        say(f"Wrote {file}" if is_written else f"Kept what was there instead of {file}")
    say(f"Next: {command_line(project, 'run', 'hello')}")


def completion(
    shell: Annotated[Literal["bash", "zsh", "fish"], Parameter(help="The shell.")], /
) -> None:
    """Print a completion script for a shell to source."""
    import shtab

    print(shtab.complete(whole_parser(), shell))


def demo() -> None:
    """Watch a workflow get killed twice, and recover."""
    from onward.cli.demo.story import tell

    tell()


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
