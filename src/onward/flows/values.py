"""The values that cross between a flow's body and its steps."""

import json
import math
import re
from enum import Enum
from typing import Any

from onward.core.attempts import MAX_OUTPUT_BYTES, MAX_OUTPUT_DEPTH
from onward.errors import OnwardError

_SURROGATE = re.compile("[\ud800-\udfff]")  # as in a file name that is not UTF-8


def flaw_in(value: Any) -> str | None:
    """Says why a value would not come back from the ledger as it is, if it would not."""
    level = [value]
    for _ in range(MAX_OUTPUT_DEPTH + 1):
        if flaw := next(filter(None, map(_own_flaw, level)), None):
            return flaw
        if not (nested := [one for one in level if isinstance(one, dict | list | tuple)]):
            return None
        level = [x for one in nested for x in (one.values() if isinstance(one, dict) else one)]
    return f"it is nested deeper than the limit of {MAX_OUTPUT_DEPTH} levels"


def as_json(value: Any, what: str) -> str:
    """Returns the one text that stands for all equal values, or raises OnwardError."""
    if flaw := flaw_in(value):
        raise OnwardError(f"{what} is not JSON: {flaw}")
    if len(text := json.dumps(value, sort_keys=True)) > MAX_OUTPUT_BYTES:
        raise OnwardError(f"{what} is over the limit of 1 MiB; pass the path of a file instead")
    return text


def _own_flaw(value: Any) -> str | None:
    if isinstance(value, dict):
        odd = (f"it has the key {key!r:.60}" for key in value if not isinstance(key, str))
        return next(odd, None) or next(filter(None, map(_own_flaw, value)), None)
    if isinstance(value, Enum):  # one that is also a str or an int would come back as only that
        return f"it holds {value!r:.60}; use its .value"
    if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
        return f"it holds text that is not valid Unicode, {value!a:.60}"
    if isinstance(value, float) and not math.isfinite(value):
        return f"it holds {value}"
    is_plain = value is None or isinstance(value, str | int | float | list | tuple)
    return None if is_plain else f"it holds a {type(value).__name__}"
