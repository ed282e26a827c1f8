"""Validating parsed YAML against a model, with every mistake put in the user's terms."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from onward.definitions.fields import M, Model, keys_of
from onward.definitions.problems import Finding, Location
from onward.definitions.scalars import describe
from onward.errors import did_you_mean

_EXPECTED = {
    "string_type": "text",
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
    "list_type": "a list",
    "tuple_type": "a list",
}


def validate(model: type[M], tree: Any, findings: list[Finding], at: Location = ()) -> M | None:
    """Builds a model from a tree, and adds what is wrong with it to `findings`.

    It leaves out the bad keys, so that the rest can be validated further in the same pass. It
    returns None if no model can be built without them.
    """
    try:
        return model.model_validate(tree)
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)
    findings += [Finding((*at, *error["loc"]), _explain(model, error)) for error in errors]
    if not isinstance(tree, dict):
        return None
    bad = {error["loc"][0] for error in errors if error["loc"]}
    try:
        return model.model_validate({key: tree[key] for key in tree if key not in bad})
    except ValidationError:
        return None


def _explain(model: type[Model], error: ErrorDetails) -> str:
    location, kind = error["loc"], error["type"]
    keys = [part for part in location if isinstance(part, str) and part != "[key]"]
    if kind == "extra_forbidden":
        return _unknown_key(_model_at(model, location[:-1]), keys[-1])
    if kind == "missing":
        return f"'{keys[-1]}' is missing"
    if kind == "value_error":
        message = str(error["ctx"]["error"])
    elif kind in _EXPECTED:
        message = f"expected {_EXPECTED[kind]}, not {describe(error['input'])}"
    elif kind in ("enum", "literal_error"):
        choices = error["ctx"]["expected"].split("'")[1::2]
        message = f"unknown value {describe(error['input'])}"
        message += did_you_mean(str(error["input"]), choices)
    elif kind == "too_short":
        message = "must not be empty"
    else:
        message = error["msg"]
    return f"{'.'.join(keys)}: {message}" if keys else message


def _unknown_key(model: type[Model], key: str) -> str:
    if key in model.hints:
        return f"'{key}' {model.hints[key]}"
    if "\xa0" in key:
        return f"unknown key {key!r}; replace its no-break spaces with plain ones"
    return f"unknown key '{key}'{did_you_mean(key, keys_of(model))}"


def _model_at(model: type[Model], location: Location) -> type[Model]:
    for part in location:
        if isinstance(part, str) and part in keys_of(model):
            model = next(_models_in(keys_of(model)[part]), model)
    return model


def _models_in(annotation: Any) -> Iterator[type[Model]]:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
