"""What this process is doing for Onward, which decides what a call of a decorated function does."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from onward.errors import OnwardError

if TYPE_CHECKING:
    from onward.flows.body import Body

IMPORT_PATH = "ONWARD_IMPORT_PATH"
"""The variable that names the folder of a script outside the project, for its steps to import."""
IN_BODY = "ONWARD_IN_BODY"
"""The variable that a body's process has, and so any process that it starts."""

_IN_OTHER_PROCESS = (
    "was called in a process that its flow has started, where it would not be recorded; "
    "use .start() in the flow itself to run steps side by side"
)

body: "Body | None" = None
is_in_step = False  # true from the import of a step's module on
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
    if body is None and IN_BODY in os.environ:
        refuse_in_other_process(name)
    return body


def refuse_in_other_process(name: str) -> NoReturn:
    """Raises, and leaves a file for the body, which may never see another process's error."""
    with suppress(KeyError, OSError):
        open(_misuse_file(), "w").close()
    raise OnwardError(f"{name}() {_IN_OTHER_PROCESS}")


def _misuse_file() -> str:
    return f"{os.environ['ONWARD_OUTPUT']}.misuse"


def _take_misuse_file() -> bool:
    with suppress(KeyError, OSError):
        os.remove(_misuse_file())
        return True
    return False


def run_body(new: "Body", function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    global body
    body = new
    try:
        value = new.run(function, arguments)
    finally:
        body, is_misused = None, _take_misuse_file()
    if is_misused:
        raise OnwardError(f"a step {_IN_OTHER_PROCESS}")
    return value


@contextmanager
def importing() -> Iterator[None]:
    global is_importing, is_in_step
    is_importing = is_in_step = True
    try:
        yield
    finally:
        is_importing = False
