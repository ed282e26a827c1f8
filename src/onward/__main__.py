import gc
import os
import sys

_NO_KEEPER_HERE = ("--detach", "--help", "--project")


def main() -> None:
    # Imports make no garbage, and collecting during them costs every command a tenth of its time.
    gc.disable()
    words = sys.argv[1:]
    runs_here = words[:1] == ["run"] and not os.environ.get("ONWARD_SERVER")
    if runs_here and not any(word.startswith(_NO_KEEPER_HERE) for word in words):
        from onward.runners.keeper_process import EarlyKeeper

        with EarlyKeeper("."):
            _run_command()
    else:
        _run_command()


def _run_command() -> None:
    from onward.cli import main as cli

    cli.main()


if __name__ == "__main__":
    if not sys.flags.safe_path:
        del sys.path[0]  # the current folder, whose `copy.py` is no part of Onward
    main()
