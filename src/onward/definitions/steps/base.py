"""What every step may have."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from onward.core.attempts import Job
from onward.core.backoff import backoff
from onward.definitions.fields import (
    Duration,
    Environment,
    Flag,
    Integer,
    Model,
    Name,
    Nested,
    Number,
    OneOrMore,
    Parsed,
    Period,
    Text,
    between,
    matching,
)
from onward.definitions.problems import Finding, Location
from onward.definitions.scalars import as_data, describe
from onward.definitions.settings.temporal import Queue
from onward.definitions.steps.for_each import ForEach
from onward.definitions.steps.repeat import Repeat
from onward.definitions.steps.verify import Verify
from onward.definitions.templates.render import as_expression, as_text, render, templates_in
from onward.errors import Refused

_LONGEST_BACKOFF_SECONDS = 86400

PathText = Annotated[Text, matching(r"[^\0]+", "give a path")]


def _cause(value: Any) -> int | str:
    cause = as_data(value)
    if type(cause) is int or isinstance(cause, str):
        return cause
    raise ValueError(
        f"expected an exit code, a status or the name of an exception, not {describe(value)}"
    )


class Retry(Model):
    max_attempts: Annotated[Integer, between(1, 1000)] = 3
    delay: Duration = Field(1.0, json_schema_extra={"default": "1s"})
    backoff: Annotated[Number, between(1, 100)] = 1
    on: Annotated[tuple[Annotated[int | str, BeforeValidator(_cause)], ...], OneOrMore] = ()

    def delay_after(self, failures: int, asked_seconds: float = 0) -> float:
        grown = backoff(failures, self.delay, _LONGEST_BACKOFF_SECONDS, self.backoff)
        return max(self.delay, grown, min(asked_seconds, _LONGEST_BACKOFF_SECONDS))


# One step as its file states it, with the keys that every type has. It is frozen, still holds its
# templates, and is shared by all executions of its definition.
class Step(Model):
    id: Annotated[Text, matching(r"\w[\w-]{0,59}", "use up to 60 letters, digits, '_' and '-'")]
    type: Text = "command"
    description: Text | None = None
    depends_on: Annotated[
        tuple[Text, ...] | None,
        OneOrMore,
        WithJsonSchema({"type": ["array", "string"], "items": {"type": ["string", "number"]}}),
    ] = None
    when: Annotated[Text, AfterValidator(as_expression)] | None = None
    skip_dependents_: Flag | None = None
    continue_on_failure_: Flag | None = None
    timeout: Period | None = None
    retry: Nested[Retry] | None = None
    idempotent: Flag | None = None
    idempotency_key: Text | None = None
    for_each: Nested[ForEach] | None = None
    repeat_: Nested[Repeat] | None = None
    verify: Annotated[Parsed[Verify] | None, WithJsonSchema({})] = None
    compensate_: Annotated[Parsed[Model] | None, WithJsonSchema({})] = None

    uses_zone: ClassVar[bool] = False
    """Whether the workflow's `timezone` can bear on its result, even with no template."""
    hints: ClassVar[dict[str, str]] = {
        "name": "is not a key of a step; it has an 'id', and may have a 'description'",
        "needs": "is called 'dependsOn' here",
        "condition": "is called 'when' here",
        "command": "is called 'run' here",
        **dict.fromkeys(("workdir", "working-directory", "workingDir"), "is called 'cwd' here"),
        **dict.fromkeys(("cwd", "envFile"), "is for a step that runs a process, or for 'defaults'"),
        "pool": "is for a step that runs a process, or a module",
        "undo": "is called 'compensate' here",
        "shell": "is for a command step, or for 'defaults'",
        "python": "is for a command or python step, or for 'defaults'",
    }

    @classmethod
    def has_own_key(cls, field: str) -> bool:
        """Tells whether its type gives that field's key another meaning, as a plug-in may."""
        alias = cls.model_fields[field].alias
        return any(one.alias == alias for name, one in cls.model_fields.items() if name != field)

    @property
    def stated_queue(self) -> str | None:
        return None

    @property
    def stated_pool(self) -> str | None:
        return None

    @property
    def undo_step(self) -> "Step | None":
        return self.compensate_ if isinstance(self.compensate_, Step) else None

    def with_inner_steps(self) -> Iterator[tuple[Location, "Step"]]:
        """Yields the step, and the `verify` and `compensate` that are written inside it."""
        yield (), self
        if self.verify:
            yield ("verify",), self.verify.body
        for at, body in self.undo_step.with_inner_steps() if self.undo_step else ():
            yield ("compensate", *at), body

    def templated(self) -> dict[str, Any]:
        """Returns the values of this type of step that may hold templates, by key."""
        return {}

    def untemplated_code(self) -> dict[str, str]:
        """Returns its scripts and queries, by key. They are never templates."""
        return {}

    def body_templates(self) -> Iterator[tuple[Location, str]]:
        yield from templates_in({"idempotencyKey": self.idempotency_key} | self.templated(), ())
        yield from templates_in(self._places(), ())

    def _places(self) -> dict[str, str | None]:
        """Returns the paths that say where it runs, by key. They may hold templates."""
        return {}

    def list_templates(self) -> Iterator[tuple[Location, str]]:
        if loop := self.for_each:
            values = {key: getattr(loop, key) for key in ("items", "file", "sheet", "key")}
            yield from templates_in(values, ("forEach",))
        if self.repeat_:
            yield from templates_in(self.repeat_.until, ("repeat", "until"))

    def templates(self) -> Iterator[tuple[Location, str]]:
        yield from templates_in(self.when, ("when",))
        yield from self.list_templates()
        yield from self.body_templates()
        yield from self.verify.templates() if self.verify else ()
        for at, text in self.undo_step.templates() if self.undo_step else ():
            yield ("compensate", *at), text

    def own_findings(self) -> Iterator[Finding]:
        """Yields the mistakes that only this type of step can make."""
        return iter(())


class UnknownStep(Step):
    """Stands in for one that cannot be read: it has a mistake, or its plug-in is gone."""


class PlacedStep(Step):
    """A step that may say where its processes run."""

    queue_: Queue | None = None
    pool_: Name | None = None

    @property
    def stated_queue(self) -> str | None:
        return self.queue_

    @property
    def stated_pool(self) -> str | None:
        return self.pool_


class ProcessStep(PlacedStep):
    """A step whose attempts run under a keeper."""

    env: Environment = Field(default_factory=dict)
    cwd_: PathText | None = None
    env_file_: PathText | None = None

    can_fail_harmlessly: ClassVar[bool] = False
    """Whether it can report that a failure had no effect, so that a retry needs no mark."""

    def job(self, scope: Mapping[str, Any]) -> Job:
        raise NotImplementedError

    def _places(self) -> dict[str, str | None]:
        return {"cwd": self.cwd_, "envFile": self.env_file_}

    def _placed(self, job: Job, scope: Mapping[str, Any]) -> Job:
        """Returns the job with the step's `env`, `cwd`, `envFile` and `python`."""
        paths = {}
        for key, template in self._places().items():
            if template is not None:
                paths[key] = render(template, scope, key, is_text=True)
                if not paths[key]:
                    raise Refused(f"{key}: {template} is empty")
        return job._replace(
            env=self.rendered_env(scope),
            cwd=paths.get("cwd", ""),
            env_file=paths.get("envFile", ""),
            python=paths.get("python", ""),
        )

    def spends_key(self) -> bool:
        """Tells whether a service may store its reply under the idempotency key, and replay it."""
        return False

    def answer_part(self, output: Any) -> Any:
        """Returns the part of its output that is the answer, when it is a `verify`."""
        return output

    def rendered_env(self, scope: Mapping[str, Any]) -> dict[str, str]:
        values = render(self.env, scope, "env")
        return {name: "" if value is None else as_text(value) for name, value in values.items()}


class ScriptedStep(ProcessStep):
    """A step that runs the user's own code, which may need its own Python."""

    python: PathText | None = None

    def _places(self) -> dict[str, str | None]:
        return super()._places() | {"python": self.python}
