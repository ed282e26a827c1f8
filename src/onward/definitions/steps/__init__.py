"""The step types, one to a file."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from onward.errors import Refused, did_you_mean

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from onward.definitions.steps.base import Step

_PLUG_INS = "onward.steps"

# Each is imported when a workflow has it, since making a model takes time.
_BUILT_IN = {
    "command": "command.Command",
    "python": "python.Python",
    "sub_workflow": "sub_workflow.SubWorkflow",
    "manual_approval": "approval.Approval",
    "wait": "wait.Wait",
    "event": "event.Event",
    "http": "http.Http",
    "sql": "sql.Sql",
    "report": "report.Report",
    "notify": "notify.Notify",
    "llm": "llm.Llm",
    "flow": "flow.Flow",
    "agent": "agent.Agent",
}
# A plug-in may have taken one of these names before Onward did, and then keeps it.
_NEWER_THAN_PLUG_INS = ("event", "flow", "agent")


@cache
def step_type(name: str) -> "type[Step]":
    """Returns a step type's model. Raises Refused if there is none, or its plug-in is broken."""
    if name not in _BUILT_IN:
        return _plugged_in(name)
    if name in _NEWER_THAN_PLUG_INS and _entry_points(name):
        return _plugged_in(name)
    module, _, model = _BUILT_IN[name].partition(".")
    built_in: type[Step] = getattr(import_module(f"{__name__}.{module}"), model)
    return built_in


def step_type_names() -> list[str]:
    from importlib.metadata import entry_points  # slow, so built-in types do without

    return list(dict.fromkeys([*_BUILT_IN, *sorted(entry_points(group=_PLUG_INS).names)]))


def _entry_points(name: str) -> "list[EntryPoint]":
    from importlib.metadata import entry_points

    return list(entry_points(group=_PLUG_INS, name=name))


def _plugged_in(name: str) -> "type[Step]":
    from onward.definitions.steps.action import Action

    found = _entry_points(name)
    if not found:
        raise Refused(f"unknown step type '{name}'{did_you_mean(name, step_type_names())}")
    if len(homes := sorted({entry.value for entry in found})) > 1:
        raise Refused(f"the step type '{name}' comes from both {' and '.join(homes)}; remove one")
    try:
        model = found[0].load()
    except (Exception, SystemExit) as error:
        raise Refused(f"the plug-in of '{name}' cannot be loaded: {error!r}") from None
    if not (isinstance(model, type) and issubclass(model, Action) and hasattr(model, "function")):
        raise Refused(f"{homes[0]} is not a subclass of onward.Action with a `function`")
    return model
