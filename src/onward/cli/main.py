"""The command's entry point: its arguments, and errors as exit codes."""

import gc
import io
import logging
import sys

from cyclopts import (
    App,
    CycloptsError,
    UnknownCommandError,
    UnknownOptionError,
    UnusedCliTokensError,
)

from onward.cli.output import say, silence
from onward.cli.registry import app_for
from onward.errors import BucketUnavailable, LedgerUnavailable, OnwardError, Refused, did_you_mean
from onward.project.problems import InvalidDefinition

_ELSEWHERE = {"resume": "'recover' or 'retry'", "status": "'list' or 'show'", "stop": "'cancel'"}


def _with_project_last(words: list[str]) -> list[str]:
    """`onward --project DIR run ...` means the same as `onward run ... --project DIR`."""
    count = (
        2 if words[:1] == ["--project"] else int(bool(words) and words[0].startswith("--project="))
    )
    return words[count:] + words[:count]


def _dispatch(app: App, words: list[str]) -> int:
    try:
        "".join(words).encode()
    except UnicodeEncodeError:
        raise Refused("an argument is not valid UTF-8 text") from None
    code = app(words, exit_on_error=False, print_error=False)
    sys.stdout.flush()
    return code or 0


def _usage_error(app: App, error: CycloptsError, words: list[str]) -> str:
    error.verbose = False
    message = str(error).replace("Unused Tokens", "Unexpected arguments")
    if isinstance(error, UnknownCommandError) and words[0] not in app:
        meant = _ELSEWHERE.get(words[0])
        hint = f"; did you mean {meant}?" if meant else did_you_mean(words[0], list(app))
        return f"unknown command '{words[0]}'{hint or '; `onward --help` lists them'}"
    if words[0] == "run" and isinstance(error, UnknownOptionError | UnusedCliTokensError):
        return f"{message} Each input goes in its own --input NAME=VALUE."
    if words[0] == "assets" and isinstance(error, UnusedCliTokensError):
        return f"{message} Assets are named with --select."
    return message


def main() -> None:
    words = _with_project_last(sys.argv[1:])
    app = app_for(words)
    gc.freeze()  # the imports, for which `__main__` turned collection off, are over
    gc.set_threshold(20_000)  # at 700, loading many definitions is a quarter collecting
    gc.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be text
    logging.basicConfig(format="onward: %(message)s")
    try:
        code = _dispatch(app, words)
    except InvalidDefinition as error:
        say(str(error))
        code = 2
    except CycloptsError as error:
        say(f"onward: {_usage_error(app, error, sys.argv[1:])}")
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
