"""`python`: a function, called in a warm interpreter."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from onward.core.attempts import Job
from onward.definitions.fields import Text, matching
from onward.definitions.problems import Finding
from onward.definitions.steps.base import ScriptedStep
from onward.definitions.templates.render import render


class Python(ScriptedStep):
    call: Annotated[
        Text,
        matching(r"(?!.*\.py:)\w[\w-]*(\.\w+)*:\w+(\.\w+)*", "write it as package.module:function"),
    ]
    with_: dict[str, Any] = Field(default_factory=dict)

    def templated(self) -> dict[str, Any]:
        return {"env": self.env, "with": self.with_}

    def own_findings(self) -> Iterator[Finding]:
        for cause in self.retry.on if self.retry else ():
            if isinstance(cause, int):
                message = (
                    f"retry.on: a function fails with an exception, such as OSError, not {cause}"
                )
                yield Finding(("retry", "on"), message)

    def job(self, scope: Mapping[str, Any]) -> Job:
        return self._placed(Job(call=self.call, arguments=render(self.with_, scope, "with")), scope)
