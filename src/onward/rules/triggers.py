"""Why an execution starts, and what its templates see of that as `trigger`."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from onward.definitions.scalars import Scalar, is_null
from onward.definitions.templates.date_filters import ZONE
from onward.definitions.templates.render import render
from onward.definitions.times import in_zone
from onward.definitions.workflows.model import Workflow
from onward.definitions.workflows.triggers import Trigger

_NO_PAYLOAD = dict.fromkeys(("body", "event", "asset", "version"))


class TriggerInfo(NamedTuple):
    trigger: str
    scheduled_at: str | None = None  # with the offset of its schedule's zone
    payload: str | None = None  # JSON: a webhook's body and event, or an asset and its version
    delivery: str | None = None  # the sender's name for its request, which may come again
    takes_turns: bool = False  # it stays queued while its workflow has another live execution


def trigger_scope(workflow: Workflow, cause: TriggerInfo, created_at: float) -> dict[str, Any]:
    return {
        "type": cause.trigger,
        "scheduledAt": cause.scheduled_at or in_zone(created_at, workflow.zone),
        **_NO_PAYLOAD,
        **json.loads(cause.payload or "{}"),
    }


def inputs_from(trigger: Trigger, workflow: Workflow, scope: dict[str, Any]) -> dict[str, Any]:
    """A webhook with no `with` takes each input from the key of that name in its body."""
    if trigger.with_ or not isinstance(body := scope["body"], dict):
        return given_inputs(trigger.with_, {"trigger": scope, ZONE: workflow.zone})
    return {name: body[name] for name in workflow.inputs if name in body}


def given_inputs(values: Mapping[str, Any], scope: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a `with`. An unquoted 3.10 is left for the type of its input to read."""
    return {
        name: value
        if isinstance(value, Scalar) and not is_null(value)
        else render(value, scope, f"with.{name}")
        for name, value in values.items()
    }
