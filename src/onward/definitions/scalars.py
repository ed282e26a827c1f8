"""Unquoted values, kept as typed until a field says what they mean."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

# YAML text cannot hold a NUL, so this prefix tells a scalar from a string in stored JSON.
_STORED_PREFIX = "\0"


@dataclass(frozen=True, slots=True)
class Scalar:
    """Text that may stand for something else: `3.10` is a number or a version, by its field."""

    text: str

    @property
    def value(self) -> Any:
        """What the text means in a field of no particular type, which is what it would in JSON."""
        if _NUMBER.fullmatch(self.text):
            return json.loads(self.text)
        return _WORDS.get(self.text.lower(), self.text)


@lru_cache(maxsize=1024)  # keys and types recur in every document
def unquoted(text: str) -> Scalar | str:
    scalar = Scalar(text)
    return text if isinstance(scalar.value, str) else scalar


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, Scalar) and value.value is None)


def as_typed(value: Any) -> Any:
    """Returns an unquoted value as the text that was typed, and any other value as it is."""
    return value.text if isinstance(value, Scalar) else value


def as_data(value: Any) -> Any:
    """Turns parsed YAML into plain JSON data."""
    if isinstance(value, dict):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_data(item) for item in value]
    return value.value if isinstance(value, Scalar) else value


def as_flag(value: Any) -> bool:
    text = as_typed(value)
    if isinstance(text, bool):
        return text
    if isinstance(text, str) and text.lower() in _FLAGS:
        return _FLAGS[text.lower()]
    raise ValueError(f"expected true or false, not {describe(value)}")


def as_integer(value: Any) -> int:
    text = as_typed(value)
    if type(text) is int or (isinstance(text, str) and re.fullmatch(r"\s*[-+]?\d{1,38}\s*", text)):
        return int(text)
    raise ValueError(f"expected a whole number, not {describe(value)}")


def as_number(value: Any) -> int | float:
    number = as_typed(value)
    if isinstance(number, str) and re.fullmatch(r"\s*[-+]?\d*\.?\d+([eE][-+]?\d+)?\s*", number):
        number = float(number) if re.search("[.eE]", number) else as_integer(number)
    if type(number) is int or (type(number) is float and math.isfinite(number)):
        return number
    raise ValueError(f"expected a number, not {describe(value)}")


def texts_in(value: Any) -> Iterator[str]:
    """Yields every string in a tree of values, keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for inner in value.items() if isinstance(value, dict) else value:
            yield from texts_in(inner)


def describe(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    if not isinstance(value, Scalar | str | int | float | None):
        return f"a {type(value).__name__}"
    text = str(as_typed(value))
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def to_stored(tree: Any, *, sort_keys: bool = False) -> str:
    """Writes parsed YAML as JSON. Definition hashes cover this text, so it can never change."""
    return json.dumps(
        tree,
        sort_keys=sort_keys,
        separators=(",", ":"),
        default=lambda scalar: _STORED_PREFIX + scalar.text,
    )


def from_stored(text: str) -> Any:
    def revive(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: revive(item) for key, item in value.items()}
        if isinstance(value, list):
            return [revive(item) for item in value]
        return Scalar(value[1:]) if value.startswith(_STORED_PREFIX) else value

    return revive(json.loads(text))
