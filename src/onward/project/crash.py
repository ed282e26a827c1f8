"""Running a command in a scratch project so that it can be crashed, as the demo does."""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from onward.runners.kill_tree import crashable


def crashable_command(
    project: Path, words: Sequence[str]
) -> AbstractContextManager["subprocess.Popen[bytes]"]:
    """Runs `onward` with these words. Leaving the context kills it, its keeper and its steps."""
    # The user's own settings would send it to their ledger.
    env = {name: value for name, value in os.environ.items() if not name.startswith("ONWARD_")}
    return crashable([sys.executable, "-P", "-m", "onward", *words], project, env)
