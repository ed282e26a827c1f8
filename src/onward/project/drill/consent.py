"""What a drill may really run, and what it must be given in place of the rest."""

import json
from collections.abc import Collection, Mapping

from onward.definitions.inputs import bind_inputs
from onward.definitions.steps.control import Parking
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import is_within, undone_by
from onward.errors import Refused, did_you_mean


def agreed_stubs(
    steps: Mapping[str, Node], allowed: Collection[str], stubs: Mapping[str, str]
) -> dict[str, str]:
    """Returns all the stubs to use. Raises Refused unless each other step is safe or allowed."""
    _validate_names(steps, allowed, stubs)
    # What a stub stood in for never happened, so its undo has nothing to take back.
    idle = [name for name in steps if undone_by(name) in stubs and name not in allowed]
    stubs = {**dict.fromkeys(idle, "null"), **stubs}
    unsafe = [
        name
        for name, node in steps.items()
        if (node.is_unsafe or node.parking is Parking.FOR_PERSON) and name not in stubs
    ]
    if left := [name for name in unsafe if not any(is_within(name, outer) for outer in allowed)]:
        raise Refused(
            "a drill really runs steps and gives approvals, many times over, and these are not "
            f"marked idempotent: {', '.join(left[:20])}; give each --allow STEP or --stub STEP=JSON"
        )
    for name, node in steps.items():
        if node.parking is Parking.FOR_EVENT and name not in stubs:
            raise Refused(f"nobody sends events to a drill; give the data as --stub {name}=JSON")
        if node.parking is Parking.FOR_PERSON:
            _validate_fields(name, node, stubs.get(name, "{}"))
    return stubs


def _validate_names(
    steps: Mapping[str, Node], allowed: Collection[str], stubs: Collection[str]
) -> None:
    for name in (name for name in allowed if not any(is_within(step, name) for step in steps)):
        raise Refused(f"no step is named '{name}'{did_you_mean(name, steps)}")
    takers = {
        name
        for name, node in steps.items()
        if node.is_process or node.parking in (Parking.FOR_EVENT, Parking.FOR_PERSON)
    }
    for name in (name for name in stubs if name not in takers):
        hint = did_you_mean(name, takers)
        raise Refused(f"no step that can have a stub is named '{name}'{hint}")


def _validate_fields(name: str, approval: Node, stub: str) -> None:
    assert approval.control
    how = f"""give the fields of '{name}' as --stub '{name}={{"NAME": VALUE}}'"""
    if not isinstance(fields := json.loads(stub), dict):
        raise Refused(how)
    try:
        bind_inputs(approval.control.answer_fields, fields, "field")
    except Refused as error:
        raise Refused(f"{error}; {how}") from None
