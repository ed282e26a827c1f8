"""A step's output, as the JSON text that the ledger keeps."""

import json
import os
from collections.abc import Callable
from typing import Any

from onward.core.attempts import MAX_OUTPUT_BYTES, MAX_OUTPUT_DEPTH

_SAFE_DIGITS = 640  # Python's limit on an integer's digits cannot be set lower


def encode_output(value: Any, convert: Callable[[Any], Any] | None = None) -> str | None:
    """Returns a value as JSON text, or None if it is too large to keep.

    Raises ValueError or TypeError if JSON cannot hold the value.
    """
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=convert)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    content = text.encode(errors="replace")
    # The limit is on the value, so the quotes and escapes around plain text do not count.
    size = len(value.encode(errors="replace") if isinstance(value, str) else content)
    if size > MAX_OUTPUT_BYTES:
        return None
    if text.count("[") + text.count("{") > MAX_OUTPUT_DEPTH and _is_too_deep(json.loads(text)):
        raise ValueError(f"it is nested deeper than the limit of {MAX_OUTPUT_DEPTH} levels")
    return content.decode()


def decode_output(text: str) -> Any:
    """Reads a stored output for showing. A number that is too long for Python is given as text."""
    try:
        return json.loads(text)
    except ValueError:
        return json.loads(text, parse_int=lambda n: int(n) if len(n) <= _SAFE_DIGITS else n)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_OUTPUT_DEPTH + 1):
        nested = [item for item in level if isinstance(item, list | dict)]
        level = [x for item in nested for x in (item.values() if isinstance(item, dict) else item)]
    return bool(level)


def take_output_file(path: str) -> bytes:
    """Removes the file $ONWARD_OUTPUT and returns its content, cut just past the size limit."""
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        content = file.read(MAX_OUTPUT_BYTES + 2)
    os.unlink(path)
    return content


def output_from_file(content: bytes) -> str | None:
    if len(content.removesuffix(b"\n")) > MAX_OUTPUT_BYTES:
        return None
    try:
        return encode_output(json.loads(content))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it ran to its end, but $ONWARD_OUTPUT is not JSON: {error}") from None


def output_from_stdout(content: bytes | bytearray) -> str | None:
    return encode_output(content.removesuffix(b"\n").decode(errors="replace"))
