"""A workflow's inputs: their declarations, and binding values to them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime
from typing import Annotated, Any, Literal

from onward.core.attempts import MAX_OUTPUT_BYTES
from onward.definitions.fields import AS_TYPED, Flag, Model, OneOrMore, Text
from onward.definitions.problems import Finding, Location
from onward.definitions.scalars import (
    Scalar,
    as_data,
    as_flag,
    as_integer,
    as_number,
    as_typed,
    describe,
    is_null,
)
from onward.definitions.templates.render import as_text, templates_in
from onward.errors import BadInputs, did_you_mean


def _as_string(value: Any) -> str:
    if not isinstance(as_typed(value), str | int | float):
        raise ValueError(f"expected text, not {describe(value)}")
    return as_text(as_typed(value))


def _as_date(value: Any) -> str:
    text = value.isoformat() if type(value) is date else as_typed(value)
    with suppress(TypeError, ValueError):
        if date.fromisoformat(text).isoformat() == text:
            return str(text)
    is_time = isinstance(value, datetime) or re.match(r"\d{4}-\d\d-\d\d[T ]\d", str(text))
    hint = "; in a template, `| date` gives the day of a time" if is_time else ""
    raise ValueError(f"expected a date such as 2026-03-01, not {describe(value)}{hint}")


def _as_json(value: Any) -> Any:
    data = as_data(value)
    try:
        if isinstance(value, Scalar) and isinstance(data, str):
            data = json.loads(data)
        return json.loads(json.dumps(data, allow_nan=False))
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"expected JSON, not {describe(value)} ({error})") from None


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "string": _as_string,
    "integer": as_integer,
    "number": as_number,
    "boolean": as_flag,
    "date": _as_date,
    "json": _as_json,
}


class Input(Model):
    type: Annotated[Literal["string", "integer", "number", "boolean", "date", "json"], AS_TYPED] = (
        "string"
    )
    required: Flag = False
    default: Any = None
    description: Text | None = None
    choices: Annotated[tuple[Any, ...], OneOrMore] = ()

    @property
    def must_be_given(self) -> bool:
        return self.required and self.default is None

    @property
    def choice_values(self) -> list[Any]:
        return list(map(_CONVERTERS[self.type], self.choices))

    def convert(self, value: Any) -> Any:
        converted = _CONVERTERS[self.type](value)
        if self.choices and converted not in (choices := self.choice_values):
            hint = did_you_mean(as_text(converted), map(as_text, choices))
            raise ValueError(f"{describe(converted)} is not one of its choices{hint}")
        try:
            size = len(as_text(converted).encode())
        except UnicodeEncodeError:
            raise ValueError("is not valid UTF-8 text") from None
        if size > MAX_OUTPUT_BYTES:
            raise ValueError("is over the limit of 1 MiB; pass the path of a file instead")
        return converted


def bind_inputs(
    declared: Mapping[str, Input], given: Mapping[str, Any], noun: str = "input"
) -> dict[str, Any]:
    """Returns a value of the right type for each input, or raises BadInputs with every mistake.

    An optional input that is not given and has no default is None.
    """
    mistakes = [(n, unknown_input(n, declared, noun)) for n in given if n not in declared]
    bound: dict[str, Any] = {}
    for name, declaration in declared.items():
        value = declaration.default if given.get(name) is None else given[name]
        try:
            bound[name] = None if value is None else declaration.convert(value)
        except ValueError as error:
            mistakes.append((name, f"{noun} '{name}': {error}"))
        if value is None and declaration.required:
            mistakes.append((name, f"{noun} '{name}' ({declaration.type}) is required"))
    if mistakes:
        raise BadInputs(mistakes)
    return bound


def validate_declared(declared: Mapping[str, Input], key: str) -> Iterator[Finding]:
    """Yields each choice or default that its own declaration would refuse."""
    for name, one in declared.items():
        for field, value in [*(("choices", it) for it in one.choices), ("default", one.default)]:
            try:
                if value is not None:
                    one.convert(value)
            except ValueError as error:
                yield Finding((key, name, field), f"{key}.{name}.{field}: {error}")
                break


def validate_given(
    given: Mapping[str, Any], declared: Mapping[str, Input], at: Location, taker: str
) -> Iterator[Finding]:
    """Yields the mistakes in a `with` that can be told before its templates have values."""
    for name, value in given.items():
        if name not in declared:
            yield Finding((*at, "with", name), f"{taker}: {unknown_input(name, declared)}")
        elif not is_null(value) and not any(templates_in(value, ())):
            try:
                declared[name].convert(value)
            except ValueError as error:
                yield Finding((*at, "with", name), f"with.{name}: {error}")
    for name, declaration in declared.items():
        if declaration.must_be_given and is_null(given.get(name)):
            yield Finding((*at, "with"), f"{taker} requires the input '{name}'; add it to 'with'")


def unknown_input(name: str, declared: Mapping[str, Input], noun: str = "input") -> str:
    return f"unknown {noun} '{name}'{did_you_mean(name, declared) or '; none is declared'}"


def described(declared: Mapping[str, Input]) -> list[dict[str, Any]]:
    """Returns valid declarations as plain data."""
    return [
        {
            "name": name,
            "type": one.type,
            "required": one.must_be_given,
            "default": None if one.default is None else one.convert(one.default),
            "description": one.description,
            "choices": tuple(one.choice_values),
        }
        for name, one in declared.items()
    ]
