"""What is wrong with a definition, and where."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from onward.errors import Refused

Location = tuple[str | int, ...]
"""The keys and indexes that lead from the top of a document to a value."""


class Problem(NamedTuple):
    file: str
    line: int
    message: str
    severity: str = "error"

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.severity}: {self.message}"


class Finding(NamedTuple):
    """A problem whose file and line are yet to be looked up."""

    location: Location
    message: str
    severity: str = "error"


class InvalidDefinition(Refused):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(map(str, self.problems)))


class Unreadable(InvalidDefinition):
    """A read failed, which says nothing about what the file holds. It may pass with no edit."""


class FailedRead(Problem):
    """The problem of a file or folder that the system would not read."""


def refusal(problems: Collection[Problem]) -> InvalidDefinition:
    has_failed_read = any(isinstance(problem, FailedRead) for problem in problems)
    return Unreadable(problems) if has_failed_read else InvalidDefinition(problems)


def errors_among(problems: Iterable[Problem]) -> list[Problem]:
    return [problem for problem in problems if problem.severity == "error"]
