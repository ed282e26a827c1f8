"""Which bytes of a compressed reply are the file that a download's name promises."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from httpx2 import Response

from onward.actions.http.replies import bad_reply

_GZIP_NAMES = (".gz", ".tgz", ".svgz")
_GZIP_START = b"\x1f\x8b"
_PEEK_BYTES = 1 << 16
_NOT_UNPACKED = {"br": ".br", "zstd": ".zst", "compress": ".z", "bzip2": ".bz2", "xz": ".xz"}


def accepted_encoding(name: str) -> str:
    """Ranges count the bytes that travel, so those should be the file's own.

    Google Cloud Storage, though, unpacks a gzip file for whoever does not accept gzip.
    """
    return "gzip" if name.lower().endswith(_GZIP_NAMES) else "identity"


def file_in(reply: Response, name: str) -> Iterator[bytes]:
    """Yields the file from its first byte."""
    encoding = reply.headers.get("Content-Encoding", "").lower().replace("x-gzip", "gzip")
    if suffix := _NOT_UNPACKED.get(encoding):
        if not name.lower().endswith(suffix):
            why = f"the reply is packed with {encoding}; to keep it so, end the name in {suffix}"
            raise bad_reply(f"download: {why}")
        return reply.iter_raw()
    if not name.lower().endswith(_GZIP_NAMES):
        return _unpacked(reply.iter_raw(), encoding)
    start, chunks = _peek(reply.iter_raw())
    # A server may call a gzip file's own packing its encoding, or pack it once more for the way.
    if encoding != "gzip" or _holds_gzip(start):
        start, chunks = _peek(_unpacked(chunks, encoding))
    if start and not start.startswith(_GZIP_START):
        kind = reply.headers.get("Content-Type", "of no type")
        raise bad_reply(f"download: '{name}' is a name for gzip, which the reply ({kind}) is not")
    return chunks


def _unpacked(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    return Response(200, headers={"Content-Encoding": encoding}, content=chunks).iter_bytes()


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    start = b""
    for chunk in chunks:
        if len(start := start + chunk) >= _PEEK_BYTES:
            break
    return start, chain([start], chunks)


def _holds_gzip(start: bytes) -> bool:
    with suppress(zlib.error):
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(start, 2) == _GZIP_START
    return False
