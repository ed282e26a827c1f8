"""The setting `vars`: values that differ from one installation to the next, and are no secrets."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from onward.core.variables import MissingVariable, expand_with_defaults
from onward.definitions.fields import Text, matching
from onward.definitions.scalars import as_data
from onward.errors import Refused

Vars = dict[
    Annotated[
        Text, matching(r"[^\W\d]\w*", "use letters, digits and '_', so that a template can name it")
    ],
    Annotated[Any, AfterValidator(as_data)],
]


def values_of(stated: Mapping[str, Any], environment: Mapping[str, str]) -> dict[str, Any]:
    values = {}
    for name, value in stated.items():
        try:
            values[name] = _expanded(value, environment)
        except MissingVariable as error:
            raise Refused(f"vars.{name}: {error}") from None
    return values


def _expanded(value: Any, environment: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(inner, environment) for key, inner in value.items()}
    if isinstance(value, list):
        return [_expanded(inner, environment) for inner in value]
    return expand_with_defaults(value, environment) if isinstance(value, str) else value
