"""Running a Python step's function in a unit test, with no project and no engine."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onward.core.context import Context, context

__all__ = ["step_context"]


@contextmanager
def step_context(
    *,
    execution_id: str = "test",
    step_id: str = "step",
    attempt: int = 1,
    idempotency_key: str = "test-key",
) -> Iterator[Context]:
    """Makes `onward.context()` work within the block, and yields what that returns.

    Its `artifacts` and `checkpoint` are empty folders, which are removed at the end of the block.
    """
    with tempfile.TemporaryDirectory(prefix="onward-step-") as folder:
        for name in ("artifacts", "checkpoint"):
            Path(folder, name).mkdir()
        variables = {
            "ONWARD_EXECUTION_ID": execution_id,
            "ONWARD_STEP_ID": step_id,
            "ONWARD_ATTEMPT": str(attempt),
            "ONWARD_IDEMPOTENCY_KEY": idempotency_key,
            "ONWARD_ARTIFACTS": f"{folder}/artifacts",
            "ONWARD_CHECKPOINT": f"{folder}/checkpoint",
            "ONWARD_OUTPUT": f"{folder}/output",
        }
        before = {name: os.environ[name] for name in variables if name in os.environ}
        try:
            os.environ.update(variables)
            yield context()
        finally:
            for name in variables:
                os.environ.pop(name, None)
            os.environ.update(before)
