"""What this process is doing for Onward, which decides what a call of a decorated function does."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any

from onward.errors import OnwardError

if TYPE_CHECKING:
    from onward.flows.body import Body

IMPORT_PATH = "ONWARD_IMPORT_PATH"
"""The variable that names the folder of a script outside the project, for its steps to import."""

body: "Body | None" = None
is_in_step = False  # or in the import of its module
is_importing = False


class ImportStopped(BaseException):
    """Ends the import of a script at the line that runs its flow, with all above it defined."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module


def body_for(name: str) -> "Body | None":
    """Returns the body that may make that call, or None outside an execution."""
    if body is None and is_in_step:
        raise OnwardError(
            f"{name}() was called inside a step, where it would not be recorded; call it in the "
            f"flow, or call {name}.function() to make it part of this step"
        )
    return body


def run_body(new: "Body", function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    global body
    body = new
    try:
        return new.run(function, arguments)
    finally:
        body = None


@contextmanager
def importing() -> Iterator[None]:
    global is_importing, is_in_step
    is_importing = is_in_step = True
    try:
        yield
    finally:
        is_importing = False
