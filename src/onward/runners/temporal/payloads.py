"""A launch on its way to a worker, and its result on the way back.

Both are compressed JSON. The two ends may be different releases, so fields may only be added.
"""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from onward.core.attempts import AttemptNumber, Job, Launch, Receipt
from onward.runners.keeper.journal import receipt_from

MAX_BYTES = (2 << 20) - 1024  # Temporal's limit, less its own wrapping
_REFUSAL = Job(
    ["/bin/sh", "-c", "echo 'upgrade its worker for cwd, envFile and python' >&2; exit 1"]
)


class Result(NamedTuple):
    receipt: Receipt
    log: bytes = b""  # its end, if there is no bucket to take it
    uid: str = ""  # of its execution, likewise


def pack_launch(launch: Launch) -> bytes:
    job = launch.job
    fields = launch._asdict() | {"job": job._asdict(), "number": launch.number.stored}
    if job.cwd or job.env_file or job.python:  # an older worker would run it without them
        fields |= {"job": _REFUSAL._asdict(), "placed_job": job._asdict()}
    return _pack(fields)


def unpack_launch(payload: bytes) -> Launch:
    """Raises ValueError if it is not one."""
    with _unpacked(payload) as fields:
        job = Job(**_known(fields.get("placed_job", fields["job"]), Job._fields))
        number = AttemptNumber.from_stored(fields["number"])
        return Launch(**_known(fields, Launch._fields))._replace(job=job, number=number)


def pack_result(result: Result) -> bytes:
    """Packs a result so that it fits, leaving out what matters least first and the output last."""
    receipt = result.receipt
    unlisted = receipt._replace(artifacts=(), sizes=())
    lesser = [(kept, b"") for kept in (receipt, unlisted, unlisted._replace(output=None))]
    for kept, log in [(receipt, result.log), *lesser]:
        fields = {"receipt": kept._asdict(), "log": log.decode("latin-1"), "uid": result.uid}
        payload = _pack(fields)
        if len(payload) <= MAX_BYTES:
            break
    return payload


def unpack_result(payload: bytes) -> Result:
    """Raises ValueError if it is not one."""
    with _unpacked(payload) as fields:
        receipt = receipt_from(fields["receipt"])
        return Result(receipt, fields["log"].encode("latin-1"), fields["uid"])


@contextmanager
def _unpacked(payload: bytes) -> Iterator[dict[str, Any]]:
    try:
        yield json.loads(zlib.decompress(payload))
    except (zlib.error, KeyError, TypeError) as error:
        raise ValueError(error) from None


def _pack(fields: dict[str, Any]) -> bytes:
    return zlib.compress(json.dumps(fields).encode())


def _known(fields: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: fields[name] for name in names if name in fields}
