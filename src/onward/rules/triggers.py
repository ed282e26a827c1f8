"""Why an execution starts, and what its templates see of that as `trigger`."""

import json
from typing import Any

from onward.definitions.templates.date_filters import ZONE
from onward.definitions.templates.given_inputs import given_inputs
from onward.definitions.times import in_zone
from onward.definitions.workflows.model import Workflow
from onward.definitions.workflows.triggers import Trigger
from onward.rules.records import TriggerInfo

_NO_PAYLOAD = dict.fromkeys(("body", "event", "asset", "version", "execution"))


def trigger_scope(
    workflow: Workflow, trigger_info: TriggerInfo, created_at: float
) -> dict[str, Any]:
    return {
        "type": trigger_info.trigger,
        "scheduledAt": trigger_info.scheduled_at or in_zone(created_at, workflow.zone),
        **_NO_PAYLOAD,
        **json.loads(trigger_info.payload or "{}"),
    }


def inputs_from(trigger: Trigger, workflow: Workflow, scope: dict[str, Any]) -> dict[str, Any]:
    """Works out the inputs. A webhook with no `with` takes each from that key of its body."""
    if trigger.with_ or not isinstance(body := scope["body"], dict):
        return given_inputs(trigger.with_, {"trigger": scope, ZONE: workflow.zone})
    return {name: body[name] for name in workflow.inputs if name in body}
