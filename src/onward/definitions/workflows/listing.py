"""All of a project's workflows at one moment, the invalid ones too."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from onward.definitions.problems import Problem, Unreadable, errors_among
from onward.definitions.workflows.files import WorkflowFile
from onward.definitions.workflows.model import Workflow
from onward.definitions.workflows.plan import Plan
from onward.errors import NotFound, did_you_mean


class Listed(NamedTuple):
    workflow: Workflow  # as much of it as could be read
    file: str
    plan: Plan | None  # None if it, or a module that it reaches, is invalid
    errors: list[Problem]
    sources: tuple[WorkflowFile, ...] = ()  # its own file, and those of its modules

    def is_current(self) -> bool:
        return all(file.is_current() for file in self.sources)


@dataclass(frozen=True)
class Listing:
    """What a `Catalog` found: each workflow by name, and the problems of all the files.

    It is a snapshot, and reads no file.
    """

    by_name: dict[str, Listed]
    problems: list[Problem]
    failed_reads: list[Problem]  # those of the problems that may pass with no edit
    unread: dict[str, Listed]  # files that cannot be parsed, by the name that they seem to have

    @cached_property
    def errors(self) -> list[Problem]:
        return errors_among(self.problems)

    @cached_property
    def triggered_by(self) -> dict[str, list[Listed]]:
        """The workflows that each asset triggers, by the asset's name."""
        found: dict[str, list[Listed]] = {}
        for listed in self.by_name.values():
            for asset in {trigger.asset for trigger in listed.workflow.triggers if trigger.asset}:
                found.setdefault(asset, []).append(listed)
        return found

    @cached_property
    def with_unread(self) -> list[Listed]:
        every = self.by_name | self.unread
        return [every[name] for name in sorted(every)]

    def find(self, name: str) -> Listed:
        if name not in self.by_name and self.failed_reads:
            raise Unreadable(self.failed_reads)
        if not (listed := self.by_name.get(name) or self.unread.get(name)):
            raise NotFound(f"no workflow is named '{name}'{did_you_mean(name, self.by_name)}")
        return listed

    @cached_property
    def scheduled(self) -> dict[str, Listed]:
        """The valid workflows that have a schedule, by name."""
        valid = ((name, listed) for name, listed in self.by_name.items() if listed.plan)
        return {name: listed for name, listed in valid if listed.workflow.triggers_of("schedule")}

    @cached_property
    def credentials(self) -> set[tuple[str, str]]:
        """Each workflow that has a webhook, with the variable that holds its secret."""
        return {(name, key) for name, w in self.by_name.items() for key in w.workflow.credentials}

    def may_be_scheduled(self, name: str) -> bool:
        """Tells whether a workflow has a schedule, or may have one once an error is fixed."""
        if listed := self.by_name.get(name):
            return listed.plan is None or bool(listed.workflow.triggers_of("schedule"))
        return self.has_unread_files

    @cached_property
    def has_unread_files(self) -> bool:
        """Tells whether a file is so broken that its workflow's name is not known."""
        placed = {p for w in self.by_name.values() for p in w.errors if p.file == w.file}
        return not placed.issuperset(self.errors)
