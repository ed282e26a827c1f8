"""What a drill may really run, and what it must be given in place of the rest."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from onward.definitions.inputs import bind_inputs
from onward.definitions.steps.control import Parking
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.paths import UNDOS, is_within, undo_of, undone_by
from onward.errors import Refused, did_you_mean


def step_of(path: str) -> str:
    """Returns a path without its items, so that all the items of a loop are one step."""
    return re.sub(r"\[[^]]*\]", "", path)


class Consent(NamedTuple):
    allowed: Sequence[str]
    stubs: Mapping[str, str]  # by step, its output as JSON
    flows: Sequence[str]
    of_calls: Sequence[str]  # the given names that are no step's, and so may be a function's

    def allows(self, path: str) -> bool:
        return any(self.covers(name, path) for name in self.allowed)

    def covers(self, name: str, path: str) -> bool:
        """Tells whether a name is that of the step, or of a group around it."""
        return any(is_within(form, name) for form in self._forms(path, name))

    def stub_for(self, path: str) -> str | None:
        for name in sorted(self.stubs, key=len, reverse=True):  # the most exact name first
            if name in self._forms(path, name):
                return self.stubs[name]
        # What a stub stood in for never happened, so its undo has nothing to take back.
        is_idle = (step := undone_by(path)) and self.stub_for(step) is not None
        is_named = any(name in self._forms(path, name) for name in self.allowed)
        return "null" if is_idle and not is_named else None

    def really_runs(self, node: Node) -> bool:
        """Tells whether the step has a process, and no stub stands in for it."""
        return node.is_process and self.stub_for(node.path) is None

    def require(self, nodes: Collection[Node]) -> None:
        """Raises Refused unless each of these steps is safe, allowed or stubbed."""
        asking = (node for node in nodes if node.is_unsafe or node.parking is Parking.FOR_PERSON)
        self.require_allowed([node.path for node in asking])
        for node in nodes:
            name, stub = step_of(node.path), self.stub_for(node.path)
            if node.parking is Parking.FOR_EVENT and stub is None:
                raise Refused(
                    f"nobody sends events to a drill; give the data as --stub {name}=JSON"
                )
            if node.parking is Parking.FOR_PERSON:
                _validate_fields(name, node, stub or "{}")

    def require_allowed(self, paths: Sequence[str]) -> None:
        """Raises Refused unless each of these unmarked steps is allowed or stubbed."""
        if left := [step_of(p) for p in paths if self.stub_for(p) is None and not self.allows(p)]:
            raise Refused(
                "a drill really runs steps and gives approvals, many times over, and these are not "
                f"marked idempotent: {', '.join(left[:20])}; "
                "give each --allow STEP or --stub STEP=JSON"
            )

    def is_in_flow(self, path: str) -> bool:
        name = step_of(undone_by(path) or path)
        return any(name.startswith(f"{flow}/") for flow in self.flows)

    def _forms(self, path: str, given: str) -> Iterator[str]:
        """Yields the ways in which a person may have written that path."""
        yield (name := step_of(path))
        if given in self.of_calls and self.is_in_flow(path):
            yield path
            own = undone_by(name) or name
            for flow in (flow for flow in self.flows if own.startswith(f"{flow}/")):
                short = own.removeprefix(f"{flow}/")
                yield undo_of(short) if undone_by(name) else short


def agree(
    steps: Mapping[str, Node],
    flows: Sequence[str],
    hides_calls: bool,
    allowed: Collection[str],
    stubs: Mapping[str, str],
) -> Consent:
    """Raises Refused unless each step that is known beforehand is safe, allowed or stubbed."""
    known = {*steps, *flows, *[UNDOS] * hides_calls}
    of_calls = [n for n in (*allowed, *stubs) if not any(is_within(step, n) for step in known)]
    consent = Consent(list(allowed), stubs, flows, of_calls)
    unseen = of_calls if hides_calls else ()  # only a run can show whether these are calls
    for name in (name for name in allowed if name in of_calls and name not in unseen):
        if not any(consent.covers(name, step) for step in steps):
            raise Refused(f"no step is named '{name}'{did_you_mean(name, steps)}")
    takers = {
        name
        for name, node in steps.items()
        if node.is_process or node.parking in (Parking.FOR_EVENT, Parking.FOR_PERSON)
    }
    for name in (name for name in stubs if name not in takers and name not in unseen):
        alone = consent._replace(stubs={name: stubs[name]})
        if all(alone.stub_for(step) is None for step in takers if not undone_by(step)):
            hint = did_you_mean(name, takers)
            raise Refused(f"no step that can have a stub is named '{name}'{hint}")
    consent.require(steps.values())
    return consent


def _validate_fields(name: str, approval: Node, stub: str) -> None:
    assert approval.control
    how = f"""give the fields of '{name}' as --stub '{name}={{"NAME": VALUE}}'"""
    if not isinstance(fields := json.loads(stub), dict):
        raise Refused(how)
    try:
        bind_inputs(approval.control.answer_fields, fields, "field")
    except Refused as error:
        raise Refused(f"{error}; {how}") from None
