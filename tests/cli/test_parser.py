"""The ways in which people write a command's arguments."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import pytest

from onward.cli.parser import Parameter, call
from onward.errors import Refused

HELP = Parameter("Help.")


def parsed(line):
    seen = {}

    def command(
        id: Annotated[str, HELP],
        step: Annotated[str | None, HELP] = None,
        /,
        *,
        dry_run: Annotated[bool, HELP] = False,
        limit: Annotated[int | None, HELP] = None,
        output: Annotated[str | None, HELP] = None,
        input: Annotated[list[str] | None, HELP] = None,
        role: Annotated[Literal["viewer", "admin"] | None, HELP] = None,
        folder: Annotated[Path | None, Parameter("Help.", ("--project",))] = None,
    ):
        seen.update({name: value for name, value in locals().items() if value and name != "seen"})

    call(command, "try", shlex.split(line))
    return seen


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("a --output x b", {"id": "a", "step": "b", "output": "x"}),
        ("--dry_run a", {"id": "a", "dry_run": True}),
        ("a --dry-run=YES", {"id": "a", "dry_run": True}),
        ("a --dry-run=false", {"id": "a"}),
        ("a --output -5e3 --limit -1", {"id": "a", "output": "-5e3", "limit": -1}),
        ("a --output=-x", {"id": "a", "output": "-x"}),
        ("a --output=--", {"id": "a", "output": "--"}),
        ("-- -x --limit", {"id": "-x", "step": "--limit"}),
        ("a --limit 1e2", {"id": "a", "limit": 100}),
        ("-1", {"id": "-1"}),
        ("a --input=k=v --input 'l= w_x'", {"id": "a", "input": ["k=v", "l= w_x"]}),
        ("a --project ~/x --role admin", {"id": "a", "folder": Path("~/x"), "role": "admin"}),
    ],
)
def test_arguments_are_read_in_any_order_and_spelling(line, expected):
    assert parsed(line) == expected


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("", "ID is missing"),
        ("a b c", "unexpected argument 'c'"),
        ("a --lim 1", "did you mean '--limit'"),
        ("a --limit 1 --limit 2", "--limit is given twice"),
        ("a --limit many", "a whole number"),
        ("a --output --dry-run", "--output needs a value"),
        ("a --output --version", "--output needs a value"),
        ("a --output", "--output needs a value"),
        ("a --dry-run=maybe", "true or false"),
        ("a --role boss", "choose from viewer, admin"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(line, why):
    with pytest.raises(Refused, match=why):
        parsed(line)
