"""Mistakes that show when workflows are read together with the modules they call."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from onward.definitions.inputs import validate_given
from onward.definitions.problems import Finding, Location
from onward.definitions.steps.base import ProcessStep, Step
from onward.definitions.steps.control import WAITS, has_body, modules_of, parking_of
from onward.definitions.steps.sub_workflow import SubWorkflow
from onward.definitions.templates.render import (
    TemplateError,
    only_inserts,
    references,
    templates_in,
)
from onward.definitions.toposort import order, show_cycle
from onward.definitions.workflows.model import MAX_STEPS, Policy, Workflow
from onward.definitions.workflows.validate import may_hold_secret
from onward.errors import did_you_mean

MAX_MODULE_LEVELS = 16


class _Totals(NamedTuple):
    """What a workflow comes to with its modules spelled out."""

    steps: int = 0
    levels: int = 0
    has_mark: bool = False
    has_unmarked: bool = False  # a step that would take the mark of its caller


def _module_calls(workflow: Workflow) -> Iterator[tuple[Location, SubWorkflow]]:
    return ((at, step) for at, step in workflow.placed() if isinstance(step, SubWorkflow))


class ModuleCalls:
    """Which workflows call which as modules, and the mistakes that only this shows."""

    def __init__(self, workflows: Mapping[str, Workflow], called: Mapping[str, list[str]]) -> None:
        """`called` has the names of the modules that each workflow calls."""
        self._workflows = workflows
        modules = {module for names in called.values() for module in names}
        involved = [name for name in workflows if name in called or name in modules]
        ordered, self._cycles = order({name: called.get(name, []) for name in involved})
        self._totals: dict[str, _Totals] = {}
        for name in filter(modules.__contains__, ordered):
            self._totals[name] = self._measure(workflows[name])
        self._marked_by_caller: set[str] = set()
        for name in reversed(ordered):
            for _, step in _module_calls(workflows[name]):
                if self._is_marked(step, name):
                    self._marked_by_caller.add(step.module)
            tools = (t for _, step in workflows[name].placed() for t in _tools_of(step))
            self._marked_by_caller.update(tool.module for tool in tools if tool.idempotent)

    def is_marked(self, workflow: str) -> bool:
        """Tells whether some caller marks that module as idempotent."""
        return workflow in self._marked_by_caller

    def findings(self, workflow: Workflow) -> Iterator[Finding]:
        for at, step in _module_calls(workflow):
            yield from self._validate_call(workflow, step, at)
        for at, agent in ((at, step) for at, step in workflow.placed() if has_body(step)):
            for index, name in enumerate(modules_of(agent)):
                yield from self._validate_use(workflow, name, (*at, "tools", index))
        for at, any_step in workflow.bodies():
            marker = "" if at[2:] else workflow.name  # no caller's mark reaches an undo
            if any_step.retry and not self._could_retry(any_step, marker):
                yield Finding(
                    (*at, "retry"),
                    f"retry can never apply, because '{any_step.id}' is not safe to repeat; "
                    "mark it idempotent: true, give it a verify, "
                    "or list its harmless failures in retry.on",
                )
        totals = self._measure(workflow)
        if totals.levels > MAX_MODULE_LEVELS:
            yield Finding(("steps",), f"modules nest deeper than the limit of {MAX_MODULE_LEVELS}")
        elif totals.steps > MAX_STEPS:
            yield Finding(("steps",), f"with its modules, over the limit of {MAX_STEPS:,} steps")
        yield from _validate_recovery(workflow, totals)

    def _validate_use(self, caller: Workflow, name: str, at: Location) -> Iterator[Finding]:
        if name not in self._workflows:
            others = [other for other in self._workflows if other != caller.name]
            hint = did_you_mean(name, others) or "; add a workflow of that name to workflows/"
            yield Finding(at, f"unknown module '{name}'{hint}")
        for cycle in (cycle for cycle in self._cycles if cycle[:2] == [caller.name, name]):
            message = f"modules call each other in a cycle: {show_cycle(cycle)}; remove one call"
            yield Finding(at, message)

    def _validate_call(
        self, caller: Workflow, step: SubWorkflow, at: Location
    ) -> Iterator[Finding]:
        yield from self._validate_use(caller, step.module, (*at, "module"))
        if (module := self._workflows.get(step.module)) is None:
            return
        yield from validate_given(step.with_, module.inputs, at, f"module '{module.name}'")
        for where, template in templates_in(step.with_, ("with",)):
            if _uses(template, "secrets") and (user := self._misuser(module, str(where[1]), set())):
                message = (
                    f"with.{where[1]} holds a secret, and {user} does more with that input than "
                    "insert it into what a step is given"
                )
                yield Finding((*at, *where), message)
        if module.on_failure or module.finally_:
            message = (
                f"the onFailure and finally steps of '{module.name}' do not run in a module;"
                " put them in the outermost workflow"
            )
            yield Finding((*at, "module"), message, "warning")

    def _misuser(self, module: Workflow, name: str, seen: set[tuple[str, str]]) -> str | None:
        """Finds the first place where the engine would need the value of that input."""
        if (module.name, name) in seen:
            return None
        seen.add((module.name, name))
        if any(_uses(text, "inputs", name) for _, text in templates_in(module.outputs, ())):
            return f"an output of '{module.name}'"
        for step in module.steps:
            for where, text in (
                pair for pair in step.templates() if _uses(pair[1], "inputs", name)
            ):
                if not (may_hold_secret(step, where) and only_inserts(text, "inputs", name)):
                    return f"step '{step.id}' of '{module.name}'"
                inner = self._workflows.get(step.module) if isinstance(step, SubWorkflow) else None
                if inner and (user := self._misuser(inner, str(where[1]), seen)):
                    return user
        return None

    def _is_marked(self, step: Step, workflow: str) -> bool:
        return workflow in self._marked_by_caller if step.idempotent is None else step.idempotent

    def _could_retry(self, step: Step, workflow: str) -> bool:
        if (step.retry and step.retry.on) or step.verify or self._is_marked(step, workflow):
            return True
        if has_body(step):
            return True
        if isinstance(step, SubWorkflow):
            return step.idempotent is None and self._totals.get(step.module, _Totals()).has_mark
        return not isinstance(step, ProcessStep) or step.can_fail_harmlessly

    def _measure(self, workflow: Workflow) -> _Totals:
        steps, levels, has_mark, has_unmarked = 0, 0, False, False
        for _, step in workflow.placed():
            steps += 1
            is_tolerant = bool(step.for_each and step.for_each.tolerate_failures)
            has_mark |= is_tolerant or bool(step.verify) or parking_of(step) in WAITS
            has_mark |= bool(
                step.undo_step and (step.undo_step.idempotent or step.undo_step.verify)
            )
            has_mark |= has_body(step)  # its calls may have one
            inner = _Totals(has_unmarked=isinstance(step, ProcessStep))
            if isinstance(step, SubWorkflow):
                inner = self._totals.get(step.module, _Totals(has_unmarked=True))
                steps, levels = steps + inner.steps, max(levels, inner.levels + 1)
            if step.idempotent is not False:
                has_mark |= inner.has_mark or (inner.has_unmarked and bool(step.idempotent))
                has_unmarked |= inner.has_unmarked and step.idempotent is None
        return _Totals(steps, levels, has_mark, has_unmarked)


def _tools_of(step: Step) -> Sequence[Any]:
    return getattr(step, "tools", ()) if has_body(step) else ()


def _uses(template: str, root: str, name: str | None = None) -> bool:
    try:
        used = references(template)
    except TemplateError:
        return False  # its own workflow reports that
    return any(r.root == root and (name is None or r.name in (name, None)) for r in used)


def _validate_recovery(workflow: Workflow, totals: _Totals) -> Iterator[Finding]:
    recovery = workflow.recovery
    at = ("recovery", "autoResumeOnRestart")
    if not recovery.auto_resume_on_restart:
        is_silent = "auto_resume_on_restart" not in recovery.model_fields_set
        if is_silent and recovery.model_fields_set and recovery.policy != Policy.ABORT:
            yield Finding(at, "recovery has no effect without autoResumeOnRestart: true", "warning")
    elif recovery.policy == Policy.ABORT:
        yield Finding(at, "autoResumeOnRestart has no effect under the policy ABORT", "warning")
    elif not totals.has_mark and recovery.policy != Policy.RESUME_UNLESS_IN_DOUBT:
        message = (
            "autoResumeOnRestart has no effect, because no step is marked; "
            "add idempotent: true to those that are safe to run twice"
        )
        yield Finding(at, message, "warning")
    else:
        used = [type for type in ("schedule", "webhook") if workflow.triggers_of(type)]
        if left_out := [type for type in used if type not in recovery.also_resume]:
            message = (
                f"autoResumeOnRestart does not cover what a {' or a '.join(left_out)} starts; "
                f"set alsoResume: [{', '.join(used)}] if that should resume too"
            )
            yield Finding(at, message, "warning")
