"""What a rule needs from outside before a step can start: its job, a place, a file's rows.

Making a job runs a step type's code, which may be a plug-in's, and rules neither do that nor read
files. So a rule that starts steps is a generator. It yields a preparation, its caller fills in the
outcome, and the rule goes on from there.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from onward.core.attempts import ArtifactRef, Job
from onward.core.rows.reading import ANY_USE, Reading, Use
from onward.definitions.steps.base import ProcessStep
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.plan import Plan
from onward.rules.records import ExecutionRecord

T = TypeVar("T")


@dataclass
class _Needed(Generic[T]):
    outcome: T | Exception | None = field(default=None, kw_only=True)

    def __iter__(self) -> Generator[Any, None, T]:
        """Lets a rule write `value = yield from preparation`, which may raise."""
        yield self
        if isinstance(self.outcome, Exception):
            raise self.outcome
        assert self.outcome is not None, "a preparation was not carried out"
        return self.outcome


@dataclass
class MakeJob(_Needed[Job]):
    """The job of an attempt. It may raise Refused or TemplateError."""

    step: ProcessStep
    scope: Mapping[str, Any]


class Question(NamedTuple):
    job: Job
    spends_key: bool  # a service may store its reply under the idempotency key, and replay that


@dataclass
class MakeQuestion(_Needed[Question]):
    """The job of that step's `verify`. It may raise Refused or TemplateError."""

    step: ProcessStep
    scope: Mapping[str, Any]


@dataclass
class ReadRows(_Needed[list[str]]):
    """The JSON of the next rows of a loop's file. It may raise Refused or NotYet."""

    uid: str
    path: str  # if it is an artifact, within the execution's folder
    is_artifact: bool
    needs: Sequence[ArtifactRef]
    reading: Reading
    room: int  # for items
    count: int  # to read each time, so that fewer means the end
    use: Use = ANY_USE
    rest: Iterator[str] | None = None  # its reader's place in the file


@dataclass
class TakePlace(_Needed[bool]):
    """Whether a step gets a place in its pool. It may raise Refused."""

    pool: str
    execution: str
    step: str


@dataclass
class MakeCall(_Needed[Plan]):
    """The plan of a step that a flow calls. It may raise Refused."""

    step: Mapping[str, Any]
    home: Definition  # the flow's own, whose modules come before those of the project's files
    record: ExecutionRecord  # which gains any `vars` that the step needs


class NotYet(Exception):
    """The step cannot start in this turn, as when a file is on its way to this host."""

    def __init__(self, seconds: float = 0.5) -> None:
        self.seconds = seconds


Preparation = MakeJob | MakeQuestion | ReadRows | TakePlace | MakeCall
Preparing = Generator[Preparation, None, T]
"""A rule that has done nothing until all that it yields has been carried out."""
