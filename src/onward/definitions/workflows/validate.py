"""Mistakes that show when a workflow is read as a whole, by itself."""

import re
from collections.abc import Callable, Iterator

from onward.definitions.inputs import unknown_input, validate_declared, validate_given
from onward.definitions.problems import Finding, Location
from onward.definitions.steps.base import ProcessStep, Step, UnknownStep
from onward.definitions.steps.control import Parking, has_body, module_of, parking_of
from onward.definitions.steps.defaults import Defaults, how_it_runs
from onward.definitions.templates.render import (
    MAPPING_METHODS,
    Reference,
    TemplateError,
    only_inserts,
    references,
    templates_in,
)
from onward.definitions.toposort import order, show_cycle
from onward.definitions.workflows.model import Workflow
from onward.definitions.workflows.paths import MAIN, PHASES
from onward.definitions.workflows.triggers import Followed
from onward.errors import did_you_mean

_MEMBERS = {
    "execution": ("id", "workflow", "createdAt", "status", "error"),
    "trigger": ("type", "scheduledAt", "body", "event", "asset", "version", "execution"),
}
_STEP_MEMBERS = ("output", "artifacts", "status", "error")
_MEANT_AS_REPLY = ("body", "status", "headers", "output")
_DOLLAR = re.compile(r"\$\{([A-Za-z_]\w*)(?::?-[^{}]{0,200})?\}|(?<![\w$])\$([A-Z][A-Z0-9_]+)\b")
_TEMPLATE_IN_CODE = re.compile(
    r"\{\{-?[\s(]*((inputs|steps|execution|trigger|item|secrets|idempotencyKey|vars"
    r"|round|previous|output)\b(?:[^{}]|\{\}){0,200}?)\s*-?\}\}"
)
_MAX_SUGGESTIONS = 100  # each compares a word with every step's id


def validate_workflow(workflow: Workflow) -> Iterator[Finding]:
    graph = _Graph(workflow)
    yield from graph.own_findings()
    yield from validate_declared(workflow.inputs, "inputs")
    at: Location
    for at, step in workflow.placed():
        for inner, body in step.with_inner_steps():
            for found in (*body.own_findings(), *_validate_verify(body)):
                yield found._replace(location=(*at, *inner, *found.location))
        if step.for_each and step.repeat_:
            message = "a step has forEach or repeat; for both, put the one inside in a module"
            yield Finding((*at, "repeat"), message)
        if step.undo_step and at[0] != MAIN:
            yield Finding((*at, "compensate"), "a handler is never undone; remove compensate")
        for where, template in step.templates():
            origin = origin_of(workflow, at, step, where)
            yield from _validate_template(origin, template, graph.seen_from(step, where))
        yield from _validate_dollars(workflow, at, step)
        yield from _validate_code(at, step)
        shell = how_it_runs(step).get("shell")
        if shell not in (None, workflow.defaults.shell) and step.templated()["run"]:
            message = "shell has no effect, since run is a list and not a script"
            yield Finding((*at, "shell"), message, "warning")
        for inner, body in step.with_inner_steps() if step.for_each else ():
            key, names = body.idempotency_key, r"\b(item|output)\b" if inner else r"\bitem\b"
            if key is not None and not re.search(names, key):
                message = "idempotencyKey: every item would have the same one; make it from item"
                yield Finding((*at, *inner, "idempotencyKey"), message)
    for where, template in templates_in(workflow.outputs, ("outputs",)):
        yield from _validate_template(where, template, graph.seen_from_outputs)
    for where, template in templates_in(workflow.key, ("key",)):
        yield from _validate_template(where, template, graph.seen_from_key)
    for index, trigger in enumerate(workflow.triggers):
        at = ("triggers", index)
        if trigger.with_ or not trigger.webhook:  # which otherwise takes them from its body
            yield from validate_given(
                trigger.with_, workflow.inputs, at, f"the {trigger.type} trigger"
            )
        for where, template in templates_in(trigger.with_, (*at, "with")):
            yield from _validate_template(where, template, graph.seen_from_trigger)
        if trigger.webhook and trigger is not workflow.triggers_of("webhook")[0]:
            yield Finding(at, "a workflow has one address, and so at most one webhook")


def origin_of(workflow: Workflow, at: Location, step: Step, field: Location) -> Location:
    """Returns where a value of a step is written: in it, or in the `defaults` that it is from."""
    if field[0] == "verify" and step.verify:
        return origin_of(workflow, (*at, "verify"), step.verify.body, field[1:])
    if field[0] == "compensate" and step.undo_step:
        return origin_of(workflow, (*at, "compensate"), step.undo_step, field[1:])
    defaults, has = workflow.defaults, how_it_runs(step)
    if field[0] == "env" and isinstance(step, ProcessStep):
        name = str(field[1])
        is_default = defaults.env.get(name) == step.env.get(name)
    else:
        name = next((n for n, f in Defaults.model_fields.items() if f.alias == field[0]), "")
        is_default = name in has and has[name] == getattr(defaults, name)
    return ("defaults", *field) if is_default else (*at, *field)


def _validate_dollars(workflow: Workflow, at: Location, step: Step) -> Iterator[Finding]:
    """Warns of a variable in `env`, where people expect a shell to expand it."""
    for lead, body in step.with_inner_steps():
        for name, value in body.env.items() if isinstance(body, ProcessStep) else ():
            if found := _DOLLAR.search(value):
                variable = found[1] or found[2]
                instead = (
                    f"set {name} in an envFile, which expands ${{{variable}}}, or in the script"
                )
                if variable in workflow.secrets:
                    instead = f'write "{{{{ secrets.{variable} }}}}"'
                elif name == "PATH" and re.match(r"[^:$]*env/bin:", value):
                    instead = f"write python: {value.partition('/bin:')[0]}"
                message = f"env.{name}: {found[0]} stays text, as no shell reads it; {instead}"
                yield Finding(
                    origin_of(workflow, at, step, (*lead, "env", name)), message, "warning"
                )


def _validate_code(at: Location, step: Step) -> Iterator[Finding]:
    """Finds templates in scripts and queries, where they would stay as they are written."""
    for lead, body in step.with_inner_steps():
        unknown = {"round", "previous"} if not step.repeat_ else set()
        unknown |= set() if "compensate" in lead else {"output"}
        for key, text in body.untemplated_code().items():
            found = (match for match in _TEMPLATE_IN_CODE.finditer(text) if match[2] not in unknown)
            # A script may have held `{{ vars.x }}` for another tool, before Onward had `vars`.
            if match := min(found, key=lambda match: match[2] == "vars", default=None):
                severity = "warning" if (key, match[2]) == ("run", "vars") else "error"
                yield Finding((*at, *lead, key), _how_to_pass(key, match[1]), severity)


def _how_to_pass(key: str, expression: str) -> str:
    template = f'"{{{{ {expression} }}}}"'
    if key != "run":
        advice = f"write :value there, and add with: {{value: {template}}}"
        return f"{key}: it is never a template; {advice}"
    name = re.findall(r"\w+", expression.partition("|")[0])[-1].upper()
    return (
        "a script is never templated, so that data cannot become code; add "
        f'env: {{{name}: {template}}} and write "${name}" in the script'
    )


def _validate_verify(step: Step) -> Iterator[Finding]:
    if step.verify and (module_of(step) or has_body(step)):
        inside = "a module" if module_of(step) else "it"
        yield Finding(
            ("verify",), f"doubt is about the steps inside {inside}; give verify to those"
        )
    elif step.verify and not isinstance(step, ProcessStep | UnknownStep):
        yield Finding(("verify",), f"a {step.type} has no effect to verify; remove it")


def _validate_template(
    at: Location, template: str, mistake_in: Callable[[Reference], str | None]
) -> Iterator[Finding]:
    try:
        used = references(template)
    except TemplateError as error:
        yield Finding(at, str(error))
        return
    # `steps.a-b` is read as a subtraction, so what follows the first mistake may be its echo.
    if mistake := next(filter(None, map(mistake_in, used)), None):
        yield Finding(at, mistake)
    elif not only_inserts(template, "secrets"):
        message = (
            "a template can only insert a secret, as in Bearer {{ secrets.NAME }} or "
            "{{ secrets.NAME | urlencode }}; work on its value in the step"
        )
        yield Finding(at, message)


def may_hold_secret(step: Step, field: Location) -> bool:
    """Tells whether that field is passed to a process or a module, and not read by the engine."""
    if field[0] == "verify":
        return step.verify is not None and field[1] in step.verify.body.templated()
    if field[0] == "compensate" and step.undo_step:
        return may_hold_secret(step.undo_step, field[1:])
    return bool(isinstance(step, ProcessStep) or module_of(step)) and field[0] in step.templated()


class _Graph:
    """The order of a workflow's steps, and so what each of its templates may refer to.

    The `seen_from` methods serve `_validate_template`, by naming the mistake in a reference.
    """

    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self._needs = workflow.needs()
        self._steps = {step.id: step for _, step in workflow.placed()}
        self._at = {step.id: at for at, step in workflow.placed()}
        self._index = {name: index for index, name in enumerate(self._steps)}
        self._suggestions = 0
        ordered, self._cycles = order(self._needs)
        # One bit per step keeps "is it upstream?" quick for ten thousand of them.
        self._upstream: dict[str, int] = {}
        for name in ordered:
            bits = 0
            for need in filter(self._index.__contains__, self._needs[name]):
                bits |= self._upstream.get(need, 0) | 1 << self._index[need]
            self._upstream[name] = bits

    def own_findings(self) -> Iterator[Finding]:
        seen: set[str] = set()
        for at, step in self._workflow.placed():
            # Ids name folders, and some file systems ignore case.
            if step.id.lower() in seen:
                message = f"duplicate step id '{step.id}'; give each step its own"
                yield Finding((*at, "id"), message)
            seen.add(step.id.lower())
            for position, need in enumerate(step.depends_on or ()):
                if need not in self._steps:
                    yield Finding((*at, "dependsOn", position), self._unknown(need))
                elif self._at[need][0] != at[0]:
                    message = f"step '{need}' is in '{self._at[need][0]}', not in '{at[0]}'"
                    yield Finding((*at, "dependsOn", position), message)
        for at, step in self._workflow.placed():
            needs = (self._steps[need] for need in self._needs[step.id] if need in self._steps)
            for asked in () if step.when else needs:
                if parking_of(asked) is Parking.FOR_PERSON and asked.continue_on_failure_:
                    message = (
                        f"step '{step.id}' would run even if '{asked.id}' is rejected; "
                        f"add when: steps['{asked.id}'].status == 'COMPLETED'"
                    )
                    yield Finding((*at, "id"), message)
        for cycle in self._cycles:
            explicit = next((name for name in cycle if self._steps[name].depends_on), cycle[0])
            yield Finding(
                (*self._at[explicit], "dependsOn"),
                f"steps wait for each other in a cycle: {show_cycle(cycle)}; remove one link "
                "(a step without dependsOn waits for the one above it)",
            )

    def seen_from(self, step: Step, field: Location) -> Callable[[Reference], str | None]:
        sees_item = step.for_each and (field[0] != "forEach" or field[1] == "key")
        is_undo = field[0] == "compensate" and step.undo_step is not None
        is_until = field[:2] == ("repeat", "until") and step.repeat_ is not None
        inner = field[1:] if is_undo else field

        def mistake_in(reference: Reference) -> str | None:
            if reference.root == "secrets" and may_hold_secret(step, field):
                return self._mistake_in_secret(reference.name)
            if reference.root == "output" and (
                is_undo or is_until or inner[:2] == ("verify", "answer")
            ):
                return None
            if reference.root == "reply" and inner in (("succeedIf",), ("verify", "succeedIf")):
                return None
            if reference.root == "idempotencyKey" and inner[0] == "verify":
                return None
            if reference.root in ("round", "previous") and step.repeat_ and field[0] != "when":
                return None
            if is_undo and reference[:2] == ("steps", step.id):
                return self._mistake_in(reference, None)
            if reference.root == "item" and sees_item:
                return None
            if field == ("succeedIf",) and reference.root in _MEANT_AS_REPLY:
                return (
                    f"unknown name '{reference.root}'; it is called reply here, as in reply.body.ok"
                )
            return self._mistake_in(reference, step.id)

        return mistake_in

    def seen_from_outputs(self, reference: Reference) -> str | None:
        return self._mistake_in(reference, None)

    def seen_from_key(self, reference: Reference) -> str | None:
        if reference.root in ("steps", "execution", "vars"):
            return f"the key comes before the execution, so it cannot use {reference.root}"
        return self._mistake_in(reference, None)

    def seen_from_trigger(self, reference: Reference) -> str | None:
        if reference.root != "trigger":
            return f"a trigger's 'with' sees only trigger, not {reference.root}"
        return self._mistake_in(reference, None)

    def _mistake_in(self, reference: Reference, user: str | None) -> str | None:
        root, name, member = reference
        if root == "steps":
            return self._mistake_in_step(name, member, user)
        if root == "inputs":
            inputs = self._workflow.inputs
            if name is None or name in inputs or name in MAPPING_METHODS:
                return None
            return _hyphen_hint("inputs", name, list(inputs)) or unknown_input(name, inputs)
        if root == "vars":
            return None  # the settings have those
        if root == "secrets":
            return "this value is stored, so it cannot hold a secret"
        if root == "item":
            return "there is no item here; only a step with forEach has one"
        if root in ("round", "previous"):
            return f"there is no {root} here; only the rounds of a step with repeat have one"
        if root == "reply":
            return "there is no reply here; only the succeedIf of an http step has one"
        if root not in _MEMBERS:
            known = ["inputs", "steps", "item", "secrets", "vars", *_MEMBERS]
            return f"unknown name '{root}'{did_you_mean(root, known)}"
        if name is not None and name not in _MEMBERS[root]:
            return f"{root} has no '{name}'{did_you_mean(name, _MEMBERS[root])}"
        is_followed = (root, name) == ("trigger", "execution")
        if is_followed and member not in (None, *Followed._fields, *MAPPING_METHODS):
            return f"trigger.execution has no '{member}'; it has {', '.join(Followed._fields)}"
        return None

    def _mistake_in_secret(self, name: str | None) -> str | None:
        if name is None:
            return "name the secret, as in secrets.API_TOKEN"
        if name not in (declared := self._workflow.secrets):
            hint = did_you_mean(name, declared) or f"; add secrets: [{name}] to the workflow"
            return f"unknown secret '{name}'{hint}"
        return None

    def _mistake_in_step(
        self, name: str | None, member: str | None, user: str | None
    ) -> str | None:
        if name is None:
            return "name the step, as in steps.ID.output"
        if name not in self._steps:
            return _hyphen_hint("steps", name, list(self._steps)) or self._unknown(name)
        if name == user:
            return f"step '{name}' cannot use its own result"
        its, ours = (PHASES.index(self._at[id][0]) if id else 0 for id in (name, user))
        if its > ours:
            return f"step '{name}' is in '{PHASES[its]}', which runs later"
        is_near = user and its == ours and not self._cycles
        if user and is_near and not self._upstream[user] >> self._index[name] & 1:
            return f"step '{name}' is not upstream of '{user}'; add it to dependsOn"
        if member is not None and member not in _STEP_MEMBERS:
            return f"steps.{name} has no '{member}'{did_you_mean(member, _STEP_MEMBERS)}"
        if member == "artifacts" and parking_of(self._steps[name]) is Parking.FOR_PERSON:
            return f"step '{name}' is an approval, and has no artifacts"
        return None

    def _unknown(self, name: str) -> str:
        self._suggestions += 1
        known = self._steps if self._suggestions <= _MAX_SUGGESTIONS else ()
        return f"unknown step '{name}'{did_you_mean(name, known)}"


def _hyphen_hint(root: str, name: str, known: list[str]) -> str | None:
    meant = next((full for full in known if full.startswith(f"{name}-")), None)
    return meant and f"a template reads '-' as minus; write {root}['{meant}']"
