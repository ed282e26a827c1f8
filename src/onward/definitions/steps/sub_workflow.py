"""`sub_workflow`: another workflow, called as a module."""

from typing import Any

from pydantic import Field

from onward.definitions.fields import Name
from onward.definitions.steps.base import PlacedStep
from onward.definitions.steps.control import Control, EnterModule, StartContext
from onward.definitions.templates.given_inputs import given_inputs


class SubWorkflow(PlacedStep, Control):
    module: Name
    with_: dict[str, Any] = Field(default_factory=dict)

    @property
    def module_name(self) -> str:
        return self.module

    def start(self, start: StartContext) -> EnterModule:
        return EnterModule(given_inputs(self.with_, start.scope))

    def templated(self) -> dict[str, Any]:
        return {"with": self.with_}
