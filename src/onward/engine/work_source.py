"""Which executions an engine takes on."""

from collections.abc import Callable
from typing import NamedTuple


class WorkSource(NamedTuple):
    """Gives the ids of interrupted executions to decide on, and of queued ones to claim."""

    undecided: Callable[[], list[str]]
    queued: Callable[[int], list[str]]  # given a limit
