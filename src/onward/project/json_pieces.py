"""The JSON of views, a step at a time, so that its outputs are never all in memory."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace

from onward.project.views import Execution, View


def json_pieces(value: View | Iterable[View], indent: int | None = None) -> Iterator[str]:
    """Yields the text that `json.dumps` would give for the `to_json` of these."""
    line, step = ("\n", " " * indent) if indent else ("", "")
    comma = f",{line or ' '}"
    if not isinstance(value, View):
        before = "[" + line
        for view in value:
            yield before + step
            yield from (piece.replace("\n", line + step) for piece in json_pieces(view, indent))
            before = comma
        yield line + "]" if before == comma else "[]"
    elif isinstance(value, Execution) and value.steps:
        rest = json.dumps(replace(value, steps=()).to_json(), indent=indent)
        yield f'{rest.removesuffix(line + "}")}{comma}{step}"steps": '
        yield from (piece.replace("\n", line + step) for piece in json_pieces(value.steps, indent))
        yield line + "}"
    else:
        yield json.dumps(value.to_json(), indent=indent)
