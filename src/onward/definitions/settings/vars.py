"""The setting `vars`: values that differ from one installation to the next, and are no secrets."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from onward.core.variables import MissingVariable, expand_with_defaults
from onward.definitions.fields import Text, matching
from onward.definitions.scalars import as_data, as_typed
from onward.errors import Refused


def _as_written(value: Any) -> Any:
    """Reads unquoted values as JSON does, but for a number that would change, such as 3.10."""
    if isinstance(value, dict):
        return {key: _as_written(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_as_written, value))
    data = as_data(value)
    return as_typed(value) if isinstance(data, float) and repr(data) != as_typed(value) else data


Vars = dict[
    Annotated[
        Text, matching(r"[^\W\d]\w*", "use letters, digits and '_', so that a template can name it")
    ],
    Annotated[Any, AfterValidator(_as_written)],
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
