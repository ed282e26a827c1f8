"""The shape of a workflow, for front ends to draw."""

from onward.definitions.workflows.outline import Outline, PlannedStep

__all__ = ["Outline", "PlannedStep"]
