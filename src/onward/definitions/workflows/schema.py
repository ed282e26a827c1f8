"""The JSON Schema of a workflow file, for editors."""

from typing import Any

from pydantic.json_schema import models_json_schema

from onward.definitions.fields import Model, keys_of
from onward.definitions.steps import step_type, step_type_names
from onward.definitions.steps.base import ProcessStep, Step
from onward.definitions.steps.control import Control
from onward.definitions.steps.undoing import OF_AN_UNDO
from onward.definitions.steps.verify import OF_A_VERIFY, Asking
from onward.definitions.workflows.model import Workflow
from onward.definitions.workflows.paths import MAIN, PHASES


def workflow_schema() -> dict[str, Any]:
    types = {name: step_type(name) for name in step_type_names()}
    models: list[type[Model]] = [Workflow, *types.values()]
    refs, schema = models_json_schema([(model, "validation") for model in models])
    parts, choices = schema["$defs"], []
    verifiers: list[dict[str, Any]] = [{"type": ["string", "array"]}]
    undos = verifiers[:]
    asking = Asking.model_json_schema()["properties"]
    for name, model in types.items():
        choices.append(refs[model, "validation"])
        step = parts[choices[-1]["$ref"].rpartition("/")[2]]
        step["properties"]["type"] = {"const": name}
        if name != "command":
            step["required"].append("type")
        step["properties"]["verify"] = {"$ref": "#/$defs/Verify"}
        if not model.has_own_key("compensate_"):
            step["properties"]["compensate"] = {"$ref": "#/$defs/Compensate"}
        if issubclass(model, ProcessStep) and not issubclass(model, Control):
            verifiers.append(_as_body(step, {*keys_of(Step), "queue", "pool"} - {*OF_A_VERIFY}))
            verifiers[-1]["properties"] |= asking
            undos.append(_as_body(step, {*keys_of(Step)} - {*OF_AN_UNDO}))
    parts["Compensate"] = {"oneOf": undos}
    parts["Verify"] = {"oneOf": verifiers}
    parts["Step"] = {"oneOf": choices}
    parts["ForEach"] = {"anyOf": [parts["ForEach"], {"type": ["array", "string"]}]}
    root: dict[str, Any] = parts.pop("Workflow")
    root["required"].append(MAIN)
    for phase in PHASES:
        root["properties"][phase] = {"type": "array", "items": {"$ref": "#/$defs/Step"}}
    root["properties"][MAIN]["minItems"] = 1
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": parts}


def _as_body(step: dict[str, Any], alien: set[str]) -> dict[str, Any]:
    properties = {key: value for key, value in step["properties"].items() if key not in alien}
    required = [key for key in step["required"] if key not in alien]
    return step | {"properties": properties, "required": required}
