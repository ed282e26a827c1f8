"""`defaults`: where and how a workflow's own steps run, unless they say otherwise."""

from dataclasses import replace
from typing import Any, TypeVar

from pydantic import Field

from onward.definitions.fields import Environment, Model, Period
from onward.definitions.steps.base import PathText, ProcessStep, ScriptedStep, Step
from onward.definitions.steps.command import Command
from onward.definitions.steps.shell import Shell

S = TypeVar("S", bound=Step)


class Defaults(Model):
    cwd_: PathText | None = None
    shell: Shell | None = None
    env_file_: PathText | None = None
    env: Environment = Field(default_factory=dict)
    python: PathText | None = None
    timeout: Period | None = None


def with_defaults(step: S, defaults: Defaults) -> S:
    """Fills in a step that runs a process. Its `verify` and its undo take after it."""
    if not (defaults.model_fields_set or step.verify or step.undo_step):
        return step
    given = {name: value for name, value in defaults if value}
    filled: dict[str, Any] = {}
    if isinstance(step, ProcessStep):
        filled = _lacking(step, given) | {"env": defaults.env | step.env}
        filled["timeout"] = step.timeout or defaults.timeout
        if verify := step.verify:
            filled["verify"] = replace(verify, body=_taking_after(verify.body, step, given))
    if isinstance(undo := step.undo_step, ProcessStep):
        env = (step.env if isinstance(step, ProcessStep) else {}) | undo.env
        undo = _taking_after(undo, step, given).model_copy(update={"env": env})
        filled["compensate_"] = with_defaults(undo, defaults)
    return step.model_copy(update=filled)


def _taking_after(body: ProcessStep, step: Step, defaults: dict[str, Any]) -> ProcessStep:
    filled = body.model_copy(update=_lacking(body, defaults | how_it_runs(step)))
    if isinstance(filled, Command) and isinstance(step, Command):
        return filled if how_it_runs(body).get("shell") else filled.in_shell_of(step)
    return filled


def how_it_runs(step: Step) -> dict[str, Any]:
    """Returns the values that a step may have from `defaults`, and that bear on its result."""
    return {name: value for name in _fields_of(step) if (value := getattr(step, name))}


def _lacking(step: Step, given: dict[str, Any]) -> dict[str, Any]:
    unset = (name for name in _fields_of(step) if getattr(step, name) is None)
    return {name: given[name] for name in unset if name in given}


def _fields_of(step: Step) -> list[str]:
    """Names the fields that say how a step runs. A plug-in's `shell` or `python` is not one."""
    names = ["env", "cwd_", "env_file_"] if isinstance(step, ProcessStep) else []
    if isinstance(step, ScriptedStep):
        names += [name for name in ("python", "shell") if name in type(step).model_fields]
    return names
