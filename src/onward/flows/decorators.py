"""`@onward.step` and `@onward.flow`."""

import inspect
import os
import re
import sys
from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, overload

from onward.errors import OnwardError, did_you_mean
from onward.flows import current
from onward.flows.values import as_json

P = ParamSpec("P")
R = TypeVar("R")

FLOW_KEYS = "__onward_flow__"
"""The attribute of a flow's function that holds its decorator's keys."""
STEP_KEYS = (
    *("description", "when", "continueOnFailure", "timeout", "retry", "idempotent", "verify"),
    *("idempotencyKey", "forEach", "repeat", "queue", "pool", "env", "cwd", "envFile", "python"),
)
_IN_PYTHON = {
    "compensate": "use try and except",
    "dependsOn": "calls follow each other as the flow makes them",
    "skipDependents": "use if",
    "with": "pass arguments",
    "type": "it is its function",
    "call": "it is its function",
    "id": "it is named after its function",
}
_NESTED = ("retry", "recovery")  # their inner keys are Onward's too, unlike those of `env`


class Call(Generic[R]):
    """A call of a step that has been started, and runs beside its flow."""

    def __init__(self, result: Callable[[], R]) -> None:
        self._result = result

    def result(self) -> R:
        """Waits for its end, and returns its result or raises `onward.StepFailed`."""
        return self._result()


class StepFunction(Generic[P, R]):
    """A function that is a step when a flow calls it, and a plain function anywhere else."""

    def __init__(self, function: Callable[P, R], keys: dict[str, Any]) -> None:
        self._signature = signature_of(function)
        update_wrapper(self, function)
        self.function = function
        self._keys = keys
        self._name: str = function.__name__

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if (body := current.body_for(self._name)) is None:
            return self.function(*args, **kwargs)
        arguments = self._arguments(args, kwargs)
        result: R = body.result(body.start(self._name, self._step, arguments, waits=True))
        return result

    def start(self, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        """Starts the step, and goes on at once. Outside a flow, it runs it to its end first."""
        if (body := current.body_for(self._name)) is None:
            return _made_now(lambda: self.function(*args, **kwargs))
        arguments = self._arguments(args, kwargs)
        number = body.start(self._name, self._step, arguments, waits=False)
        return Call(lambda: body.result(number))

    def __reduce__(self) -> str:
        """It is pickled by its name, as a function is."""
        return self.function.__qualname__

    def _arguments(self, args: Any, kwargs: Any) -> dict[str, Any]:
        """Names the arguments, and refuses now those that `verify` could not take after a crash."""
        arguments = arguments_for(self._signature, args, kwargs)
        try:
            if self._verify_signature:
                self._verify_signature.bind(**arguments)
        except TypeError as error:
            raise OnwardError(
                f"the verify of {self._name}() must take the same arguments and defaults: {error}"
            ) from None
        return arguments

    @cached_property
    def _verify_signature(self) -> inspect.Signature | None:
        verify = self._keys.get("verify")
        return inspect.signature(verify) if callable(verify) else None

    @cached_property
    def _step(self) -> dict[str, Any]:
        step = {**self._keys, "type": "python", "call": name_of(self)}
        if callable(verify := step.get("verify")):
            step["verify"] = {"type": "python", "call": name_of(verify)}
        elif isinstance(verify, dict) and callable(verify.get("call")):
            step["verify"] = verify | {"type": "python", "call": name_of(verify["call"])}
        as_json(step, f"a key of the step {self._name}()")
        return step


@overload
def step(function: Callable[P, R], /) -> StepFunction[P, R]: ...
@overload
def step(**keys: Any) -> Callable[[Callable[P, R]], StepFunction[P, R]]: ...
def step(function: Callable[..., Any] | None = None, /, **keys: Any) -> Any:
    """Makes a function a step of the flows that call it. It takes a step's keys.

    `verify` is a function with the same arguments.
    """
    keys = _in_camel_case(keys)
    for key in (key for key in keys if key not in STEP_KEYS):
        hint = f": {_IN_PYTHON[key]}" if key in _IN_PYTHON else did_you_mean(key, STEP_KEYS)
        raise OnwardError(f"a flow's step has no '{key}'{hint}")
    return StepFunction(function, keys) if function else lambda found: StepFunction(found, keys)


@overload
def flow(function: Callable[P, R], /) -> Callable[P, R]: ...
@overload
def flow(**keys: Any) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def flow(function: Callable[..., Any] | None = None, /, **keys: Any) -> Any:
    """Marks a function as a workflow. Its keys, such as `recovery`, are for `Project.run`.

    After a crash the function runs again from the top, so all its effects belong in steps.
    """

    def mark(found: Callable[P, R]) -> Callable[P, R]:
        require_plain(found)
        setattr(found, FLOW_KEYS, _in_camel_case(keys))
        return found

    return mark(function) if function else mark


def require_plain(body: Callable[..., Any]) -> None:
    kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(is_kind(body) for is_kind in kinds):
        raise OnwardError(
            f"the flow {body.__name__} must be a plain function, with no async or yield; "
            "its steps may be async, and .start() runs them side by side"
        )


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    for one in (signature := inspect.signature(function)).parameters.values():
        if one.kind in (one.POSITIONAL_ONLY, one.VAR_POSITIONAL):
            raise OnwardError(
                f"{function.__name__}() cannot take '{one}', since arguments are stored by name"
            )
    return signature


def arguments_for(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any]:
    bound = signature.bind(*args, **kwargs)
    return dict(zip(signature.parameters, bound.args, strict=False)) | bound.kwargs


def name_of(function: Any) -> str:
    """Returns `module:function`, or raises OnwardError if no other process could import that."""
    module, name = sys.modules.get(function.__module__), function.__qualname__
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    home, file = function.__module__, getattr(module, "__file__", None)
    if found is not function or (home == "__main__" and not os.path.isfile(file or "")):
        raise OnwardError(
            f"{name} cannot be imported by its name; define it at the top level of a file"
        )
    if home == "__main__":
        spec = getattr(module, "__spec__", None)
        home = spec.name if spec else _module_of_script(os.path.basename(str(file)))
    return f"{home}:{name}"


def _module_of_script(file: str) -> str:
    name, _, suffix = file.partition(".")
    if suffix != "py" or name in sys.builtin_module_names:
        raise OnwardError(
            f"its steps could not import the script {file}; give it a name such as my_job.py, "
            "with one dot, that no module of Python has"
        )
    return name


def _made_now(function: Callable[[], R]) -> Call[R]:
    try:
        value = function()
    except Exception as error:

        def fail(error: Exception = error) -> R:
            raise error

        return Call(fail)
    return Call(lambda: value)


def _in_camel_case(keys: dict[str, Any]) -> dict[str, Any]:
    def camel(name: str) -> str:
        return re.sub(r"_(.)", lambda found: found[1].upper(), name)

    return {
        camel(name): _in_camel_case(value) if name in _NESTED and type(value) is dict else value
        for name, value in keys.items()
        if value is not None
    }
