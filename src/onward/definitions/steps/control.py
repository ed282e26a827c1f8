"""The interface of a control step: one that the engine carries out itself, with no process.

A control step type is one file. Asked to start, it names one of three mechanisms, and the rules do
the rest: they park it, enter its module, or add a step for each of its items.
"""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple


class Parking(Enum):
    """What a parked step waits for. It holds no process and no slot meanwhile."""

    BEFORE_START = auto()  # it starts at its time, as after a retry's delay
    FOR_TIME = auto()  # it completes at its time
    FOR_PERSON = auto()  # it ends with an answer, or fails at its time if it has one


class StartContext(NamedTuple):
    """What a control step knows as it starts."""

    scope: Mapping[str, Any]
    now: float
    deadline: float | None  # from its own `timeout`, or that of a module around it
    zone: str


class Park(NamedTuple):
    """Park the step, in the way that its type's `parking` says."""

    until: float | None
    message: str | None = None  # what it asks of a person


class EnterModule(NamedTuple):
    """Run the steps of its module, and complete with the module's outputs."""

    inputs: Mapping[str, Any]


class AddItems(NamedTuple):
    """Add a step for each value, or for each row of a file, and complete with their results."""

    values: Sequence[Any] = ()
    file: str | None = None


class Control:
    """What the rules know of a wait, an approval, a module call and a loop."""

    parking: ClassVar[Parking | None] = None

    @property
    def module_name(self) -> str | None:
        """The workflow whose steps are planned inside this one."""
        return None

    @property
    def answerers(self) -> Sequence[str]:
        """The only people who may answer it. If there are none, anybody may."""
        return ()

    def start(self, start: StartContext) -> Park | EnterModule | AddItems:
        """Says what becomes of the step. Raises Refused or TemplateError to fail it."""
        raise NotImplementedError


def parking_of(step: object) -> Parking | None:
    return step.parking if isinstance(step, Control) else None


def module_of(step: object) -> str | None:
    return step.module_name if isinstance(step, Control) else None
