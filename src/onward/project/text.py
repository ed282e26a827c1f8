"""How values, durations, times and attempts are written for a person, and read from one.

Front ends use the same forms as workflow files and messages do, so these are the same functions.
"""

from onward.core.attempts import AttemptNumber
from onward.definitions.durations import format_duration
from onward.definitions.scalars import Scalar
from onward.definitions.templates.render import as_text
from onward.definitions.times import parse_time

__all__ = ["Scalar", "as_text", "attempt_name", "format_duration", "parse_time"]


def attempt_name(number: int) -> str:
    """Names an attempt or a verify, given its number as JSON has it."""
    return str(AttemptNumber.from_stored(number))
