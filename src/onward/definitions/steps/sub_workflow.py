"""`sub_workflow`: another workflow, called as a module."""

from typing import Any

from pydantic import Field

from onward.definitions.fields import Name
from onward.definitions.steps.base import PlacedStep


class SubWorkflow(PlacedStep):
    module: Name
    with_: dict[str, Any] = Field(default_factory=dict)

    def templated(self) -> dict[str, Any]:
        return {"with": self.with_}
