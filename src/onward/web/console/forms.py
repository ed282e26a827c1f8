"""Reading the values that a person has typed into a form."""

import json
from collections.abc import Mapping
from typing import Any

from onward.errors import BadInputs, Refused
from onward.project.text import Scalar

_FIELD = "input."


def inputs_in(form: Mapping[str, str]) -> dict[str, Scalar]:
    """Returns a workflow's inputs or an approval's fields. An empty one is not given."""
    given = ((key, value) for key, value in form.items() if key.startswith(_FIELD) and value)
    return {key.removeprefix(_FIELD): Scalar(value) for key, value in given}


def comment_in(form: Mapping[str, str]) -> str | None:
    return form.get("comment", "").strip()[:2000] or None


def fields_of(error: Refused, otherwise: str = "") -> list[str]:
    """Returns the names of the fields that an error is about."""
    return [_FIELD + name for name in error.names] if isinstance(error, BadInputs) else [otherwise]


def from_json(text: str, noun: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refused(f'the {noun} is not JSON ({error}); text needs quotes: "text"') from None
