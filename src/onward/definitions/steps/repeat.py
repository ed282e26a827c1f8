"""`repeat`: running a step in rounds, until an expression holds."""

from typing import Annotated, ClassVar

from pydantic import AfterValidator, model_validator

from onward.definitions.fields import Duration, Integer, Model, Period, Text, between
from onward.definitions.steps.control import AddRounds, Control, StartContext
from onward.definitions.templates.render import as_expression

MAX_ROUNDS = 100_000


class Repeat(Model, Control):
    until: Annotated[Text, AfterValidator(as_expression)]
    every: Duration = 0
    max: Annotated[Integer, between(1, MAX_ROUNDS)] | None = None
    for_: Period | None = None

    # Its rounds are the items of a loop.
    concurrency: ClassVar[int] = 1
    tolerate_failures: ClassVar[int] = 0

    hints: ClassVar[dict[str, str]] = {
        "interval": "is called 'every' here",
        "timeout": "is called 'for' here",
        "while": "is not known; say when to stop, with 'until'",
    }

    @model_validator(mode="after")
    def _has_a_bound(self) -> "Repeat":
        if self.max is None and self.for_ is None:
            raise ValueError("it might never end; add a bound, such as max: 10 or for: 2h")
        return self

    def start(self, start: StartContext) -> AddRounds:
        return AddRounds()
