"""The command's entry point: its arguments, and errors as exit codes."""

import gc
import io
import logging
import sys
from collections.abc import Collection

from onward.cli import parser, registry
from onward.cli.options import is_remote
from onward.cli.output import say, silence
from onward.cli.parser import HELP, Command
from onward.errors import BucketUnavailable, LedgerUnavailable, OnwardError, Refused, did_you_mean
from onward.project.problems import InvalidDefinition

_ELSEWHERE = {"resume": "'recover' or 'retry'", "status": "'list' or 'show'", "stop": "'cancel'"}
_HINTS = {
    "run": " (each input goes in its own --input NAME=VALUE)",
    "assets": " (assets are named with --select)",
}


def _with_project_last(words: list[str]) -> list[str]:
    """`onward --project DIR run ...` means the same as `onward run ... --project DIR`."""
    count = (
        2 if words[:1] == ["--project"] else int(bool(words) and words[0].startswith("--project="))
    )
    return words[count:] + words[:count]


def _dispatch(words: list[str], command: Command | dict[str, Command] | None) -> int:
    try:
        "".join(words).encode()
    except UnicodeEncodeError:
        raise Refused("an argument is not valid UTF-8 text") from None
    if words[:1] == [parser.VERSION]:
        return parser.print_version()
    if not words or words[0] in HELP:
        return _list_commands("onward", [(registry.PURPOSE, {}), *registry.purposes()])
    name, *words = words
    hint = _HINTS.get(name, "")
    if command is None:
        meant = _ELSEWHERE.get(name)
        hint = f"; did you mean {meant}?" if meant else did_you_mean(name, registry.names())
        raise Refused(f"unknown command '{name}'{hint or '; `onward --help` lists them'}")
    if not isinstance(command, dict):
        return parser.call(command, name, words, hint, _require_one_ledger)
    if not words or words[0] in HELP:
        purposes = {word: member.__doc__ or "" for word, member in command.items()}
        return _list_commands(f"onward {name}", [("Commands", purposes)])
    if words[0] not in command:
        raise Refused(f"unknown command '{name} {words[0]}'{did_you_mean(words[0], command)}")
    return parser.call(
        command[words[0]], f"{name} {words[0]}", words[1:], hint, _require_one_ledger
    )


def _require_one_ledger(name: str, options: Collection[str]) -> None:
    """Refuses what would act on a ledger here, while ONWARD_SERVER names another."""
    if not is_remote() or name in registry.ALWAYS_HERE:
        return
    unset = "to act on this machine, put `env -u ONWARD_SERVER` before the command"
    if name not in registry.THROUGH_A_SERVER:
        raise Refused(f"`{name}` cannot go through ONWARD_SERVER; {unset}")
    if "project" in options:
        raise Refused(f"both --project and ONWARD_SERVER name a project; {unset}")


def _list_commands(program: str, groups: list[tuple[str, dict[str, str]]]) -> int:
    print(f"usage: {program} COMMAND")
    for title, purposes in groups:
        print(f"\n{title}", *(f"  {name:12}{does}" for name, does in purposes.items()), sep="\n")
    print(f"\n`{program} COMMAND --help` describes one.")
    return 0


def main() -> None:
    words = _with_project_last(sys.argv[1:])
    command = registry.find(words[0]) if words else None
    gc.freeze()  # the imports, for which `__main__` turned collection off, are over
    gc.set_threshold(20_000)  # at 700, loading many definitions is a quarter collecting
    gc.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be text
    logging.basicConfig(format="onward: %(message)s")
    try:
        code = _dispatch(words, command)
        sys.stdout.flush()
    except InvalidDefinition as error:
        say(str(error))
        code = 2
    except OnwardError as error:
        say(f"onward: {error}")
        is_passing = isinstance(error, LedgerUnavailable | BucketUnavailable)
        code = 2 if isinstance(error, Refused) else 75 if is_passing else 1
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:
        silence(sys.stdout)
        code = 141
    sys.exit(code)
