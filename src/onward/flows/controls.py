"""What a flow calls for the steps that run no function: waits, approvals, events and modules."""

import re
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from onward.errors import OnwardError
from onward.flows import current

Duration = float | str | timedelta
"""Seconds, or text such as `2h`."""
APPROVAL = {"type": "manual_approval", "message": "{{ inputs.message }}"}


def sleep(duration: Duration) -> None:
    """Waits that long. A long wait holds no process, and a replay does not start it over."""
    if current.body_for("sleep") is None and not isinstance(duration, str):
        time.sleep(duration.total_seconds() if isinstance(duration, timedelta) else duration)
        return
    step = {"type": "wait", "duration": "{{ inputs.duration }}"}
    call("sleep", step, {"duration": _as_text(duration)})


def approval(
    message: str,
    *,
    fields: Mapping[str, Mapping[str, Any]] | None = None,
    approvers: Sequence[str] = (),
    timeout: Duration | None = None,
) -> dict[str, Any]:
    """Waits for a person's yes, and returns the answer. A no raises `onward.StepFailed`."""
    more = {"approvers": approvers, "fields": fields, "timeout": _timeout(timeout)}
    answer: dict[str, Any] = call("approval", APPROVAL | more, {"message": message})
    return answer


def event(name: str, *, timeout: Duration | None = None) -> Any:
    """Waits for an event that is sent to the execution, and returns its data."""
    step = {"type": "event", "name": "{{ inputs.name }}", "timeout": _timeout(timeout)}
    return call("event", step, {"name": name})


def module(name: str, /, **inputs: Any) -> dict[str, Any]:
    """Runs one of the project's workflows as a module, and returns its outputs."""
    outputs: dict[str, Any] = call(name, {"type": "sub_workflow", "module": name}, inputs)
    return outputs


def call(
    name: str, step: Mapping[str, Any], arguments: Mapping[str, Any], *, identity: Any = None
) -> Any:
    """Runs any step, whose templates see the arguments as `inputs`."""
    if (body := current.body_for(name)) is None:
        raise OnwardError(f"'{name}' works only in a flow that Onward runs")
    name = re.sub(r"[^\w-]", "-", name)
    return body.result(body.start(name, step, arguments, waits=True, identity=identity))


def _timeout(duration: Duration | None) -> str | None:
    return None if duration is None else _as_text(duration)


def _as_text(duration: Duration) -> str:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    return seconds if isinstance(seconds, str) else f"{max(seconds, 0):f}s"
