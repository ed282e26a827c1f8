"""What a keeper and its interpreter say to each other: plain data, after its length."""

import marshal
from typing import Any

READY = b"\n"
"""What an interpreter says first, once it has started."""

_FORMAT = 4  # which every supported Python reads
_LENGTH_BYTES = 4


def packed(message: Any) -> bytes:
    body = marshal.dumps(message, _FORMAT)
    return len(body).to_bytes(_LENGTH_BYTES) + body


def size_of_first(received: bytes | bytearray) -> int:
    return _LENGTH_BYTES + int.from_bytes(received[:_LENGTH_BYTES])


def unpacked(received: bytes | bytearray) -> Any:
    """Returns the first message, or None if some of it is still to come."""
    if len(received) < (size := size_of_first(received)):
        return None
    return marshal.loads(received[_LENGTH_BYTES:size])
