"""`manual_approval`: a question for a person. Its `timeout` is the deadline."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from onward.definitions.fields import OneOrMore, Text
from onward.definitions.problems import Finding
from onward.definitions.steps.base import Step


class Approval(Step):
    message: Text = "Go on?"
    approvers: Annotated[tuple[Text, ...], OneOrMore] = ()

    hints: ClassVar[dict[str, str]] = Step.hints | {"deadline": "is called 'timeout' here"}

    def templated(self) -> dict[str, Any]:
        return {"message": self.message}

    def check(self) -> Iterator[Finding]:
        if self.retry:
            yield Finding(("retry",), "retry can never apply: an answer is final; remove it")
        if self.idempotent:
            message = (
                "an approval cannot be idempotent: a person may answer otherwise; remove the mark"
            )
            yield Finding(("idempotent",), message, "warning")
