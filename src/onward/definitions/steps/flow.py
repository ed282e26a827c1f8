"""`flow`: a Python function whose calls are steps."""

from typing import ClassVar

from onward.definitions.steps.control import Control, RunBody, StartContext
from onward.definitions.steps.python import Python


class Flow(Python, Control):
    takes_steps: ClassVar[bool] = True
    has_body: ClassVar[bool] = True

    def start(self, start: StartContext) -> RunBody:
        return RunBody(self.job(start.scope))
