"""`llm`: one call to a chat model behind an OpenAI-compatible endpoint."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar
from urllib.parse import unquote

from pydantic import Field

from onward.definitions.fields import Text
from onward.definitions.steps.http_base import HttpAction

_NOT_OPTIONS = ("model", "messages", "response_format", "stream", "n", "tools")


class Llm(HttpAction):
    function = "onward.actions.llm:run"
    verbatim: ClassVar[tuple[str, ...]] = ("schema_",)

    model: Text
    api_key: Text | None = None
    system: Text | None = None
    prompt: Text
    schema_: dict[str, Any] | None = None
    options: dict[str, Any] = Field(default_factory=dict)

    def mistakes(self) -> Mapping[str, str]:
        found = dict(super().mistakes())
        if taken := [name for name in _NOT_OPTIONS if name in self.options]:
            found["options"] = f"'{taken[0]}' cannot be set: the step asks for one whole answer"
        if self.schema_ is not None and (why := next(_flaws(self.schema_), None)):
            found["schema"] = why
        return found


def _flaws(schema: dict[str, Any]) -> Iterator[str]:
    from jsonschema import Draft202012Validator, SchemaError  # slow, so only where it is needed

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        yield f"not a JSON Schema (2020-12), at {error.json_path}: {error.message}"
    parts = dict(_parts(schema, "#"))
    for pointer, part in parts.items():
        is_reference = pointer.endswith(("/$ref", "/$dynamicRef")) and isinstance(part, str)
        if is_reference and unquote(part) not in parts:
            yield f"'{part}' must point into this schema, as #/$defs/NAME does"


def _parts(value: Any, pointer: str) -> Iterator[tuple[str, Any]]:
    yield pointer, value
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts(part, f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}")
