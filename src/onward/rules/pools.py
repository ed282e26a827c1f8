"""Who gets the next place in a pool.

Nothing counts places. One is taken for exactly as long as an attempt is open, or unconfirmed, so
there is no count that a crash could leave wrong.
"""

from dataclasses import dataclass
from typing import NamedTuple

StepId = tuple[str, str]
"""An execution's id, and the path of a step in it."""


class Holder(NamedTuple):
    step: StepId
    attempt: str
    is_unconfirmed: bool  # its host or worker is out of reach, so it may still run


@dataclass
class Pool:
    """A pool at one moment. `line` has the first of those that wait, the oldest first."""

    size: int
    holders: list[Holder]
    line: list[StepId]
    given: int = 0  # since that moment

    @property
    def free(self) -> int:
        return max(0, self.size - len(self.holders) - self.given)

    def give_place(self, step: StepId) -> bool:
        """Gives the step a place if it is its turn. It takes over that of its own lost attempt."""
        is_heir = any(held.step == step and held.is_unconfirmed for held in self.holders)
        ahead = self.line.index(step) if step in self.line else len(self.line)
        if not is_heir and ahead >= self.free:
            return False
        self.given += not is_heir
        del self.line[ahead : ahead + 1]
        return True
