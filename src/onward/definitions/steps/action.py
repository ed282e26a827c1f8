"""The base of a step type whose work is one Python function: built in, or from a plug-in."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, get_args

from pydantic import ValidationInfo, field_validator

from onward.core.attempts import Job
from onward.definitions.fields import Model
from onward.definitions.problems import Finding
from onward.definitions.scalars import as_data, as_typed
from onward.definitions.steps.base import ProcessStep
from onward.definitions.templates.render import render

# These keys are newer than plug-ins, so a plug-in that has a key of the same name keeps it.
_GIVE_WAY = (
    *("queue_", "pool_", "cwd_", "env_file_"),
    *("continue_on_failure_", "skip_dependents_", "repeat_", "compensate_"),
)


class Action(ProcessStep):
    """A step type whose work is one Python function.

    Its fields are the step's keys, in camel case. They are expanded as templates, and passed to
    `function` as keyword arguments in an interpreter.
    """

    function: ClassVar[str]
    """The function to call, as `package.module:function`. The engine never imports it."""

    verbatim: ClassVar[tuple[str, ...]] = ()
    """The fields that are passed on as they were written, because they are code."""

    def mistakes(self) -> Mapping[str, str]:
        """Returns what makes the step invalid, by key. Values still hold their templates."""
        return {}

    def warnings(self) -> Mapping[str, str]:
        return {}

    @field_validator("*", mode="before")
    @classmethod
    def _read_unquoted(cls, value: Any, field: ValidationInfo) -> Any:
        name = field.field_name or ""
        if name in _GIVE_WAY and cls.has_own_key(name):
            return None  # the plug-in has its own meaning for that key
        if name in ProcessStep.model_fields:
            return value
        kinds = set(_leaves(cls.model_fields[name].annotation))
        if kinds <= {str, type(None)}:
            return _all_as_typed(value)
        reads_its_own = object in kinds or any(_is_model(kind) for kind in kinds)
        return value if reads_its_own else as_data(value)

    @field_validator("*")
    @classmethod
    def _leave_only_data(cls, value: Any, field: ValidationInfo) -> Any:
        return value if field.field_name in ProcessStep.model_fields else as_data(value)

    def templated(self) -> dict[str, Any]:
        fields = self._own_fields() - {*self.verbatim}
        return {"env": self.env, **self.model_dump(mode="json", by_alias=True, include=fields)}

    def own_findings(self) -> Iterator[Finding]:
        try:
            by_severity = {"error": dict(self.mistakes()), "warning": dict(self.warnings())}
        except (Exception, SystemExit) as error:  # a plug-in's fault must not take a server with it
            by_severity = {"error": {"type": f"the check of '{self.type}' broke: {error!r}"}}
        for severity, found in by_severity.items():
            yield from (Finding((key,), f"{key}: {why}", severity) for key, why in found.items())

    def job(self, scope: Mapping[str, Any]) -> Job:
        arguments = {
            name: value if name in self.verbatim else self.expand(name, value, scope)
            for name, value in self.model_dump(mode="json", include=self._own_fields()).items()
        }
        json.dumps(arguments, allow_nan=False)  # or it would be found out only once committed
        return self._placed(Job(call=self.function, arguments=arguments), scope)

    def expand(self, field: str, value: Any, scope: Mapping[str, Any]) -> Any:
        """Expands a field's templates. A field of text stays text, even as one whole template."""
        declared = type(self).model_fields[field]
        is_text = set(_leaves(declared.annotation)) <= {str, type(None)}
        return render(
            value, scope, declared.alias or field, is_text=is_text and isinstance(value, str)
        )

    def _own_fields(self) -> set[str]:
        return type(self).model_fields.keys() - ProcessStep.model_fields.keys()


def _leaves(annotation: Any) -> Iterator[Any]:
    arguments = [a for a in get_args(annotation) if isinstance(a, type) or get_args(a) or a is Any]
    if not get_args(annotation):
        yield annotation
    for argument in arguments:
        yield from _leaves(argument)


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Model)


def _all_as_typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _all_as_typed(item) for key, item in value.items()}
    return [_all_as_typed(item) for item in value] if isinstance(value, list) else as_typed(value)
