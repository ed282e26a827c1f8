"""`manual_approval`: a question for a person. Its `timeout` is the deadline."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field

from onward.definitions.fields import OneOrMore, Text
from onward.definitions.inputs import Input, validate_declared
from onward.definitions.problems import Finding
from onward.definitions.steps.base import Step
from onward.definitions.steps.control import (
    Control,
    Park,
    Parking,
    StartContext,
)
from onward.definitions.templates.render import render


class Approval(Step, Control):
    message: Text = "Go on?"
    approvers: Annotated[tuple[Text, ...], OneOrMore] = ()
    fields: dict[str, Input] = Field(default_factory=dict)

    parking: ClassVar[Parking] = Parking.FOR_PERSON
    hints: ClassVar[dict[str, str]] = Step.hints | {"deadline": "is called 'timeout' here"}

    @property
    def answerers(self) -> Sequence[str]:
        return self.approvers

    @property
    def answer_fields(self) -> Mapping[str, Input]:
        return self.fields

    def start(self, start: StartContext) -> Park:
        message = render(self.message, start.scope, "message", is_text=True)
        return Park(start.deadline, message or "")

    def templated(self) -> dict[str, Any]:
        return {"message": self.message}

    def own_findings(self) -> Iterator[Finding]:
        yield from validate_declared(self.fields, "fields")
        if self.retry:
            yield Finding(("retry",), "retry can never apply: an answer is final; remove it")
        if self.idempotent:
            message = (
                "an approval cannot be idempotent: a person may answer otherwise; remove the mark"
            )
            yield Finding(("idempotent",), message, "warning")
