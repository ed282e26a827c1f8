"""The interface of a control step: one that the engine carries out itself, with no process.

A control step type is one file. Asked to start, it names a mechanism, and the rules do
the rest: they park it, enter its module, or add the steps that are inside it.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum, auto
from typing import Any, ClassVar, NamedTuple

from onward.core.attempts import Job
from onward.core.rows.reading import Reading
from onward.definitions.inputs import Input


class Parking(StrEnum):  # whose members are far quicker to hash than an Enum's
    """What a parked step waits for. It holds no process and no slot meanwhile."""

    BEFORE_START = auto()  # it starts at its time, as after a retry's delay
    FOR_TIME = auto()  # it completes at its time
    FOR_PERSON = auto()  # it ends with an answer, or fails at its time if it has one
    FOR_EVENT = auto()  # likewise, with an event that is sent to its execution


WAITS = (Parking.FOR_TIME, Parking.FOR_EVENT)
"""The parkings of a step that is RUNNING, and that has no effect to repeat."""


class StartContext(NamedTuple):
    """What a control step knows as it starts."""

    scope: Mapping[str, Any]
    now: float
    deadline: float | None  # from its own `timeout`, or that of a module around it
    zone: str
    describe_module: Callable[[str], Mapping[str, Any]]  # its description and its inputs


class Park(NamedTuple):
    """Park the step, in the way that its type's `parking` says."""

    until: float | None
    message: str | None = None  # what it asks of a person
    event: str | None = None  # the name of the event that it waits for


class EnterModule(NamedTuple):
    """Run the steps of its module, and complete with the module's outputs."""

    inputs: Mapping[str, Any]


class AddItems(NamedTuple):
    """Add a step for each value, or for each row of a file, and complete with their results."""

    values: Sequence[Any] = ()
    file: str | None = None
    reading: Reading = Reading()


class AddRounds(NamedTuple):
    """Add a step for one round after another, and complete with the last one's output."""


class AddUndos(NamedTuple):
    """Add a step for each completed one that is to be undone."""


class RunBody(NamedTuple):
    """Run a function that has no effects, add a step for each call that it makes, and answer it."""

    job: Job


Start = Park | EnterModule | AddItems | AddRounds | AddUndos | RunBody


class Control:
    """What the rules know of a wait, an approval, an event, a module call, a loop and a flow."""

    parking: ClassVar[Parking | None] = None
    takes_steps: ClassVar[bool] = False
    """Whether the steps inside it are unlike each other, and are added as it runs."""

    has_body: ClassVar[bool] = False
    marks_its_steps: ClassVar[bool] = True
    """Whether its `idempotent` and `retry` are for the steps that are added to it."""

    @property
    def modules_used(self) -> Sequence[str]:
        """The workflows that it may call, which are stored with its own."""
        return [name] if (name := self.module_name) else []

    @property
    def module_name(self) -> str | None:
        """The workflow whose steps are planned inside this one."""
        return None

    @property
    def answerers(self) -> Sequence[str]:
        """The only people who may answer it. If there are none, anybody may."""
        return ()

    @property
    def answer_fields(self) -> Mapping[str, Input]:
        """The fields that a person fills in to approve it."""
        return {}

    def start(self, start: StartContext) -> Start:
        """Says what becomes of the step. Raises Refused or TemplateError to fail it."""
        raise NotImplementedError


def parking_of(step: object) -> Parking | None:
    return step.parking if isinstance(step, Control) else None


def module_of(step: object) -> str | None:
    return step.module_name if isinstance(step, Control) else None


def modules_of(step: object) -> Sequence[str]:
    return step.modules_used if isinstance(step, Control) else ()


def has_body(step: object) -> bool:
    return isinstance(step, Control) and step.has_body
