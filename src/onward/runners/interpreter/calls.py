"""An interpreter's main loop: a call of a step's function for each request."""

import importlib
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from onward.core.outputs import encode_output
from onward.errors import StepFailed
from onward.flows import current
from onward.flows.values import flaw_in
from onward.runners.interpreter.info_logging import InfoLogging
from onward.runners.interpreter.messages import READY, packed, unpacked
from onward.runners.interpreter.no_reply import got_no_reply
from onward.runners.interpreter.process_state import ProcessState
from onward.runners.interpreter.sources import ProjectFinder, Sources

if TYPE_CHECKING:
    from onward.flows.body import Body

_MAX_ERROR_CHARACTERS = 100_000  # the keeper cuts it further, once secrets are masked
_OWN_FRAMES = (os.path.dirname(__file__), os.path.dirname(current.__file__), "<frozen importlib")


def serve(channel: int, project: str, links: dict[str, str]) -> None:
    """Answers requests until the keeper closes the channel. All are for one module."""
    os.set_inheritable(channel, False)
    homes = (os.environ.get(current.IMPORT_PATH), os.getcwd(), project)
    folders, pid = [*dict.fromkeys(filter(None, homes))], os.getpid()
    # Cached bytecode is checked to the second only, and would hide a quick edit.
    sys.dont_write_bytecode = True
    with suppress(OSError):
        os.write(channel, READY)
    request = _receive(channel)
    # Folders may have changed in the wait. `invalidate_caches` would import `email`, and much else.
    sys.path_importer_cache.clear()
    sys.path_importer_cache.update({f: ProjectFinder(f, _run.__code__) for f in folders})
    package = request[0].partition(":")[0].partition(".")[0] if request else "onward"
    if package != "onward":
        sys.path[:0] = folders
    sources, is_first = Sources(links), True
    state = ProcessState(InfoLogging(package).set_up, sources.note_imports)
    while request:
        if sources.have_changed():
            reply: dict[str, Any] = {"stale": True, "spent": True}
        else:
            target, arguments, variables, history = request
            sources.begin()
            state.begin(variables)
            body = None if history is None else _body(history, channel)
            reply = _call(target, arguments, body, state if is_first else None)
            if os.getpid() != pid:
                os._exit(0)  # a fork of the step has come back here
            sources.note_imports()
            if body and not body.has_begun and "details" in reply:
                reply["details"]["could_not_start"] = True
            # What a body leaves in a global or a cache would keep the next from making its calls.
            is_used_up = "raised" in reply or (body is not None and package != "onward")
            reply["spent"], is_first = is_used_up or not state.restore(), False
        _send(channel, reply)
        request = None if reply["spent"] else _receive(channel)


def _body(history: Any, channel: int) -> "Body":
    """Its process ends with its channel, so that no `except` or `finally` in it makes a call."""
    from onward.flows.body import Body

    def say(text: str) -> None:
        try:
            _send(channel, {"says": text})
        except OSError:
            os._exit(0)

    return Body(history, say, lambda: _receive(channel) or os._exit(0))


def _send(channel: int, message: Any) -> None:
    unsent = packed(message)
    while unsent:
        unsent = unsent[os.write(channel, unsent) :]


def _receive(channel: int) -> Any:
    received = bytearray()
    with suppress(ConnectionError):
        while data := os.read(channel, 1 << 16):
            received += data
            if request := unpacked(received):
                return request
    return None


def _call(
    target: str, arguments: dict[str, Any], body: "Body | None", fresh: ProcessState | None
) -> dict[str, Any]:
    try:
        value, is_typed = _run(target, arguments, body, fresh)
    except StepFailed as failure:
        return _stated_failure(failure)
    except BaseException as error:
        return _failure(error)
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
    try:
        if flaw := is_typed and flaw_in(value):  # its flow would get another type than it names
            raise TypeError(flaw)
        output = encode_output(value, _plain)
    except Exception as error:
        return _unusable(f"not JSON: {error}")
    if is_typed and output is None:
        return _unusable("over the limit of 1 MiB; return the path of a file instead")
    return {"output": output}


def _unusable(why: str) -> dict[str, Any]:
    error = f"it ran to its end, but its result is {why}"
    return {"error": error, "details": {"is_cut_short": True}}


def _run(
    target: str, arguments: dict[str, Any], body: "Body | None", fresh: ProcessState | None
) -> tuple[Any, bool]:
    """Returns the function's value, and whether the function has `@onward.step`.

    `fresh` is given only for the interpreter's first call, which imports the module.
    """
    module, _, path = target.partition(":")
    if fresh:
        with fresh.importing_step(), current.importing():
            try:
                importlib.import_module(module)
            except current.ImportStopped as stop:
                sys.modules[stop.module.__name__] = stop.module
    function: Any = sys.modules.get(module) or importlib.import_module(module)
    for name in path.split("."):
        function = getattr(function, name)
    decorators = sys.modules.get("onward.flows.decorators")
    if is_typed := bool(decorators and isinstance(function, decorators.StepFunction)):
        function = function.function
    try:
        if body:
            _require_plain(function)
            return current.run_body(body, function, arguments), False
        value = function(**arguments)
        return _asyncio().run(value) if hasattr(value, "__await__") else value, is_typed
    except SystemExit as exit:
        if exit.code:
            raise
        return None, False


def _require_plain(body: Any) -> None:
    from onward.flows.decorators import require_plain

    require_plain(body)


def _asyncio() -> Any:
    """Imports it apart from `_run`, so that no file of the project can stand in for it."""
    import asyncio

    return asyncio


def _plain(value: Any) -> Any:
    if _is_any(value, "pydantic.main", "BaseModel") and hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(type(value), "__dataclass_fields__"):
        return {f.name: getattr(value, f.name) for f in sys.modules["dataclasses"].fields(value)}
    if _is_any(value, "enum", "Enum"):
        return value.value
    if _is_any(value, "datetime", "date", "time"):
        return str(value.isoformat())
    is_number_or_id = _is_any(value, "decimal", "Decimal") or _is_any(value, "uuid", "UUID")
    if is_number_or_id or isinstance(value, os.PathLike):
        return str(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _is_any(value: object, module: str, *classes: str) -> bool:
    """Imports nothing, since there can be no instance of a class that is not loaded."""
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in classes)


def _stated_failure(failure: StepFailed) -> dict[str, Any]:
    seconds = failure.retry_after_seconds
    details = {
        "causes": [cause if type(cause) is int else _text(cause) for cause in failure.causes],
        "is_harmless": failure.is_harmless is True,
        "made_progress": failure._made_progress,
        "is_cut_short": got_no_reply(failure),
        "retry_after_seconds": float(seconds) if isinstance(seconds, int | float) else None,
    }
    return {"error": _text(failure), "details": details}


def _failure(error: BaseException) -> dict[str, Any]:
    sys.stderr = sys.__stderr__
    _drop_own_frames(error)
    sys.__excepthook__(type(error), error, error.__traceback__)
    kinds = type(error).__mro__[:-1]
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    causes = [name for kind in kinds for name in _names_of(kind)]
    details = {"causes": causes, "is_cut_short": got_no_reply(error)}
    return {"error": _text(text), "details": details, "raised": True}


def _names_of(kind: type) -> list[str]:
    """`HTTPError`, `requests.HTTPError` and `requests.exceptions.HTTPError` all name one class."""
    package = kind.__module__.partition(".")[0]
    return [kind.__name__, f"{package}.{kind.__name__}", f"{kind.__module__}.{kind.__name__}"]


def _text(value: object) -> str:
    """Returns a plain `str`, which is all that a message can hold, even of a subclass."""
    return str(value)[:_MAX_ERROR_CHARACTERS].encode(errors="replace").decode()


def _drop_own_frames(error: BaseException) -> None:
    frames, kept = error.__traceback__, []
    while frames:
        if not frames.tb_frame.f_code.co_filename.startswith(_OWN_FRAMES):
            kept.append(frames)
        frames = frames.tb_next
    error.__traceback__ = None
    for frames in reversed(kept):
        frames.tb_next, error.__traceback__ = error.__traceback__, frames
