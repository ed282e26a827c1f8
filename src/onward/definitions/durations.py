"""Durations as people write them: `500ms`, `1h 30m`, `2weeks`."""

import re

MAX_SECONDS = 3650 * 86400

_UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms msec millis millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
        2630016: "month months",  # 30.44 days
        31557600: "y year years",  # 365.25 days
    }.items()
    for name in names.split()
}
_PART = r"([0-9]{1,12}(?:\.[0-9]+)?)\s*([a-z]+)\s*"


def parse_duration(text: str) -> float:
    """Returns the seconds that text such as `1h 30m` stands for, or raises ValueError."""
    text = text.strip()
    if text == "0":
        return 0.0
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        raise ValueError(f"{text} needs a unit, such as {text}s, {text}min, {text}h or {text}d")
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})+", text) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f"'{text}' is not a duration; write it like 30s, 15min, 1h 30m or 2d")
    seconds = float(sum(float(amount) * _UNITS[unit] for amount, unit in parts))
    if seconds > MAX_SECONDS:
        raise ValueError(f"'{text}' is over the limit of 3650 days")
    return seconds


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 60:
        return f"{seconds:.3g}s"
    left, parts = round(seconds), []
    for unit in "dhms":
        amount, left = divmod(left, int(_UNITS[unit]))
        if amount:
            parts.append(f"{amount}{unit}")
    return " ".join(parts[:2])
