"""The definition of a flow's call: a workflow of that one step, with the modules that it reaches.

It is stored as any other is, so a call can be shown and decided on without its flow's code.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from onward.definitions.problems import Finding
from onward.definitions.steps.control import modules_of
from onward.definitions.templates.render import TemplateError, references
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.model import Workflow, parse_workflow
from onward.definitions.workflows.paths import CALL
from onward.definitions.yaml_files import parse_documents
from onward.errors import Refused

_NAME = "onward.call"


def tree_of(data: Mapping[str, Any]) -> Any:
    """Returns plain data as it would be if it had been read from a file."""
    return parse_documents(json.dumps(data, ensure_ascii=False).encode(), "")[0].tree


def call_definition(step: Mapping[str, Any], home_of: Callable[[str], Definition]) -> Definition:
    """Raises Refused if the step is invalid. `home_of` finds a definition that has a module."""
    findings: list[Finding] = []
    tree = tree_of({"name": _NAME, "steps": [{**step, "id": CALL}]})
    (parsed,) = (workflow := parse_workflow(tree, findings)).steps
    findings += (found for _, body in parsed.with_inner_steps() for found in body.own_findings())
    if errors := [found.message for found in findings if found.severity == "error"]:
        raise Refused("; ".join(errors))
    try:
        if any(used.root == "steps" for _, text in parsed.templates() for used in references(text)):
            raise Refused("its templates see its arguments as inputs, and no other step")
    except TemplateError as error:
        raise Refused(str(error)) from None
    return with_modules(tree, workflow, home_of)


def with_modules(tree: Any, call: Workflow, home_of: Callable[[str], Definition]) -> Definition:
    """Returns the definition of a call, with its modules as `home_of` has them."""
    trees, workflows = {_NAME: tree}, {_NAME: call}
    reached = [(name, home_of(name)) for name in modules_of(call.steps[0])]
    for name, home in reached:
        if name not in trees:
            trees[name], workflows[name] = home.trees[name], home.workflows[name]
            reached += ((m, home) for _, one in workflows[name].placed() for m in modules_of(one))
    return Definition(_NAME, trees, workflows)
