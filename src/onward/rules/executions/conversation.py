"""What an engine and the body of one flow have said to each other."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from onward.core.attempts import Launch, Receipt


@dataclass(eq=False)
class Conversation:
    """A conversation is never stored. If one is lost, its body ends, and a new body replays."""

    launch: Launch
    calls_of: Counter[str]  # by function
    size: int  # of all its calls' arguments
    heard: deque[dict[str, Any]] = field(default_factory=deque)
    receipt: Receipt | None = None
    awaited: int | None = None
    unsent: list[str] = field(default_factory=list)
    let_go_at: float | None = None
