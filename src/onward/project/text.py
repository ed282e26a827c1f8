"""How values, durations and attempts are written for a person, and read from one."""

import json
from typing import Any

from onward.core.attempts import AttemptNumber
from onward.definitions.durations import format_duration
from onward.definitions.scalars import Scalar

__all__ = ["COMMAND_AGENT", "Scalar", "as_text", "attempt_name", "format_duration"]

COMMAND_AGENT = "onward-command"
"""The User-Agent of the command, to which a server words its errors as the command would."""


def attempt_name(number: int) -> str:
    """Names an attempt or a verify, given its number as JSON has it."""
    return str(AttemptNumber.from_stored(number))


def as_text(value: Any) -> str:
    """Text stays as it is, and anything else is shown as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
