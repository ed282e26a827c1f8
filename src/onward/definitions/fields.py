"""The model that all definitions build on, and the types of their fields."""

import re
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, ClassVar, TypeVar, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetJsonSchemaHandler,
    GetPydanticSchema,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema, core_schema

from onward.definitions.durations import parse_duration
from onward.definitions.scalars import as_flag, as_integer, as_number, as_typed, describe, is_null


class Model(BaseModel):
    """The base of every definition. It is frozen, and its keys are in camel case.

    An unknown key is a mistake, and a key with no value counts as absent. The docstring of a
    workflow's model, or of a step's, would show in `onward schema`, so those have comments.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=lambda name: to_camel(name.rstrip("_")),
        defer_build=True,
    )

    hints: ClassVar[dict[str, str]] = {}
    """What to say of keys that people bring from elsewhere, which no spelling would fix."""

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = keys_of(cls)
        return {key: value for key, value in data.items() if not (key in known and is_null(value))}


M = TypeVar("M", bound=Model)
T = TypeVar("T")


class _BuiltWhenUsed:
    """Puts off making a model's validator until a file has its key, as each takes milliseconds.

    Threads may then make one at the same time, which is safe from Pydantic 2.14 on.
    """

    def __get_pydantic_core_schema__(self, model: type[Model], _: Any) -> CoreSchema:
        def validate(tree: Any) -> Model:
            return model.model_validate(tree)

        return core_schema.no_info_plain_validator_function(validate, metadata={"model": model})

    def __get_pydantic_json_schema__(self, own: CoreSchema, handler: GetJsonSchemaHandler) -> Any:
        model: type[Model] = own["metadata"]["model"]
        model.model_rebuild()
        # Only inside another schema does it become a part of `$defs`.
        return handler(core_schema.definitions_schema(model.__pydantic_core_schema__, []))


Nested = Annotated[M, _BuiltWhenUsed()]
"""A model inside another, which costs nothing unless a file gives it to that one."""
Parsed = Annotated[T, GetPydanticSchema(lambda kind, _: core_schema.is_instance_schema(kind))]
"""A value that is parsed before the model that holds it. `InstanceOf` would make its validator."""


def blank(model: type[M]) -> Callable[[], M]:
    """Returns a factory of one shared model with no keys given, which needs no validator."""
    shared = cast(M, model.model_construct())
    return lambda: shared


@cache
def keys_of(model: type[Model]) -> dict[str, Any]:
    """Returns the keys that a model has in YAML, with their types."""
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def matching(pattern: str, rule: str) -> AfterValidator:
    def validate(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{describe(text)} is not allowed; {rule}")
        return text

    return AfterValidator(validate)


def between(least: float, most: float) -> AfterValidator:
    def validate(number: float) -> float:
        if not least <= number <= most:
            raise ValueError(f"must be from {least} to {most}, not {number}")
        return number

    return AfterValidator(validate)


def _seconds(value: Any) -> float:
    if not isinstance(text := as_typed(value), str):
        raise ValueError(f"expected a duration such as 30s, not {describe(value)}")
    return parse_duration(text)


def _positive(seconds: float) -> float:
    if seconds == 0:
        raise ValueError("must be longer than 0")
    return seconds


AS_TYPED = BeforeValidator(as_typed)
OneOrMore = BeforeValidator(
    lambda value: value if isinstance(value, list | tuple | dict) else [value]
)

Text = Annotated[str, AS_TYPED, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Flag = Annotated[bool, BeforeValidator(as_flag)]
Integer = Annotated[int, BeforeValidator(as_integer)]
Number = Annotated[float, BeforeValidator(as_number)]
Duration = Annotated[
    float, BeforeValidator(_seconds), WithJsonSchema({"anyOf": [{"type": "string"}, {"const": 0}]})
]
Period = Annotated[Duration, AfterValidator(_positive)]
Name = Annotated[
    Text, matching(r"\w[\w .-]{0,127}", "use up to 128 letters, digits, spaces, '_', '-' and '.'")
]
Variable = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "use letters, digits and '_'")]
Environment = dict[Variable, Text]
