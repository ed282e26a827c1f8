"""A workflow, as its file states it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, WithJsonSchema

from onward.definitions.fields import (
    AS_TYPED,
    Flag,
    Integer,
    Model,
    Name,
    Nested,
    OneOrMore,
    Period,
    Text,
    Variable,
    between,
    blank,
    keys_of,
)
from onward.definitions.inputs import Input
from onward.definitions.model_errors import validate
from onward.definitions.problems import Finding, Location
from onward.definitions.scalars import as_typed, describe, is_null
from onward.definitions.steps import step_type
from onward.definitions.steps.base import ProcessStep, Step, UnknownStep
from onward.definitions.steps.control import has_body
from onward.definitions.steps.defaults import Defaults, with_defaults
from onward.definitions.steps.undoing import OF_AN_UNDO
from onward.definitions.steps.verify import OF_A_VERIFY, Asking, Verify
from onward.definitions.templates.render import MAPPING_METHODS, references, templates_in
from onward.definitions.times import Zone
from onward.definitions.workflows.paths import MAIN, PHASES
from onward.definitions.workflows.triggers import Trigger
from onward.errors import Refused, in_words

MAX_STEPS = 10_000

StepTypes = Callable[[str], type[Step]]
_ONE_TO_TWENTY = WithJsonSchema({"type": "integer", "minimum": 1, "maximum": 20})


class Policy(StrEnum):
    RESUME_FROM_LAST_INCOMPLETE = "RESUME_FROM_LAST_INCOMPLETE"
    RESUME_FROM_START = "RESUME_FROM_START"
    RESUME_UNLESS_IN_DOUBT = "RESUME_UNLESS_IN_DOUBT"
    ABORT = "ABORT"


class Recovery(Model):
    auto_resume_on_restart: Flag = False
    policy: Annotated[Policy, AS_TYPED] = Policy.RESUME_FROM_LAST_INCOMPLETE
    max_auto_resume_attempts: Annotated[Integer, between(1, 20), _ONE_TO_TWENTY] = 3
    also_resume: tuple[Literal["webhook", "schedule"], ...] = ()
    on_definition_change: Annotated[Literal["stop", "continue"], AS_TYPED] = "stop"


# One workflow as its file states it. Its steps still hold their templates, and the modules that
# they call are only names.
class Workflow(Model):
    name: Name
    version: Text | None = None
    description: Text | None = None
    timezone: Zone | None = None
    inputs: dict[str, Nested[Input]] = Field(default_factory=dict)
    key: Text | None = None
    triggers: tuple[Nested[Trigger], ...] = ()
    timeout: Period | None = None
    concurrency: Annotated[Integer, between(1, 1024)] | None = None
    fail_fast: Flag = True
    recovery: Nested[Recovery] = Field(default_factory=blank(Recovery))
    secrets: Annotated[tuple[Variable, ...], OneOrMore] = ()
    defaults: Nested[Defaults] = Field(default_factory=blank(Defaults))
    steps: tuple[Nested[Step], ...] = ()
    on_failure: tuple[Nested[Step], ...] = ()
    finally_: tuple[Nested[Step], ...] = ()
    outputs: dict[str, Any] = Field(default_factory=dict)

    hints: ClassVar[dict[str, str]] = dict.fromkeys(
        ("cwd", "shell", "envFile", "env", "python"), "goes under 'defaults', or on a step"
    )

    def placed(self) -> Iterator[tuple[tuple[str, int], Step]]:
        """Yields every step, with its phase and its index in that phase."""
        for phase, steps in zip(PHASES, (self.steps, self.on_failure, self.finally_), strict=True):
            for index, step in enumerate(steps):
                yield (phase, index), step

    def bodies(self) -> Iterator[tuple[Location, Step]]:
        """Yields every step, `verify` and `compensate`, with its location."""
        for at, step in self.placed():
            yield from (((*at, *inner), body) for inner, body in step.with_inner_steps())

    def vars_used(self) -> Iterator[tuple[Location, str | None]]:
        """Yields each use of `vars` in a valid workflow, with the name that follows, if any."""
        own = (
            ((*at, *where), text) for at, step in self.placed() for where, text in step.templates()
        )
        for at, template in (*own, *templates_in(self.outputs, ("outputs",))):
            names = (used.name for used in references(template) if used.root == "vars")
            yield from ((at, None if name in MAPPING_METHODS else name) for name in names)

    def triggers_of(self, type: str) -> list[Trigger]:
        return [trigger for trigger in self.triggers if trigger.type == type]

    @property
    def zone(self) -> str:
        return self.timezone or next((one.timezone for one in self.triggers_of("schedule")), "UTC")

    @property
    def credentials(self) -> list[str]:
        """The variables that hold the secrets of its webhooks, which no step is given."""
        return [trigger.webhook.secret_env for trigger in self.triggers if trigger.webhook]

    def needs(self) -> dict[str, tuple[str, ...]]:
        """Returns the steps that each step waits for: its `dependsOn`, or the one above it."""
        needs: dict[str, tuple[str, ...]] = {}
        above: tuple[str, ...] = ()
        for (_, index), step in self.placed():
            above = above if index else ()
            needed = above if step.depends_on is None else tuple(dict.fromkeys(step.depends_on))
            needs.setdefault(step.id, needed)
            above = (step.id,)
        return needs


def parse_workflow(tree: Any, findings: list[Finding], types: StepTypes = step_type) -> Workflow:
    """Builds a workflow from parsed YAML, and adds what is wrong with it to `findings`.

    If anything is wrong, the result has stand-ins, and is only fit to be validated further.
    """
    if not isinstance(tree, dict):
        findings.append(Finding((), "a workflow is a mapping with 'name' and 'steps'"))
        return Workflow.model_construct(name="")
    header = {key: value for key, value in tree.items() if key not in PHASES}
    workflow = validate(Workflow, header, findings) or Workflow.model_construct(name="")
    parts: dict[str, Any] = {
        field: tuple(
            with_defaults(step, workflow.defaults)
            for step in _parse_steps(phase, tree.get(phase), findings, types)
        )
        for field, phase in zip(("steps", "on_failure", "finally_"), PHASES, strict=True)
    }
    if isinstance(declared := tree.get("inputs"), dict) and not workflow.inputs:
        stand_in = Input(type="json")
        parts["inputs"] = {
            name: validate(Input, declared[name], []) or stand_in for name in declared
        }
    if workflow.timezone:
        parts["triggers"] = tuple(
            trigger.in_zone(workflow.timezone) for trigger in workflow.triggers
        )
    return workflow.model_copy(update=parts)


def _parse_steps(
    phase: str, steps: Any, findings: list[Finding], types: StepTypes
) -> tuple[Step, ...]:
    if phase != MAIN and (is_null(steps) or steps == []):
        return ()
    if not isinstance(steps, list) or not steps:
        findings.append(Finding((phase,), f"'{phase}' must list at least one step, as '- id: ...'"))
        return ()
    if len(steps) > MAX_STEPS:
        findings.append(Finding((phase,), f"over the limit of {MAX_STEPS:,} steps"))
        return ()
    return tuple(
        _parse_step(step, findings, types, (phase, index)) for index, step in enumerate(steps)
    )


def _parse_step(tree: Any, findings: list[Finding], types: StepTypes, at: Location) -> Step:
    if not isinstance(tree, dict):
        findings.append(Finding(at, f"a step is a mapping with an 'id', not {describe(tree)}"))
        return _stand_in(at)
    kind = str(as_typed(tree.get("type", "command")))
    implied = "python" if "call" in tree else "sub_workflow" if "module" in tree else None
    if "type" not in tree and "run" not in tree and implied:
        findings.append(Finding(at, f"'type' is missing; add type: {implied}"))
        kind = implied
    if not is_null(verify := tree.get("verify")):
        tree = tree | {"verify": _parse_verify(verify, findings, types, (*at, "verify"))}
    try:
        model = types(kind)
        if not (is_null(undo := tree.get("compensate")) or model.has_own_key("compensate_")):
            undo = _parse_body(undo, OF_AN_UNDO, findings, types, (*at, "compensate"))
            tree = tree | {"compensate": undo}
        if step := validate(model, tree, findings, at):
            step.templated()  # a plug-in's may raise, and here that can still be put in words
            return step
    except Refused as error:
        findings.append(Finding((*at, "type"), str(error)))
    except (Exception, SystemExit) as error:
        findings.append(Finding((*at, "type"), f"the type '{kind}' broke: {in_words(error)}"))
    return validate(UnknownStep, tree, []) or _stand_in(at)


def _parse_verify(tree: Any, findings: list[Finding], types: StepTypes, at: Location) -> Verify:
    tree = tree if isinstance(tree, dict) else {"run": tree}
    own = {key: tree[key] for key in tree if key in keys_of(Asking)}
    rest = {key: tree[key] for key in tree if key not in own}
    body = _parse_body(rest, OF_A_VERIFY, findings, types, at)
    for key, stated in (("queue", body.stated_queue), ("pool", body.stated_pool)):
        if stated:
            findings.append(Finding((*at, key), f"a verify runs on the {key} of its step"))
    asking = validate(Asking, own, findings, at) or Asking()
    return Verify(body, asking.settle, asking.answer)


def _parse_body(
    tree: Any, allowed: tuple[str, ...], findings: list[Finding], types: StepTypes, at: Location
) -> ProcessStep:
    """Reads a `verify` or a `compensate`, which may have only some of the keys of a step."""
    tree, name = tree if isinstance(tree, dict) else {"run": tree}, str(at[-1])
    with suppress(Refused):  # which `_parse_step` reports
        model = types(str(as_typed(tree.get("type", "command"))))
        fields = Step.model_fields.items()
        allowed += tuple(one.alias or "" for field, one in fields if model.has_own_key(field))
    alien = [key for key in tree if key in keys_of(Step) and key not in allowed]
    findings += [Finding((*at, key), f"a {name} has no '{key}' of its own") for key in alien]
    rest = {key: tree[key] for key in tree if key not in alien}
    body = _parse_step({"id": name, **rest}, findings, types, at)
    if isinstance(body, ProcessStep) and not has_body(body):
        return body
    if not isinstance(body, UnknownStep):
        does = "answer as a verify" if name == "verify" else "undo a step, as it runs no process"
        findings.append(Finding((*at, "type"), f"a {body.type} cannot {does}"))
    return ProcessStep(id=name)


def _stand_in(at: Location) -> Step:
    return UnknownStep.model_construct(id=f"#{at[0]}{at[-1]}")
