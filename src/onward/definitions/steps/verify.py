"""`verify`: a step body that only reads, and says whether its step has had its effect."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import AfterValidator

from onward.definitions.fields import Duration, Model, Text
from onward.definitions.problems import Location
from onward.definitions.templates.render import as_expression, render, templates_in
from onward.errors import Refused

if TYPE_CHECKING:
    from onward.definitions.steps.base import ProcessStep

TIMEOUT_SECONDS = 300
OF_A_VERIFY = ("type", "description", "timeout")
"""The keys of `Step` that the body of a `verify` may have."""


class Asking(Model):
    """The keys that a `verify` has beside those of its body."""

    settle: Duration = 0
    answer: Annotated[Text, AfterValidator(as_expression)] | None = None


class Answer(NamedTuple):
    is_done: bool
    output: Any = None


@dataclass(frozen=True)
class Verify:
    """A step's `verify`: the body that is run, and how its output is read as yes or no."""

    body: "ProcessStep"
    settle: float
    answer: str | None

    def templates(self) -> Iterator[tuple[Location, str]]:
        yield from ((("verify", *at), text) for at, text in self.body.body_templates())
        yield from templates_in(self.answer, ("verify", "answer"))

    def answer_part(self, output: Any) -> Any:
        """Returns the part of the body's output that `answer_in` reads."""
        return self.body.answer_part(output) if self.answer is None else output

    def answer_in(self, said: Any, scope: Mapping[str, Any]) -> Answer:
        """Reads what `answer_part` gave. Raises Refused or TemplateError if it is no answer."""
        if self.answer is not None:
            said = render(self.answer, {**scope, "output": said}, "answer")
        if isinstance(said, str):
            with suppress(ValueError, RecursionError):
                said = json.loads(said, parse_constant=str)
        if isinstance(said, bool):
            return Answer(said)
        if isinstance(said, dict) and isinstance(said.get("done"), bool):
            return Answer(said["done"], said.get("output"))
        shown = json.dumps(said, ensure_ascii=False)[:100]
        raise Refused(f'it said {shown}, not true, false or {{"done": true, "output": …}}')
