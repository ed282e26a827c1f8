"""The values that a database returns, as JSON."""

import json
import math
from base64 import b64encode
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

_LARGEST_WITH_CENTS = 10**13  # of a float's 15 digits
_LARGEST_WHOLE = 10**308  # past this, most readers of JSON fail or say Infinity


def plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, Decimal):
        return _number(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, dict):
        return {_key(key): plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else str(value)


def _key(key: Any) -> str:
    return plain(key) if isinstance(key, bytes) else str(key)


def _number(value: Decimal) -> int | float | str:
    """Returns a decimal as a number, or as text if a number would not be near enough."""
    if not value.is_finite():
        return str(value)
    size = value.copy_abs()
    if value == value.to_integral_value():
        return int(value) if size < _LARGEST_WHOLE else f"{value:f}"
    near = float(value)
    is_lost = near == 0 or (size >= _LARGEST_WITH_CENTS and Decimal(repr(near)) != value)
    return f"{value:f}" if is_lost else near
