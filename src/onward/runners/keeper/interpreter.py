"""A warm interpreter: calls the functions of Python steps, one at a time."""

import importlib
import json
import os
import sys
import threading
import time
from typing import Any

from onward.core.outputs import encode_output
from onward.errors import StepFailed

_MAX_ERROR_CHARACTERS = 100_000  # the keeper cuts it further, once secrets are masked
_CLOCK_TICK_NANOSECONDS = 10_000_000  # file times lag the clock by up to this much


class _Sources:
    """The files of the user's own modules, so that edited code never runs from memory."""

    def __init__(self) -> None:
        self._seen = set(sys.modules)
        self._changed_at: dict[str, int | None] = {}
        self._library = os.path.dirname(os.__file__)

    def note_imports(self, since_nanoseconds: int) -> None:
        if len(sys.modules) == len(self._seen):
            return
        for name in sys.modules.keys() - self._seen:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if file and not file.startswith(self._library) and "-packages/" not in file:
                at = _changed_at(file)
                # A file that changed while the step ran may be newer than what was imported.
                is_sure = at < since_nanoseconds - _CLOCK_TICK_NANOSECONDS
                self._changed_at[file] = at if is_sure else None
        self._seen = set(sys.modules)

    def have_changed(self) -> bool:
        return any(_changed_at(file) != at for file, at in self._changed_at.items())


def _changed_at(file: str) -> int:
    try:
        return os.stat(file).st_ctime_ns
    except OSError:
        return 0


def main(channel: int) -> None:
    os.set_inheritable(channel, False)
    project, pid = os.getcwd(), os.getpid()
    sys.path.insert(0, project)
    # Cached bytecode is checked to the second only, and would hide a quick edit.
    sys.dont_write_bytecode = True
    sources = _Sources()
    environment = vars(os.environ)["_data"]  # comparing `os.environ` itself takes 50 times as long
    with open(channel, "rb") as requests, open(channel, "wb", closefd=False) as replies:
        for line in requests:
            if sources.have_changed():
                reply: dict[str, Any] = {"stale": True}
            else:
                request, began = json.loads(line), time.time_ns()
                os.environ.update(request["env"])
                before = dict(environment)
                reply = _call(request["call"], request["arguments"])
                if os.getpid() != pid:
                    os._exit(0)  # a fork of the step has come back here
                sources.note_imports(began)
                os.chdir(project)
                reply["spent"] = "raised" in reply or _has_helpers() or environment != before
            replies.write(json.dumps(reply).encode() + b"\n")
            replies.flush()


def _has_helpers() -> bool:
    """Threads or processes that the step left, and that must not run on into another step."""
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return threading.active_count() > 1
    return True


def _call(target: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        value = _run(target, arguments)
    except StepFailed as failure:
        return _stated_failure(failure)
    except BaseException as error:
        return _failure(error)
    finally:
        for stream in (sys.stdout, sys.stderr):
            if stream and not stream.closed:
                stream.flush()
    try:
        return {"output": encode_output(value, _plain)}
    except (TypeError, ValueError) as error:
        return {"error": f"it ran to its end, but its result is not JSON: {error}", "details": {}}


def _run(target: str, arguments: dict[str, Any]) -> Any:
    module, _, path = target.partition(":")
    if module not in sys.modules:
        importlib.invalidate_caches()
    function: Any = importlib.import_module(module)
    for name in path.split("."):
        function = getattr(function, name)
    try:
        value = function(**arguments)
        if hasattr(value, "__await__"):
            import asyncio

            value = asyncio.run(value)
    except SystemExit as exit:
        if exit.code:
            raise
        return None
    return value


def _plain(value: object) -> str:
    from datetime import date
    from datetime import time as time_of_day
    from decimal import Decimal
    from uuid import UUID

    if isinstance(value, date | time_of_day):
        return value.isoformat()
    if isinstance(value, Decimal | UUID | os.PathLike):
        return str(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _stated_failure(failure: StepFailed) -> dict[str, Any]:
    seconds = failure.retry_after_seconds
    details = {
        "causes": [cause if type(cause) is int else str(cause) for cause in failure.causes],
        "is_harmless": failure.is_harmless is True,
        "retry_after_seconds": seconds if isinstance(seconds, int | float) else None,
    }
    return {"error": str(failure)[:_MAX_ERROR_CHARACTERS], "details": details}


def _failure(error: BaseException) -> dict[str, Any]:
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames, file=sys.__stderr__)
    kinds = type(error).__mro__[:-1]
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return {
        "error": text[:_MAX_ERROR_CHARACTERS],
        "details": {"causes": [name for kind in kinds for name in _names_of(kind)]},
        "raised": True,
    }


def _names_of(kind: type) -> list[str]:
    """`HTTPError`, `requests.HTTPError` and `requests.exceptions.HTTPError` all name one class."""
    package = kind.__module__.partition(".")[0]
    return [kind.__name__, f"{package}.{kind.__name__}", f"{kind.__module__}.{kind.__name__}"]


if __name__ == "__main__":
    main(int(sys.argv[1]))
