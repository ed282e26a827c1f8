"""The shape of a workflow: which steps it has, what is inside each, and what each waits for.

The ledger keeps it beside the definition, so that looking at an execution needs no models.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

from onward.definitions.workflows.paths import (
    CALL,
    UNDO,
    UNDOS,
    generic,
    items_in,
    split_item,
    undo_of,
    undone_by,
)
from onward.errors import NotFound, did_you_mean


class PlannedStep(NamedTuple):
    """What the definition says of a step, whether or not it has run."""

    path: str
    type: str
    phase: str
    idempotent: bool
    has_verify: bool
    is_module: bool
    is_loop: bool
    is_repeat: bool  # a loop whose items are rounds
    takes_steps: bool
    is_flow: bool
    is_wait: bool
    is_process: bool
    output_is_used: bool
    approvers: Sequence[str]
    answer_fields: Sequence[dict[str, Any]]  # of an approval, each as the API describes an input
    has_undo: bool
    queue: str | None
    needs: Sequence[str]  # the ids of steps beside it
    inside: Sequence[str]  # the ids of a module's steps
    description: str | None


class Outline:
    """Describes a plan by the paths of its steps. The item `*` stands for any item of a loop."""

    def __init__(self, workflow: str, steps: Iterable[PlannedStep]) -> None:
        self.workflow = workflow
        self._outline_of_call: Callable[[str], Outline | None] = lambda _: None
        self._steps = {step.path: step for step in steps}
        self.paths = [path for path in self._steps if "[" not in path and UNDOS not in path]
        """The paths of the steps that every execution has, in order."""
        self.top = [path for path in self._steps if "[" not in path and "/" not in path]

    @classmethod
    def from_stored(cls, text: str | None) -> "Outline | None":
        """Returns None if there is none, or if another release wrote it with other fields."""
        fields, workflow, steps = json.loads(text or "[[], null, []]")
        if tuple(fields) != PlannedStep._fields:
            return None
        return cls(workflow, map(PlannedStep._make, steps))

    def to_stored(self) -> str:
        return json.dumps([PlannedStep._fields, self.workflow, list(self._steps.values())])

    def like(self, path: str) -> PlannedStep | None:
        """Returns what is planned for a step, whether or not its loop has such an item."""
        return self._steps.get(generic(path)) or self._like_in_call(path)

    def with_calls(self, outline_of_call: Callable[[str], "Outline | None"]) -> "Outline":
        """Returns a copy for one execution, which finds a call's own outline by the call's path."""
        outline = copy(self)
        outline._outline_of_call = outline_of_call
        return outline

    def _like_in_call(self, path: str) -> PlannedStep | None:
        undone = undone_by(path)
        for call in [*items_in(own := undone or path)][::-1]:
            flow = self.like(split_item(call)[0].rpartition("/")[0])
            if flow and flow.is_flow and (outline := self._outline_of_call(call)):
                within = CALL + own.removeprefix(call)
                like = outline.like(undo_of(within) if undone else within)
                phase = UNDO if undone else flow.phase
                return like and like._replace(phase=phase, queue=like.queue or flow.queue)
        return None

    def step(self, path: str) -> PlannedStep:
        if (like := self.like(path)) is None:
            raise self.no_step(path)
        return like._replace(path=path)

    def no_step(self, path: str) -> NotFound:
        hint = did_you_mean(path, self.paths)
        return NotFound(f"workflow '{self.workflow}' has no step '{path}'{hint}")

    def inside(self, path: str) -> list[str]:
        """Returns the steps of a module."""
        return [f"{path}/{id}" for id in self.step(path).inside]

    def in_order(self) -> Iterator[PlannedStep]:
        return (self._steps[path] for path in self.paths)

    def edges(self) -> Iterator[tuple[str, str]]:
        """Pairs each step with one that waits for it. A module is replaced by its own steps."""
        for step in self.in_order():
            beside = step.path[: step.path.rfind("/") + 1]
            for need in step.needs:
                yield from (
                    (a, b) for a in self._last(beside + need) for b in self._first(step.path)
                )

    def _first(self, path: str) -> list[str]:
        starts = [inner for inner in self.inside(path) if not self._steps[inner].needs]
        return [first for inner in starts for first in self._first(inner)] or [path]

    def _last(self, path: str) -> list[str]:
        needed = {f"{path}/{id}" for inner in self.inside(path) for id in self._steps[inner].needs}
        ends = [inner for inner in self.inside(path) if inner not in needed]
        return [last for inner in ends for last in self._last(inner)] or [path]
