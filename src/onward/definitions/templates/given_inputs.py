"""The inputs that a `with` gives to a workflow, from a trigger or from a module call."""

from collections.abc import Mapping
from typing import Any

from onward.definitions.scalars import Scalar, is_null
from onward.definitions.templates.render import render


def given_inputs(values: Mapping[str, Any], scope: Mapping[str, Any]) -> dict[str, Any]:
    """Expands the templates. An unquoted 3.10 is left for the type of its input to read."""
    return {
        name: value
        if isinstance(value, Scalar) and not is_null(value)
        else render(value, scope, f"with.{name}")
        for name, value in values.items()
    }
