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


def unpacked(received: bytes | bytearray) -> Any:
    """Returns the message, or None if some of it is still to come."""
    if len(received) < _LENGTH_BYTES + int.from_bytes(received[:_LENGTH_BYTES]):
        return None
    return marshal.loads(received[_LENGTH_BYTES:])
