"""`shell`: the program that runs a command's script, with its options."""

from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from onward.definitions.scalars import as_typed
from onward.definitions.templates.render import is_template


def _words(value: Any) -> tuple[str, ...]:
    words = [as_typed(word) for word in (value if isinstance(value, list) else [value])]
    if not words or not all(isinstance(word, str) and word.strip() for word in words):
        raise ValueError("expected a name such as bash, or a list such as [bash, -euo, pipefail]")
    if any(map(is_template, words)):
        raise ValueError("it is never a template")
    if not isinstance(value, list) and " -" in words[0]:
        raise ValueError(f"write it as a list: [{', '.join(words[0].split())}]")
    if words[-1] == "-c":
        raise ValueError("leave out -c, which is added")
    return tuple(words)


Shell = Annotated[
    tuple[str, ...],
    PlainValidator(_words),
    WithJsonSchema({"type": ["string", "array"], "minItems": 1}),
]
