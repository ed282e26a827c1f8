"""`command`: a shell script, or a program and its arguments."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from onward.core.attempts import Job
from onward.definitions.problems import Finding
from onward.definitions.scalars import as_typed
from onward.definitions.steps.base import ScriptedStep
from onward.definitions.steps.shell import Shell
from onward.definitions.templates.render import as_text, render

_SHELL_LINE = re.compile(r"#!.*[/ ](?:ba|z|k|mk|da|a)?sh\b.*")


def _script_or_argv(value: Any) -> str | tuple[str, ...]:
    if isinstance(value, dict):
        raise ValueError("expected a script or a list; put quotes around a script that holds ': '")
    words = [as_typed(word) for word in (value if isinstance(value, list) else [value])]
    if not all(isinstance(word, str) for word in words):
        raise ValueError("each element must be text; put quotes around it")
    if not words or not words[0].strip():
        raise ValueError("must not be empty")
    return tuple(words) if isinstance(value, list) else words[0]


class Command(ScriptedStep):
    run: Annotated[
        str | tuple[str, ...],
        PlainValidator(_script_or_argv),
        WithJsonSchema({"type": ["string", "array", "boolean"], "minItems": 1}),
    ]
    shell: Shell | None = None

    def templated(self) -> dict[str, Any]:
        return {"env": self.env, "run": None if isinstance(self.run, str) else self.run}

    def untemplated_code(self) -> dict[str, str]:
        return {"run": self.run} if isinstance(self.run, str) else {}

    def own_findings(self) -> Iterator[Finding]:
        if isinstance(self.run, str) and re.match(r"\s+#!", self.run):
            yield Finding(
                ("run",), "run: a #! line counts only at the very start of a script", "warning"
            )
        for cause in self.retry.on if self.retry else ():
            if isinstance(cause, str) or not 1 <= cause <= 255:
                message = (
                    f"retry.on: a command fails with an exit code from 1 to 255, not {cause!r}"
                )
                yield Finding(("retry", "on"), message)

    def in_shell_of(self, step: "Command") -> "Command":
        """Returns it with that step's #! line, if that names a shell and this script has none."""
        line = isinstance(step.run, str) and _SHELL_LINE.match(step.run)
        if not line or not isinstance(self.run, str) or self.run.startswith("#!"):
            return self
        return self.model_copy(update={"run": f"{line[0]}\n{self.run}"})

    def job(self, scope: Mapping[str, Any]) -> Job:
        if isinstance(self.run, str):
            job = Job([*(self.shell or ["/bin/sh"]), "-c", self.run], is_script=True)
        else:
            job = Job([as_text(word) for word in render(self.run, scope, "run")])
        return self._placed(job, scope)
