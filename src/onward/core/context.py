"""What a Python step can learn about its attempt."""

import os
from pathlib import Path
from typing import NamedTuple

from onward.errors import OnwardError

PROJECT_DIR = "ONWARD_PROJECT_DIR"


class Context(NamedTuple):
    """The identity of the running attempt, and the paths that it may write to."""

    execution_id: str
    step_id: str
    attempt: int
    idempotency_key: str
    artifacts: Path
    checkpoint: Path
    output: Path


def context() -> Context:
    """Describes the running attempt to a `python` step, or to a program that a `command` starts.

    Raises OnwardError outside a step.
    """
    try:
        return Context(
            execution_id=os.environ["ONWARD_EXECUTION_ID"],
            step_id=os.environ["ONWARD_STEP_ID"],
            attempt=int(os.environ["ONWARD_ATTEMPT"]),
            idempotency_key=os.environ["ONWARD_IDEMPOTENCY_KEY"],
            artifacts=Path(os.environ["ONWARD_ARTIFACTS"]),
            checkpoint=Path(os.environ["ONWARD_CHECKPOINT"]),
            output=Path(os.environ["ONWARD_OUTPUT"]),
        )
    except KeyError:
        raise OnwardError("onward.context() works only inside a step") from None


def project_folder() -> Path:
    """Returns the release of the project that a step runs from, whatever its `cwd`."""
    return Path(os.environ.get(PROJECT_DIR) or os.getcwd())
