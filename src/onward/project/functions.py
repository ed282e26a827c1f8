"""The workflow that runs one flow's function, for `Project.run`."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from onward.definitions.fields import keys_of
from onward.definitions.problems import Finding
from onward.definitions.workflows.calls import tree_of
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.model import Workflow, parse_workflow
from onward.definitions.workflows.plan import Plan
from onward.definitions.workflows.validate import validate_workflow
from onward.errors import OnwardError, Refused
from onward.flows import current
from onward.flows.decorators import FLOW_KEYS, arguments_for, name_of, signature_of
from onward.flows.values import as_json
from onward.rules.records import FUNCTION

_OF_YAML_ALONE = {"inputs", "triggers", "steps", "onFailure", "finally", "outputs", "defaults"}


class FlowRun(NamedTuple):
    plan: Plan
    inputs: dict[str, Any]
    file: str


def flow_run(function: Callable[..., Any], given: Mapping[str, Any], project: Path) -> FlowRun:
    """Raises Refused if it is no flow, or cannot be run with those arguments."""
    if current.is_importing:  # a step of this very flow is loading its script
        raise current.ImportStopped(sys.modules[function.__module__])
    if (keys := getattr(function, FLOW_KEYS, None)) is None:
        raise Refused(f"{function!r} is not a flow; put @onward.flow above it")
    try:
        call, signature = name_of(function), signature_of(function)
        (bound := signature.bind(**given)).apply_defaults()
        as_json(inputs := arguments_for(signature, bound.args, bound.kwargs), "an input")
        as_json(keys, "a key of @onward.flow")
    except (OnwardError, TypeError) as error:
        raise Refused(f"{function.__name__}: {error}") from None
    for key in _OF_YAML_ALONE & keys.keys():
        raise Refused(f"a flow has no '{key}'; for that, run it as a step of type flow in YAML")
    id, own = function.__name__, {k: v for k, v in keys.items() if k not in keys_of(Workflow)}
    if folder := _folder_to_import_from(function, call, project):
        own["env"] = {**own.get("env", {}), current.IMPORT_PATH: folder}
    passed = {name: f"{{{{ inputs[{name!r}] }}}}" for name in inputs}
    tree = {"name": id, **{key: value for key, value in keys.items() if key not in own}}
    tree |= {
        "inputs": {name: {"type": "json"} for name in inputs},
        "steps": [{**own, "id": id, "type": "flow", "call": call, "with": passed}],
        "outputs": {"result": f"{{{{ steps[{id!r}].output }}}}"},
    }
    return FlowRun(_plan_of(tree_of(tree), id), inputs, FUNCTION + call)


def _plan_of(tree: Any, function: str) -> Plan:
    findings: list[Finding] = []
    workflow = parse_workflow(tree, findings)
    findings += validate_workflow(workflow)
    if errors := [found.message for found in findings if found.severity == "error"]:
        raise Refused(f"{function}: {'; '.join(errors)}")
    return Plan(Definition(workflow.name, {workflow.name: tree}, {workflow.name: workflow}))


def _folder_to_import_from(function: Callable[..., Any], call: str, project: Path) -> str | None:
    """Returns where the function's module is found, unless any step would find it."""
    file = Path(os.path.abspath(sys.modules[function.__module__].__file__ or ""))
    folder = file.parents[call.partition(":")[0].count(".") + (file.stem == "__init__")]
    if folder.samefile(project) or folder.name in ("site-packages", "dist-packages"):
        return None
    return str(folder)
