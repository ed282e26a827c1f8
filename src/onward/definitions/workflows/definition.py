"""A workflow together with every module it reaches, as the ledger stores it."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onward.definitions.scalars import from_stored, to_stored
from onward.definitions.steps import step_type
from onward.definitions.steps.base import Step
from onward.definitions.steps.sync_stage import SyncStage
from onward.definitions.workflows.model import Workflow, parse_workflow


@dataclass(frozen=True)
class Definition:
    """A workflow and its modules, both as parsed YAML and as models.

    It never changes. Only the YAML is stored and hashed, and the models are built again from it.
    """

    name: str
    trees: dict[str, Any]  # parsed YAML, by workflow name
    workflows: dict[str, Workflow]

    @classmethod
    def from_stored(cls, text: str) -> "Definition":
        stored = from_stored(text)
        return cls.from_trees(stored["name"], stored["workflows"])

    @classmethod
    def from_trees(cls, name: str, trees: dict[str, Any]) -> "Definition":
        """Builds a definition from trees that are known to be valid, and reports no mistakes."""
        workflows = {key: parse_workflow(tree, [], _stored_type) for key, tree in trees.items()}
        return cls(name, trees, workflows)

    @property
    def workflow(self) -> Workflow:
        return self.workflows[self.name]

    def bodies(self) -> Iterator[Step]:
        """Yields every step, `verify` and `compensate` of the workflow and of its modules."""
        return (body for workflow in self.workflows.values() for _, body in workflow.bodies())

    def to_stored(self, *, sort_keys: bool = False) -> str:
        return to_stored({"name": self.name, "workflows": self.trees}, sort_keys=sort_keys)

    @cached_property
    def hash(self) -> str:
        """A hash of the parsed YAML, which comments, layout and new defaults leave alone."""
        return hashlib.sha256(self.to_stored(sort_keys=True).encode()).hexdigest()


def _stored_type(name: str) -> type[Step]:
    return SyncStage if name == "sync_stage" else step_type(name)
