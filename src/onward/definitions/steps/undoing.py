"""The step that holds an execution's undos. Onward adds it itself; a workflow cannot have one."""

from typing import ClassVar

from onward.definitions.steps.base import Step
from onward.definitions.steps.control import AddUndos, Control, StartContext

OF_AN_UNDO = ("type", "description", "timeout", "retry", "idempotent", "idempotencyKey", "verify")
"""The keys of `Step` that a `compensate` may have."""


class Undoing(Step, Control):
    takes_steps: ClassVar[bool] = True

    def start(self, start: StartContext) -> AddUndos:
        return AddUndos()
