"""What a script's `#!` line asks for, and why a script will not start."""

import os
import re

from onward.core.places import program_named

_HEAD_BYTES = 512
_PATH_IN_SCRIPT = re.compile(r"[\w.~+-]*/[\w./+-]+")
_MOST_FILES = 50


def runner_of(script: str) -> list[str]:
    """Returns the words of its `#!` line, if it has one."""
    if not script.startswith("#!"):
        return []
    words = script[2:].partition("\n")[0].strip().split(maxsplit=1)
    # `env -S` splits the rest itself, and knows quotes.
    return words if words[1:] and words[1].startswith("-S") else " ".join(words).split()


def missing_program(runner: list[str], folder: str, search_path: str) -> str | None:
    """Returns the program of a `#!` line that is not there, looking past `env`."""
    programs = runner[:1]
    if os.path.basename(runner[0]) == "env":
        rest = " ".join(runner[1:]).removeprefix("-S").split()
        if rest and not rest[0].startswith("-") and "=" not in rest[0]:
            programs.append(rest[0])
    return next((name for name in programs if not program_named(name, folder, search_path)), None)


def flaw_of(name: str, folder: str, search_path: str) -> str | None:
    """Says what is wrong with a script's file, of which the system says only "not found"."""
    if not (path := program_named(name, folder, search_path)):
        return None
    try:
        with open(path, "rb") as file:
            first = os.fsdecode(file.readline(_HEAD_BYTES))
    except OSError:
        return None
    if first.startswith("\ufeff#!"):
        return f"{name} has a byte order mark before its #!; save it without one"
    if not (runner := runner_of(first)):
        return None
    if first.endswith("\r\n"):
        return f"{name} has Windows line ends (CRLF); save it with LF"
    if program := missing_program(runner, folder, search_path):
        return f"{name} begins with #! and {program}, which is not installed"
    return None


def flaw_behind(complaint: str, script: str, folder: str, search_path: str) -> str | None:
    """Looks among the files that a script names for the cause of its shell's complaint."""
    for name in [*dict.fromkeys(_PATH_IN_SCRIPT.findall(script))][:_MOST_FILES]:
        is_meant = name in complaint or "env:" in complaint
        if is_meant and (flaw := flaw_of(name, folder, search_path)):
            return flaw
    return None
