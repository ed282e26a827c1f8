"""One step of a plan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from onward.definitions.steps.base import Retry, Step
from onward.definitions.steps.control import (
    Control,
    Parking,
    has_body,
    parking_of,
)
from onward.definitions.steps.for_each import ForEach
from onward.definitions.steps.repeat import Repeat
from onward.definitions.steps.verify import Verify
from onward.definitions.templates.render import Reference
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.model import Workflow
from onward.definitions.workflows.paths import split_item


@dataclass(eq=False, slots=True)
class Node:
    """One step of a plan, with its place among the others and all that it inherits."""

    path: str
    step: Step
    tree: Any  # the step's YAML, as written
    phase: str
    parent: "Node | None"  # the module or loop around it
    home: "Node | None"  # the module whose inputs and steps its templates see
    marked: bool | None  # `idempotent`, after what the callers say
    retry: Retry | None  # its own, or the nearest caller's
    definition: Definition  # the one that it is from; a flow's call has its own
    uses: frozenset[Reference] = frozenset()
    verify_uses: frozenset[Reference] = frozenset()
    when: str | None = None
    loop: ForEach | Repeat | None = None  # a loop has it, and its items do not
    undoes: "Node | None" = None
    item: "Node | None" = None  # the nearest item that it is, or is inside
    module: Workflow | None = None
    is_call: bool = False  # a call of the flow that is its parent
    rank: int = 0  # a call's index among the calls of its flow
    is_process: bool = False
    artifacts_are_used: bool = False
    output_is_used: bool = False
    needs: Sequence["Node"] = ()
    dependants: Sequence["Node"] = ()
    children: Sequence["Node"] = ()

    @property
    def idempotent(self) -> bool:
        return self.marked is True

    @property
    def is_unsafe(self) -> bool:
        """Tells whether running it again could repeat an effect."""
        return self.is_process and not self.idempotent

    @property
    def verify(self) -> Verify | None:
        return self.step.verify if self.is_process else None

    @property
    def queue(self) -> str | None:
        """The worker queue that the step names, or else the nearest step around it."""
        around = self.undoes or self.parent
        return self.step.stated_queue or (around.queue if around else None)

    @property
    def pool(self) -> str | None:
        around = self.undoes or self.parent
        return self.step.stated_pool or (around.pool if around else None)

    @property
    def undo(self) -> Step | None:
        """The step's `compensate`. A loop has none itself, because each of its items has it."""
        return None if self.loop else self.step.undo_step

    @property
    def for_each(self) -> ForEach | None:
        return self.loop if isinstance(self.loop, ForEach) else None

    @property
    def repeat(self) -> Repeat | None:
        return self.loop if isinstance(self.loop, Repeat) else None

    @property
    def is_round(self) -> bool:
        return self.item is self and self.step.repeat_ is not None

    @property
    def is_flow(self) -> bool:
        return not self.loop and has_body(self.step)

    @property
    def is_in_flow(self) -> bool:
        """Tells whether it is a call of a flow, or is inside one."""
        return self.is_call or any(node.is_call for node in self.ancestors())

    @property
    def call(self) -> "Node | None":
        """The call of a flow that it is, or is an item or a round of."""
        own = self.parent if self.is_item else self
        return own if own and own.is_call else None

    @property
    def is_open_ended(self) -> bool:
        """Tells whether only running it can show which steps it has."""
        return self.repeat is not None or self.is_flow

    @property
    def takes_steps(self) -> bool:
        return not self.loop and isinstance(self.step, Control) and self.step.takes_steps

    @property
    def is_item(self) -> bool:
        return self.item is self

    @property
    def continues_on_failure(self) -> bool:
        """Tells whether its dependants go on if it fails. A loop has that, and not its items."""
        return not self.is_item and bool(self.step.continue_on_failure_)

    @property
    def skips_dependents(self) -> bool:
        return not self.is_item and bool(self.step.skip_dependents_)

    @property
    def is_group(self) -> bool:
        return bool(self.module or self.loop) or (not self.is_process and self.takes_steps)

    @property
    def control(self) -> Control | None:
        """The loop or control step that the engine carries out, or None if a process runs it."""
        return self.loop or (self.step if isinstance(self.step, Control) else None)

    @property
    def parking(self) -> Parking | None:
        return parking_of(self.control)

    @property
    def name(self) -> str:
        """An item's name, which stands between the brackets of its path."""
        return split_item(self.path)[1]

    def ancestors(self) -> Iterator["Node"]:
        node = self.parent
        while node:
            yield node
            node = node.parent

    def with_descendants(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.with_descendants()
